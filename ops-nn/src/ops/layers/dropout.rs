//! Dropout without a stored mask: the backward pass draws the same numbers again.

use std::fmt;

use autograd::{AnyOrderOp, Backward, Forward, Layer, Module, One, Saved, Var, apply};
use tensor_core::cpu::parallel;
use tensor_core::cuda::{self, Grid};
use tensor_core::{Float, RandomStream, Result, Tensor, ensure, located, with_float, with_simd};

use crate::ops::launch::in_place;

cuda::program! {
    static DROPOUT: cuda::FLOATS = [include_str!("dropout.cu")];
}

/// Philox blocks that are computed side by side. Each decides four elements.
const LANES: usize = 64;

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
        ensure!(
            (0.0..=1.0).contains(&probability),
            Argument,
            "dropout: the probability must be from 0 to 1, got {probability}"
        );
        Ok(Self { probability, drops_channels: false })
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
        apply(Mask { dropout: *self, random: x.tape().random() }, x)
    }

    fn describe(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

/// Multiplication by one random mask, which is its own adjoint.
#[derive(Clone, Saved)]
struct Mask {
    #[saved(skip)]
    dropout: Dropout,
    random: RandomStream,
}

impl AnyOrderOp for Mask {
    const NAME: &str = "dropout";
    type In = One;
    type Out = One;
    type Saved = Self;

    fn forward(self, x: Tensor, _: &mut Forward) -> Result<(Tensor, Self)> {
        let y = if self.dropout.drops_channels {
            let mut shape = x.shape().clone();
            shape[2..].fill(1);
            let factors = self.multiply(Tensor::full_on(shape, 1.0, x.dtype(), x.device())?);
            x * factors
        } else {
            self.multiply(x)
        };
        Ok((y?, self))
    }

    fn backward<'t>(mask: Self, dy: Var<'t>, _: &mut Backward<'t>) -> Result<Var<'t>> {
        apply(mask, dy)
    }
}

impl Mask {
    fn multiply(&self, mut x: Tensor) -> Result<Tensor> {
        const JOB: usize = parallel::GRAIN / 4;
        if x.is_cuda() {
            let (kernel, count, (threshold, scale)) =
                (DROPOUT.kernel("multiply", &x)?, x.len(), self.threshold_and_scale());
            let ((mut y, x), grid) = (in_place(x)?, Grid::cover(count.div_ceil(4).next_multiple_of(LANES)));
            return kernel.launch(grid, (&mut y, x.as_ref(), count, &self.random, threshold, scale)).map(|()| y);
        }
        with_float!(x.dtype(), T => {
            parallel::for_each(x.as_slice_mut::<T>()?.chunks_mut(JOB).enumerate(), |(job, values)| {
                with_simd!(_ => self.multiply_from(job * JOB / 4, values));
            });
            Ok(x)
        })
    }

    /// An element stays if its random word is at least the threshold.
    fn threshold_and_scale(&self) -> (u32, f64) {
        let probability = self.dropout.probability;
        ((probability * 2f64.powi(32)) as u32, if probability < 1.0 { (1.0 - probability).recip() } else { 0.0 })
    }

    #[inline(always)]
    fn multiply_from<T: Float>(&self, first_block: usize, values: &mut [T]) {
        let (threshold, scale) = self.threshold_and_scale();
        let scale = T::from_f64(scale);
        let mut words = [[0; LANES]; 4];
        for (values, first) in values.chunks_mut(4 * LANES).zip((first_block..).step_by(LANES)) {
            #[expect(clippy::needless_range_loop, reason = "the lane indexes the inner arrays")]
            for lane in 0..LANES {
                [words[0][lane], words[1][lane], words[2][lane], words[3][lane]] =
                    self.random.block((first + lane) as u64);
            }
            for (value, &word) in values.iter_mut().zip(words.as_flattened()) {
                *value *= if word >= threshold { scale } else { T::zero() };
            }
        }
    }
}
