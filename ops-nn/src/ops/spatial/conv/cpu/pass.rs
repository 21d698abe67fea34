//! The sizes that every method works from.

use tensor_core::Float;

use crate::ops::spatial::conv::geometry::Geometry;
use crate::ops::spatial::window::Window;

/// The samples count as a first axis, whose windows have one tap.
pub(super) const AXES: usize = 4;

/// A convolution in the direction in which it is computed, from a source to a result.
#[derive(Clone, Copy, Debug)]
pub(super) struct Pass {
    pub windows: [Window; AXES],
    /// Whether the source is the windows' output and the result their input.
    pub is_transposed: bool,
    /// Whether each channel is convolved alone. They then count as the outputs of one group with one input.
    pub is_depthwise: bool,
    pub groups: usize,
    /// The source's channels in each group.
    pub inputs: usize,
    /// The result's channels in each group.
    pub outputs: usize,
}

impl Pass {
    pub(super) fn new(geometry: &Geometry, is_transposed: bool) -> Self {
        let Geometry { samples, groups, inputs, outputs, windows: [depth, height, width], .. } = *geometry;
        let is_depthwise = groups > 1 && inputs == 1 && outputs == 1;
        let (groups, inputs, outputs) = match (is_depthwise, is_transposed) {
            (true, _) => (1, 1, groups),
            (false, true) => (groups, outputs, inputs),
            (false, false) => (groups, inputs, outputs),
        };
        let windows = [Window::identity(samples), depth, height, width];
        Self { windows, is_transposed, is_depthwise, groups, inputs, outputs }
    }

    pub(super) fn taps(&self) -> usize {
        self.windows.iter().map(|window| window.kernel).product()
    }

    pub(super) fn result_lengths(&self) -> [usize; AXES] {
        self.windows.map(|window| if self.is_transposed { window.input } else { window.output })
    }

    /// How many outputs make a panel: all of a group's, or four of the widest vectors. Depthwise panels hold next to
    /// nothing, so they are wider, and their pixels can mostly be copied whole.
    pub(super) fn panel_width<T: Float>(&self) -> usize {
        self.outputs.min(if self.is_depthwise { 16 } else { 4 } * line::<T>())
    }
}

/// The elements in a cache line, which is also the widest vector.
pub(super) const fn line<T>() -> usize {
    64 / size_of::<T>()
}

/// The room that `channels` take, if any instruction set is to read them as whole vectors.
pub(super) const fn padded<T>(channels: usize) -> usize {
    channels.next_multiple_of(line::<T>())
}

/// The length of the parts, when `length` is cut evenly into as few as are at most `most` long.
pub(super) fn even_part(length: usize, most: usize) -> usize {
    length.div_ceil(length.div_ceil(most.max(1)))
}
