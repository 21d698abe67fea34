//! Trading resolution for channels and back, without loss.

use autograd::{Module, Var};
use tensor_core::{Context, Result, Shape, Tensor, ensure, located};

use crate::by_run::invertible_by_run;
use crate::call::{Call, Mapped};
use crate::state::ensure_float;

/// Moves each patch of an N × C × … input into the channels, or the other way. The log-determinant is 0.
///
/// Going down, each of the one to three spatial sides is divided by its factor. With K the product of the factors,
/// channel c becomes the channels from c·K to c·K + K − 1. Going up is the inverse.
///
/// ```
/// use autograd::{Layer, Tape, Tensor};
/// use ops_reversible::InvertibleResample;
///
/// let tape = Tape::new();
/// let x = tape.input(Tensor::from_vec(vec![1.0f32, 2.0, 3.0, 4.0], [1, 1, 2, 2])?);
/// let y = InvertibleResample::haar_down(2)?.forward(x)?;
/// assert_eq!((&y.shape()[..], y.to_vec::<f32>()?), (&[1, 4, 1, 1][..], vec![5.0, -1.0, -2.0, 0.0]));
/// # Ok::<(), autograd::Error>(())
/// ```
#[derive(Debug, Module)]
pub struct InvertibleResample {
    factors: Shape,
    is_haar: bool,
    is_up: bool,
}

#[located]
impl InvertibleResample {
    /// Lists each patch's elements in row-major order, like PyTorch's `pixel_unshuffle`. There is one factor for each
    /// spatial axis. On its own it takes any dtype, so it also serves for labels and masks.
    ///
    /// # Errors
    /// Unless there are one to three factors, and all are positive.
    pub fn down(factors: impl Into<Shape>) -> Result<Self> {
        let factors = factors.into();
        ensure_axes(factors.len())?;
        ensure!(!factors.contains(&0), Argument, "invertible resample: the factors must be positive, got {factors}");
        factors.element_count().context("invertible resample")?;
        Ok(Self { factors, is_haar: false, is_up: false })
    }

    /// The inverse of [`InvertibleResample::down`], like PyTorch's `pixel_shuffle`.
    pub fn up(factors: impl Into<Shape>) -> Result<Self> {
        Ok(Self { is_up: true, ..Self::down(factors)? })
    }

    /// Halves each of `axes` spatial axes, and gives each patch's orthonormal Haar coefficients.
    ///
    /// The bits of a coefficient's number say along which axes it is a difference and not a sum, with the last axis
    /// in the lowest bit. So the first is the patch's mean, times √K. The input must hold floats.
    ///
    /// # Errors
    /// Unless `axes` is 1, 2 or 3.
    pub fn haar_down(axes: usize) -> Result<Self> {
        ensure_axes(axes)?;
        Ok(Self { is_haar: true, ..Self::down(vec![2; axes])? })
    }

    /// The inverse of [`InvertibleResample::haar_down`].
    pub fn haar_up(axes: usize) -> Result<Self> {
        Ok(Self { is_up: true, ..Self::haar_down(axes)? })
    }

    fn run<'t>(&self, x: Var<'t>, _: &[Var<'t>], call: Call) -> Result<Mapped<'t>> {
        let (factors, shape) = (&self.factors, x.shape());
        let rank = 2 + factors.len();
        ensure!(shape.len() == rank, Shape, "the factors {factors} need {rank} axes, got the shape {shape}");
        let y = if self.is_up == call.is_inverse { self.fold(x) } else { self.unfold(x) };
        Ok((y?, None))
    }

    fn fold<'t>(&self, x: Var<'t>) -> Result<Var<'t>> {
        let (factors, shape) = (&self.factors, x.shape().clone());
        let (batch, sides) = shape.split_at(2);
        let pairs = || sides.iter().zip(factors.iter());
        ensure!(
            pairs().all(|(side, factor)| side.is_multiple_of(*factor)),
            Shape,
            "the factors {factors} must divide the spatial sides of the shape {shape}"
        );
        let cut = pairs().flat_map(|(side, &factor)| [side / factor, factor]);
        let patches = x.reshape(batch.iter().copied().chain(cut).collect::<Shape>())?;
        let (within, between) = ((3..patches.rank()).step_by(2), (2..patches.rank()).step_by(2));
        let channels = [batch[0], batch[1].saturating_mul(self.patch_len())];
        let folded: Shape = channels.into_iter().chain(pairs().map(|(side, factor)| side / factor)).collect();
        self.haar(patches.permute((0..2).chain(within).chain(between))?.reshape(folded)?)
    }

    fn unfold<'t>(&self, x: Var<'t>) -> Result<Var<'t>> {
        let (factors, shape, patch_len) = (&self.factors, x.shape().clone(), self.patch_len());
        ensure!(
            shape[1].is_multiple_of(patch_len),
            Shape,
            "the product of the factors {factors} must divide the channels of the shape {shape}"
        );
        let (batch, sides, axes) = ([shape[0], shape[1] / patch_len], &shape[2..], factors.len());
        let patches = self.haar(x)?.reshape([&batch, &factors[..], sides].concat())?;
        let order = (0..2).chain((2..2 + axes).flat_map(|axis| [axis + axes, axis]));
        let sides = sides.iter().zip(factors.iter()).map(|(side, &factor)| side.saturating_mul(factor));
        patches.permute(order)?.reshape(batch.into_iter().chain(sides).collect::<Shape>())
    }

    fn patch_len(&self) -> usize {
        self.factors.iter().product()
    }

    /// The Haar transform of each run of K channels. Its matrix is symmetric and orthogonal, so its own inverse.
    fn haar<'t>(&self, x: Var<'t>) -> Result<Var<'t>> {
        if !self.is_haar {
            return Ok(x);
        }
        ensure_float(x.value())?;
        let (shape, side) = (x.shape().clone(), self.patch_len());
        let sign = |entry: usize| {
            if ((entry / side) & (entry % side)).count_ones().is_multiple_of(2) { 1.0 } else { -1.0 }
        };
        let matrix = Tensor::from_fn([side, side], |entry| sign(entry) / (side as f64).sqrt())?;
        let matrix = x.tape().input(matrix.to_dtype(x.dtype())?.to_device(x.device())?);
        matrix.matmul(x.reshape([shape[0], shape[1] / side, side, shape[2..].iter().product()])?)?.reshape(shape)
    }
}

invertible_by_run!(InvertibleResample, "invertible resample");

fn ensure_axes(axes: usize) -> Result<()> {
    ensure!(
        (1..=3).contains(&axes),
        Argument,
        "invertible resample: there must be one to three spatial axes, got {axes}"
    );
    Ok(())
}
