//! The weight and the bias in the order in which the inner loops read them.

use tensor_core::cpu::parallel;
use tensor_core::memory::Buffer;
use tensor_core::{Float, Result};

use super::pass::{Pass, padded};
use super::product::Panel;

/// Each group's outputs in panels. A panel has a row for every tap and input, and then one for the bias.
pub(super) struct Filter<T: Float> {
    values: Buffer<T>,
    pass: Pass,
}

/// One panel of a [`Filter`].
#[derive(Clone, Copy)]
pub(super) struct Part<'a, T> {
    pub group: usize,
    /// The first of its channels in the result.
    pub channel: usize,
    pub weights: Panel<'a, T>,
    pub bias: &'a [T],
}

impl<T: Float> Filter<T> {
    pub(super) fn new(pass: &Pass, weight: &[T], bias: Option<&[T]>) -> Result<Self> {
        let (Pass { groups, inputs, outputs, .. }, taps, width) = (*pass, pass.taps(), pass.panel_width::<T>());
        let (pitch, across, rows) = (padded::<T>(width), outputs.div_ceil(width), taps * inputs);
        let [input_stride, output_stride] = if pass.is_transposed { [outputs * taps, taps] } else { [taps, rows] };

        let mut values = Buffer::dirty(groups * across * (rows + 1) * pitch)?;
        let pack = |(index, panel): (usize, &mut [T])| {
            let (group, left) = (index / across, index % across * width);
            let (columns, weight) =
                (width.min(outputs - left), &weight[group * outputs * rows + left * output_stride..]);
            // What the loops below do not write must be zero: the bias if there is none, and the padding.
            panel[if columns == pitch { rows * pitch } else { 0 }..].fill(T::zero());
            for input in 0..inputs {
                for tap in 0..taps {
                    let row = if pass.is_transposed { taps - 1 - tap } else { tap } * inputs + input;
                    let weight = &weight[input * input_stride + tap..];
                    for (column, value) in panel[row * pitch..][..columns].iter_mut().enumerate() {
                        *value = weight[column * output_stride];
                    }
                }
            }
            if let Some(bias) = bias {
                panel[rows * pitch..][..columns].copy_from_slice(&bias[group * outputs + left..][..columns]);
            }
        };
        parallel::with_threads(parallel::threads().min(8 * weight.len() / parallel::GRAIN), || {
            parallel::for_each(values.chunks_mut((rows + 1) * pitch).enumerate(), pack);
        });
        Ok(Self { values, pass: *pass })
    }

    pub(super) fn parts(&self) -> impl ExactSizeIterator<Item = Part<'_, T>> {
        let (outputs, width) = (self.pass.outputs, self.pass.panel_width::<T>());
        let (pitch, across, rows) = (padded::<T>(width), outputs.div_ceil(width), self.pass.taps() * self.pass.inputs);
        self.values.chunks((rows + 1) * pitch).enumerate().map(move |(index, panel)| {
            let (group, left) = (index / across, index % across * width);
            let (values, bias) = panel.split_at(rows * pitch);
            let weights = Panel { values, pitch, columns: width.min(outputs - left) };
            Part { group, channel: group * outputs + left, weights, bias }
        })
    }
}
