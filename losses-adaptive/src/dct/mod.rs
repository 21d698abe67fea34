//! The orthonormal discrete cosine transform along any axes.

mod chirp;
mod cuda;
mod direction;
mod fourier;
mod panel;
mod plan;
mod strips;

use autograd::{AnyOrderOp, Backward, Forward, One, Saved, Var, apply};
use tensor_core::{Axes, Context, Result, Tensor, ensure, located, with_float};

use direction::Direction;

/// Up to this length, transforming a panel of lines beats a Fourier transform of each, even if the length is prime.
const LONGEST_IN_PANELS: usize = 640;
/// Planning for panels pays once there is a line for every so many elements of one.
const LENGTH_PER_LINE: usize = 8;
/// A Fourier transform's tables and scratch may take this many times the bytes of the data, or [`LEAST_WORKSPACE`].
const WORKSPACE_PER_BYTE: usize = 4;
const LEAST_WORKSPACE: usize = 1 << 20;

/// The orthonormal DCT-II along each of `axes`, as SciPy's `dctn(x, axes=axes, norm="ortho")`.
///
/// Along a length n, Xₖ = sₖ·Σⱼ xⱼ·cos(πk(2j + 1)/2n), with s₀ = √(1/n) and otherwise sₖ = √(2/n). It saves nothing,
/// and has derivatives of every order. On the CPU every length is fast, primes included, and its scratch is at most
/// four times the data, or a few MiB. On CUDA it is a matrix product, whose cost for each element grows with the length.
///
/// ```
/// use autograd::{Tape, Tensor};
/// use losses_adaptive::dct;
///
/// let tape = Tape::new();
/// let flat = tape.input(Tensor::from_vec(vec![1.0f64; 8], [2, 4])?);
/// let coefficients: Vec<f64> = dct(flat, -1)?.to_vec()?;
/// assert!((coefficients[0] - 2.0).abs() < 1e-12 && coefficients[1].abs() < 1e-12);
/// # Ok::<(), autograd::Error>(())
/// ```
///
/// # Errors
/// If `x` does not hold floats, or one of the axes is missing, named twice or empty.
#[located]
pub fn dct(x: Var<'_>, axes: impl Axes) -> Result<Var<'_>> {
    let axes = axes.reduction(x.shape()).context("dct")?.axes().collect();
    apply(Dct { axes, direction: Direction::Forward }, x)
}

/// The inverse of [`dct`], which is also its transpose: the orthonormal DCT-III.
///
/// # Errors
/// Those of [`dct`].
#[located]
pub fn inverse_dct(x: Var<'_>, axes: impl Axes) -> Result<Var<'_>> {
    let axes = axes.reduction(x.shape()).context("inverse_dct")?.axes().collect();
    apply(Dct { axes, direction: Direction::Inverse }, x)
}

#[derive(Clone, Saved)]
struct Dct {
    axes: Vec<usize>,
    #[saved(skip)]
    direction: Direction,
}

impl AnyOrderOp for Dct {
    const NAME: &str = "dct";
    type In = One;
    type Out = One;
    type Saved = Self;

    fn forward(self, mut x: Tensor, _: &mut Forward) -> Result<(Tensor, Self)> {
        ensure!(x.dtype().is_float(), DType, "the dtype must be bf16, f16, f32 or f64, got {}", x.dtype());
        for &axis in &self.axes {
            ensure!(x.shape()[axis] > 0, Shape, "axis {axis} of the shape {} must not be empty", x.shape());
        }
        let axes = self.axes.iter().filter(|&&axis| x.shape()[axis] > 1 && !x.is_empty());
        if x.is_cuda() {
            let axes: Vec<usize> = axes.copied().collect();
            return Ok((axes.into_iter().try_fold(x, |x, axis| cuda::transform(x, axis, self.direction))?, self));
        }
        let suits_panels = |length| length <= LONGEST_IN_PANELS && x.len() / length >= length / LENGTH_PER_LINE;
        let (in_panels, by_line): (Vec<usize>, Vec<usize>) = axes.partition(|&&axis| suits_panels(x.shape()[axis]));
        if !in_panels.is_empty() {
            x = with_float!(x.dtype(), T => strips::transform::<T>(x, &in_panels, self.direction))?;
        }
        let workspace = (x.len() * x.dtype().size()).saturating_mul(WORKSPACE_PER_BYTE).max(LEAST_WORKSPACE);
        for axis in by_line {
            let (lines, direction) = (x.move_axis(axis, -1)?, self.direction);
            drop(x);
            let transformed = with_float!(lines.dtype(), T => if fourier::fits(lines.length(-1)?, workspace) {
                fourier::transform::<T>(lines, direction, workspace)
            } else {
                chirp::transform::<T>(lines, direction, workspace)
            })?;
            x = transformed.move_axis(-1, axis)?;
        }
        Ok((x, self))
    }

    fn backward<'t>(saved: Self, cotangent: Var<'t>, _: &mut Backward<'t>) -> Result<Var<'t>> {
        let direction = if saved.direction == Direction::Forward { Direction::Inverse } else { Direction::Forward };
        apply(Self { direction, ..saved }, cotangent)
    }
}
