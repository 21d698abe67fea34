//! Average pooling. A window's divisor is a product over the axes, so each axis can be averaged alone.

use autograd::{Layer, Module, Var};
use tensor_core::{Context, Result, cuda, located};

use super::options::Pooling;
use crate::ops::spatial::resample::{Blend, CudaRule, Rule, resample, texts};
use crate::ops::spatial::window::{AXES, Sides, Window};

cuda::program! {
    static AVERAGE: cuda::FLOATS_AND_HALVES = texts(include_str!("average.cu"));
}

/// The mean of each window, on one to three spatial axes: PyTorch's `AvgPool1d` to `AvgPool3d`. It saves nothing.
#[derive(Clone, Copy, Debug, PartialEq, Module)]
#[must_use]
pub struct AvgPool {
    #[module(skip)]
    pooling: Pooling,
    #[module(skip)]
    counts_padding: bool,
}

impl AvgPool {
    /// Windows of this size that lie side by side.
    pub fn new(kernel: impl Into<Sides>) -> Self {
        Self { pooling: Pooling::new(kernel.into()), counts_padding: true }
    }

    /// Sets the distance between neighbouring windows.
    pub fn stride(mut self, stride: impl Into<Sides>) -> Self {
        self.pooling.stride = stride.into();
        self
    }

    /// Sets how many zeros surround the input at each end: half the kernel at most.
    pub fn padding(mut self, padding: impl Into<Sides>) -> Self {
        self.pooling.padding = padding.into();
        self
    }

    /// Sets whether a last window may hang over the far end. What hangs over is not counted.
    pub fn ceil_mode(mut self, rounds_up: bool) -> Self {
        self.pooling.rounds_up = rounds_up;
        self
    }

    /// Sets whether the padding counts in a window's divisor, as it does at first.
    pub fn count_include_pad(self, counts_padding: bool) -> Self {
        Self { counts_padding, ..self }
    }
}

#[located]
impl Layer for AvgPool {
    fn forward<'t>(&self, x: Var<'t>) -> Result<Var<'t>> {
        let windows = self.pooling.windows(x.shape()).context(Average::NAME)?;
        resample(x, Average { windows, counts_padding: self.counts_padding }, windows.map(|window| window.output))
    }
}

#[derive(Clone, Copy)]
struct Average {
    windows: [Window; AXES],
    counts_padding: bool,
}

impl Rule for Average {
    const NAME: &str = "avg_pool";

    fn blend(&self, axis: usize, _: [usize; 2], output: usize) -> Blend {
        let window = self.windows[axis];
        let (taps, padded) = (window.taps_inside(output), window.input + 2 * window.padding);
        let count = if self.counts_padding { window.kernel.min(padded - output * window.stride) } else { taps.len() };
        let first = window.source(output, taps.start) as usize;
        Blend { inputs: first..first + taps.len(), weights: [(count as f64).recip(); 4] }
    }

    fn for_cuda(&self, _: [[usize; AXES]; 2]) -> CudaRule {
        CudaRule { program: &AVERAGE, windows: self.windows, mode: self.counts_padding.into() }
    }
}
