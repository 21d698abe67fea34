//! Max pooling. It saves only which tap won each window: one byte, unless a window has more than 256.

mod cpu;
mod cuda;
mod plan;

use autograd::{AnyOrderOp, Backward, Forward, Keeps, Layer, Module, One, Region, Tiling, Var, apply};
use tensor_core::{Context, DType, Result, Tensor, located, with_float};

use super::options::Pooling;
use crate::ops::spatial::images::batch_shape;
use crate::ops::spatial::window::{Sides, Window, windows_of_tile};
use plan::{Plan, Route};

/// The maximum of each window, on one to three spatial axes: PyTorch's `MaxPool1d` to `MaxPool3d`.
///
/// Padding never wins and a NaN always does. Of equal values, the first in row-major order gets the gradient.
///
/// ```
/// use autograd::{Layer, Tape, Tensor};
/// use ops_nn::MaxPool;
///
/// let tape = Tape::new();
/// let x = tape.input(Tensor::from_vec(vec![3.0f32, 1.0, 4.0, 1.0, 5.0], [1, 1, 5])?);
/// assert_eq!(MaxPool::new(3).stride(2).padding(1).forward(x)?.to_vec::<f32>()?, [3.0, 4.0, 5.0]);
/// # Ok::<(), autograd::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Module)]
#[must_use]
pub struct MaxPool(#[module(skip)] Pooling);

impl MaxPool {
    /// Windows of this size that lie side by side.
    pub fn new(kernel: impl Into<Sides>) -> Self {
        Self(Pooling::new(kernel.into()))
    }

    /// Sets the distance between neighbouring windows.
    pub fn stride(self, stride: impl Into<Sides>) -> Self {
        Self(Pooling { stride: stride.into(), ..self.0 })
    }

    /// Sets how far windows reach past each end of the input: half the kernel at most.
    pub fn padding(self, padding: impl Into<Sides>) -> Self {
        Self(Pooling { padding: padding.into(), ..self.0 })
    }

    /// Sets the distance between a window's taps.
    pub fn dilation(self, dilation: impl Into<Sides>) -> Self {
        Self(Pooling { dilation: dilation.into(), ..self.0 })
    }

    /// Sets whether a last window may hang over the far end.
    pub fn ceil_mode(self, rounds_up: bool) -> Self {
        Self(Pooling { rounds_up, ..self.0 })
    }
}

#[located]
impl Layer for MaxPool {
    fn forward<'t>(&self, x: Var<'t>) -> Result<Var<'t>> {
        let windows = self.0.windows(x.shape()).context("max_pool")?;
        let plan = Plan::new(x.value(), windows).context("max_pool")?;
        // The largest of some halves is one of them, so rounding it back loses nothing.
        let dtype = x.dtype();
        apply(Route { plan, winners: None, spreads: false }, x)?.to_dtype(dtype)
    }
}

impl AnyOrderOp for Route {
    const NAME: &str = "max_pool";
    type In = One;
    type Out = One;
    type Saved = Self;

    fn forward(mut self, x: Tensor, cx: &mut Forward) -> Result<(Tensor, Self)> {
        let y = with_float!(x.dtype(), T => match self.plan.winner_dtype {
            _ if x.is_cuda() => cuda::run(&mut self, &x, cx.needs(0)),
            DType::U8 => self.run::<T, u8>(&x, cx.needs(0)),
            _ => self.run::<T, u32>(&x, cx.needs(0)),
        })?;
        Ok((y, self))
    }

    fn backward<'t>(route: Self, dy: Var<'t>, _: &mut Backward<'t>) -> Result<Var<'t>> {
        apply(Self { spreads: !route.spreads, ..route }, dy)
    }

    fn tiling(&self, inputs: &[Tensor]) -> Result<Option<Tiling>> {
        let (windows, input) = (self.plan.windows, inputs[0].shape());
        let shape = batch_shape([input[0], input[1]], windows.map(|window| window.output), input.len() - 2)?;
        let channels = input[1];
        let cut = move |region: &Region| windows_of_tile(windows, region, channels, Window::giving);
        let tiling = Tiling::local(
            shape,
            move |region| vec![cut(region).1],
            move |mut inputs, region| {
                let (x, windows) = (inputs.remove(0), cut(region).0);
                apply(Self { plan: Plan::new(x.value(), windows)?, winners: None, spreads: false }, x)
            },
        );
        Ok(self.winners.is_none().then(|| tiling.whole_along(1..2).keeping(Keeps::Nothing)))
    }
}
