//! Dropout without a stored mask: the backward pass draws the same numbers again.

use std::fmt;
use std::ops::Range;

use autograd::{AnyOrderOp, Backward, Forward, Keeps, Layer, Module, One, Region, Saved, Tiling, Var, apply};
use tensor_core::cpu::{parallel, rewrite};
use tensor_core::cuda::{self, Grid};
use tensor_core::{Result, Shape, Tensor, ensure, located, with_float, with_simd};

use super::drops::{DROPS_TEXT, Drops, LANES, ensure_probability};
use crate::ops::launch::in_place;

cuda::program! {
    static DROPOUT: cuda::FLOATS_AND_HALVES = [DROPS_TEXT, include_str!("dropout.cu")];
}

/// In training mode, zeroes values at random and multiplies the others by 1/(1 − p). Otherwise it does nothing.
#[derive(Clone, Copy, Debug, PartialEq, Module)]
pub struct Dropout {
    probability: f64,
    drops_channels: bool,
}

#[located]
impl Dropout {
    /// Drops each element with this probability.
    pub fn new(probability: f64) -> Result<Self> {
        ensure_probability(probability).map(|()| Self { probability, drops_channels: false })
    }

    /// Drops whole channels of an input that is batch × channels × spatial axes.
    pub fn channels(probability: f64) -> Result<Self> {
        Ok(Self { drops_channels: true, ..Self::new(probability)? })
    }
}

#[located]
impl Layer for Dropout {
    fn forward<'t>(&self, x: Var<'t>) -> Result<Var<'t>> {
        ensure!(
            !self.drops_channels || x.rank() >= 2,
            Shape,
            "dropout: dropping channels takes batch × channels × spatial axes, got the shape {}",
            x.shape()
        );
        if !x.tape().is_training() || self.probability == 0.0 {
            return Ok(x);
        }
        let drops = Drops::new(self.probability, x.tape().random());
        apply(Mask { drops, drops_channels: self.drops_channels, tile: None }, x)
    }

    fn describe(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

/// Multiplication by one random mask, which is its own adjoint.
#[derive(Clone, Saved)]
struct Mask {
    drops: Drops,
    drops_channels: bool,
    /// The shape of the whole input and the part of it that this is, which gets that part of the mask.
    #[saved(skip)]
    tile: Option<(Shape, Region)>,
}

impl AnyOrderOp for Mask {
    const NAME: &str = "dropout";
    const TAKES_HALVES: bool = true;
    type In = One;
    type Out = One;
    type Saved = Self;

    fn forward(self, x: Tensor, cx: &mut Forward) -> Result<(Tensor, Self)> {
        let mask = self.clone();
        Ok((cx.recomputable(x, move |x| mask.apply_to(x))?, self))
    }

    fn backward<'t>(mask: Self, dy: Var<'t>, _: &mut Backward<'t>) -> Result<Var<'t>> {
        apply(mask, dy)
    }

    fn tiling(&self, inputs: &[Tensor]) -> Result<Option<Tiling>> {
        let (mask, whole) = (self.clone(), inputs[0].shape().clone());
        let op = move |region: &Region| Ok(Self { tile: Some((whole.clone(), region.clone())), ..mask.clone() });
        Ok(Some(Tiling::pointwise(inputs, op)?.keeping(Keeps::Nothing).recomputable()))
    }
}

/// Where the elements of a tile lie in the whole input: in runs of one length, in row-major order.
struct Runs {
    starts: Tensor,
    length: usize,
}

impl Runs {
    fn of(whole: &Shape, region: &Region) -> Result<Self> {
        let last_cut = (0..whole.len()).rfind(|&axis| region[axis].len() < whole[axis]).unwrap_or(0);
        let (shape, (outer, inner)) = (region.shape(), region.split_at(last_cut));
        let stride = |axis: usize| whole[axis + 1..].iter().product::<usize>();
        let start = |mut run: usize| {
            let along = |(axis, range): (usize, &Range<usize>)| {
                let index = range.start + run % range.len();
                run /= range.len();
                index * stride(axis)
            };
            let first = inner.first().map_or(0, |range| range.start * stride(last_cut));
            (first + outer.iter().enumerate().rev().map(along).sum::<usize>()) as i64
        };
        let starts = Tensor::from_fn([shape[..last_cut].iter().product::<usize>()], start)?;
        Ok(Self { starts, length: shape[last_cut..].iter().product() })
    }
}

impl Mask {
    fn apply_to(&self, x: Tensor) -> Result<Tensor> {
        if !self.drops_channels {
            return self.multiply(x, self.tile.as_ref().map(|(whole, region)| Runs::of(whole, region)).transpose()?);
        }
        let mut shape = self.tile.as_ref().map_or(x.shape(), |(whole, _)| whole).clone();
        shape[2..].fill(1);
        let factors = self.multiply(Tensor::full_on(shape, 1.0, x.dtype(), x.device())?, None)?;
        x * self.tile.as_ref().map_or(Ok(factors.clone()), |(_, region)| region.of(&factors))
    }

    fn multiply(&self, x: Tensor, runs: Option<Runs>) -> Result<Tensor> {
        const JOB: usize = parallel::GRAIN / 4;
        if x.is_cuda() {
            return self.multiply_on_gpu(x, runs);
        }
        let (starts, length) = match &runs {
            Some(runs) => (runs.starts.as_slice::<i64>()?, runs.length),
            None => (&[0][..], x.len()),
        };
        let multiplied = with_float!(x.dtype().widened(), T => rewrite(x, JOB, &|job, mut values: &mut [T]| {
            let mut index = job * JOB;
            while let Some(piece) = values.split_off_mut(..values.len().min(length - index % length))
                && !piece.is_empty()
            {
                with_simd!(_ => self.drops.multiply_from(starts[index / length] as usize + index % length, piece));
                index += piece.len();
            }
            Ok(())
        }));
        Ok(multiplied?.0)
    }

    fn multiply_on_gpu(&self, x: Tensor, runs: Option<Runs>) -> Result<Tensor> {
        let (count, &Drops { ref random, threshold, scale }, (mut y, x)) = (x.len(), &self.drops, in_place(x)?);
        match runs {
            None => {
                let (kernel, grid) =
                    (DROPOUT.kernel("multiply", &y)?, Grid::cover(count.div_ceil(4).next_multiple_of(LANES)));
                kernel.launch(grid, (&mut y, x.as_ref(), count, random, threshold, scale))
            }
            Some(Runs { starts, length }) => {
                let (kernel, starts) = (DROPOUT.kernel("multiply_runs", &y)?, starts.to_device(y.device())?);
                kernel
                    .launch(Grid::cover(count), (&mut y, x.as_ref(), count, random, threshold, scale, &starts, length))
            }
        }?;
        Ok(y)
    }
}
