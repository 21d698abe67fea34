//! The windows of a pooling.

use tensor_core::{Result, Shape, ensure};

use crate::ops::spatial::images::spatial_sides;
use crate::ops::spatial::window::{AXES, Sides, Window};

/// The options that both kinds of pooling have.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Pooling {
    pub kernel: Sides,
    pub stride: Sides,
    pub padding: Sides,
    pub dilation: Sides,
    pub rounds_up: bool,
}

impl Pooling {
    pub(super) fn new(kernel: Sides) -> Self {
        Self { kernel, stride: kernel, padding: 0.into(), dilation: 1.into(), rounds_up: false }
    }

    /// The windows on a batch of this shape. Each of them meets the input.
    pub(super) fn windows(&self, shape: &Shape) -> Result<[Window; AXES]> {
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
