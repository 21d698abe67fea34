//! Pooling over windows, and over whole images.

mod average;
mod max;

use autograd::Var;
use tensor_core::{Context, Result, Shape, ensure};

pub use average::AvgPool;
pub use max::MaxPool;

use super::images::spatial_sides;
use super::window::{AXES, Sides, Window};

/// The mean of each channel over its spatial axes, as samples × channels.
pub fn global_avg_pool(x: Var<'_>) -> Result<Var<'_>> {
    pixels(x).and_then(|x| x.mean_over(-1)).context("global_avg_pool")
}

/// The maximum of each channel over its spatial axes, as samples × channels. The first maximum gets the gradient.
pub fn global_max_pool(x: Var<'_>) -> Result<Var<'_>> {
    pixels(x).and_then(|x| Ok(x.max_with_indices(-1)?.0)).context("global_max_pool")
}

/// Samples × channels × pixels.
fn pixels(x: Var<'_>) -> Result<Var<'_>> {
    spatial_sides(x.shape())?;
    x.flatten(2, -1)
}

/// The options that both kinds of pooling have.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Pooling {
    kernel: Sides,
    stride: Sides,
    padding: Sides,
    dilation: Sides,
    rounds_up: bool,
}

impl Pooling {
    fn new(kernel: Sides) -> Self {
        Self { kernel, stride: kernel, padding: 0.into(), dilation: 1.into(), rounds_up: false }
    }

    /// The windows on a batch of this shape. Each of them meets the input.
    fn windows(&self, shape: &Shape) -> Result<[Window; AXES]> {
        let (sides, rank) = (spatial_sides(shape)?, shape.len() - 2);
        let (kernel, stride) = (self.kernel.resolve("kernel", rank, 1)?, self.stride.resolve("stride", rank, 1)?);
        let (padding, dilation) =
            (self.padding.resolve("padding", rank, 0)?, self.dilation.resolve("dilation", rank, 1)?);
        let mut windows = sides.map(Window::identity);
        for (axis, window) in windows.iter_mut().enumerate() {
            let (kernel, stride, padding, dilation) = (kernel[axis], stride[axis], padding[axis], dilation[axis]);
            ensure!(
                2 * padding <= kernel,
                Argument,
                "the padding can be half the kernel of {kernel} at most, got {padding}"
            );
            // Rounding up lets the last window hang over the far end by less than a stride.
            let (input, overhang) = (window.input, if self.rounds_up { stride - 1 } else { 0 });
            *window = Window { kernel, stride, padding, dilation, ..*window };
            window.output = (window.room(overhang)? / stride + 1).min((input + padding).div_ceil(stride));
            // Only a window that starts in the padding can step over the whole input.
            ensure!(
                (0..window.output.min(padding.div_ceil(stride))).all(|output| !window.taps_inside(output).is_empty()),
                Shape,
                "with a dilation of {dilation}, a window holds only padding on a side of {input}"
            );
        }
        Ok(windows)
    }
}
