//! Layers with so few outputs that they would leave most of a vector idle.
//!
//! With the channels last, some neighbouring pixels of the result look like one pixel with that many times the
//! channels. That is again a convolution: it strides by as many pixels, and its wider kernel holds a shifted copy of the
//! weight for each. The zeros around the copies would spread a NaN, so both functions tell whether their result is
//! finite, and if not, the direct method starts again.

use tensor_core::cpu::simd::{Arithmetic, Vector};
use tensor_core::memory::Buffer;
use tensor_core::{Float, Result, with_arithmetic};

use super::direct;
use super::filter::Filter;
use super::pass::Pass;
use crate::ops::lanes::are_finite;
use crate::ops::spatial::images::Images;
use crate::ops::spatial::window::Window;

/// A pass, and the plain convolution that computes `pixels` of its pixels at once.
#[derive(Clone, Copy, Debug)]
pub(super) struct Widened {
    narrow: Pass,
    wide: Pass,
    pixels: usize,
}

impl Widened {
    /// Joins as many pixels as fit in a vector and divide a row, if that is more than one.
    pub(super) fn new<T: Float>(pass: &Pass) -> Option<Self> {
        fn lanes<S: Arithmetic, T: Float>(_: S) -> usize {
            S::Vector::<T>::LEN
        }
        let mut windows = pass.windows;
        if pass.is_transposed {
            // Without strides, this is a plain convolution with a mirrored kernel.
            for window in &mut windows {
                let padding = (window.span() - 1).checked_sub(window.padding).filter(|_| window.stride == 1)?;
                *window = Window { input: window.output, output: window.input, padding, ..*window };
            }
        }
        let [.., row] = &mut windows;
        let fits = pass.groups == 1 && !pass.is_depthwise && row.stride == 1 && row.dilation == 1;
        let most = with_arithmetic!(simd => lanes::<_, T>(simd)) / pass.outputs;
        let pixels = (2..=most).rfind(|&pixels| fits && row.output.is_multiple_of(pixels))?;
        *row = Window { output: row.output / pixels, kernel: row.kernel + pixels - 1, stride: pixels, ..*row };
        let wide = Pass { windows, is_transposed: false, outputs: pixels * pass.outputs, ..*pass };
        Some(Self { narrow: *pass, wide, pixels })
    }

    /// Fills `result`, whose channels are last, and tells whether all of it is finite.
    pub(super) fn convolve<T: Float>(
        &self,
        source: Images<T>,
        weight: &[T],
        bias: Option<&[T]>,
        result: &mut [T],
    ) -> Result<bool> {
        let mut wide = self.zero_weight()?;
        self.for_each_copy(|from, to| wide[to] = weight[from]);
        let bias = bias.map(|bias| bias.repeat(self.pixels));
        direct::convolve(&self.wide, source, &Filter::new(&self.wide, &wide, bias.as_deref())?, result)?;
        Ok(are_finite(result))
    }

    /// Fills `gradient`, which has the weight's layout, and tells whether all of it is finite.
    pub(super) fn weight_gradient<'a, T: Float>(
        &self,
        source: Images<'a, T>,
        cotangent: Images<'a, T>,
        gradient: &mut [T],
    ) -> Result<bool> {
        let mut wide = self.zero_weight()?;
        direct::weight_gradient(&self.wide, source, cotangent, &mut wide)?;
        gradient.fill(T::zero());
        self.for_each_copy(|to, from| gradient[to] += wide[from]);
        Ok(are_finite(gradient))
    }

    fn zero_weight<T: Float>(&self) -> Result<Buffer<T>> {
        Buffer::zeroed(self.wide.outputs * self.wide.inputs * self.wide.taps())
    }

    /// Visits each element's index in the weight, with that of each of its copies in the wide weight.
    fn for_each_copy(&self, mut visit: impl FnMut(usize, usize)) {
        let (Pass { inputs, outputs, is_transposed, .. }, taps) = (self.narrow, self.narrow.taps());
        let [narrow_row, wide_row] = [self.narrow, self.wide].map(|pass| pass.windows[3].kernel);
        for pair in 0..self.wide.outputs * inputs {
            let (pixel, output, input) = (pair / inputs / outputs, pair / inputs % outputs, pair % inputs);
            for tap in 0..taps {
                let narrow = match is_transposed {
                    true => (input * outputs + output) * taps + taps - 1 - tap,
                    false => (output * inputs + input) * taps + tap,
                };
                visit(narrow, (pair * taps + tap) / narrow_row * wide_row + tap % narrow_row + pixel);
            }
        }
    }
}
