//! Sliding windows, one axis at a time.

use std::fmt;
use std::ops::Range;

use autograd::Region;
use tensor_core::{Result, ensure};

/// Kernels see every input as a volume, whose missing axes come first and have length 1.
pub(super) const AXES: usize = 3;

/// The text of `Window` for CUDA kernels, which take [`words`] as their `Windows`.
pub(super) const WINDOW_TEXT: &str = include_str!("window.cu");

/// The largest stride, padding, dilation or factor. Times any length of an axis, it fits in 64 bits.
const MOST: usize = 1 << 20;

/// An option for the spatial axes: one number for all of them, as in `2`, or one for each, as in `[1, 2, 2]`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Sides {
    values: [usize; AXES],
    /// How many numbers were listed, or `None` if one stands for all.
    count: Option<usize>,
}

impl Sides {
    /// The values for `rank` spatial axes, each at least `least`, which the missing axes get too.
    pub(super) fn resolve(self, name: &str, rank: usize, least: usize) -> Result<[usize; AXES]> {
        let values = self.resolve_unlimited(name, rank, least)?;
        ensure!(values.iter().all(|&value| value <= MOST), Limit, "the {name} can be {MOST} at most, got {self:?}");
        Ok(values)
    }

    /// Like [`Sides::resolve`], for lengths of axes, which a shape's own limit bounds.
    pub(super) fn resolve_unlimited(self, name: &str, rank: usize, least: usize) -> Result<[usize; AXES]> {
        let count = self.count.unwrap_or(rank);
        ensure!(count == rank, Shape, "the {name} needs one number for each of {rank} spatial axes, got {count}");
        let values = &self.values[..rank];
        ensure!(
            values.iter().all(|&value| value >= least),
            Argument,
            "the {name} must be at least {least}, got {self:?}"
        );
        Ok(as_volume(values, least))
    }
}

/// The values of the last axes, after `missing` for the others.
pub(super) fn as_volume(values: &[usize], missing: usize) -> [usize; AXES] {
    let mut all = [missing; AXES];
    all[AXES - values.len()..].copy_from_slice(values);
    all
}

/// The windows of a tile, and the region that it reads. `cut` is [`Window::giving`] or [`Window::reading`].
pub(super) fn windows_of_tile(
    mut windows: [Window; AXES],
    region: &Region,
    channels: usize,
    cut: fn(&Window, &Range<usize>) -> (Window, Range<usize>),
) -> ([Window; AXES], Region) {
    let mut source = region.with(1, 0..channels);
    for (window, range) in windows.iter_mut().rev().zip(source[2..].iter_mut().rev()) {
        (*window, *range) = cut(window, range);
    }
    (windows, source)
}

impl From<usize> for Sides {
    fn from(value: usize) -> Self {
        Self { values: [value; AXES], count: None }
    }
}

impl From<&[usize]> for Sides {
    fn from(listed: &[usize]) -> Self {
        let values = std::array::from_fn(|axis| listed.get(axis).copied().unwrap_or_default());
        Self { values, count: Some(listed.len()) }
    }
}

impl<const N: usize> From<[usize; N]> for Sides {
    fn from(listed: [usize; N]) -> Self {
        Self::from(&listed[..])
    }
}

impl fmt::Debug for Sides {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.count {
            None => self.values[0].fmt(f),
            Some(count) => self.values[..count.min(AXES)].fmt(f),
        }
    }
}

/// Along one axis, tap t of output j reads the input at j·stride − padding + t·dilation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Window {
    pub input: usize,
    pub output: usize,
    pub kernel: usize,
    pub stride: usize,
    pub padding: usize,
    pub dilation: usize,
}

/// Windows as a CUDA kernel takes them. It counts along an axis in 32 bits.
pub(super) fn words(windows: &[Window; AXES]) -> Result<[i32; 6 * AXES]> {
    let longest = windows.iter().fold(0, |side, window| side.max(window.input + 2 * window.padding).max(window.output));
    ensure!(longest < 1 << 29, Limit, "on CUDA a side with its padding must be below 2²⁹, got {longest}");
    let words = windows.map(|Window { input, output, kernel, stride, padding, dilation }| {
        [input, output, kernel, stride, padding, dilation].map(|number| number as i32)
    });
    Ok(std::array::from_fn(|index| words.as_flattened()[index]))
}

impl Window {
    /// Each of `length` outputs reads the input at its own place.
    pub(super) fn identity(length: usize) -> Self {
        Self { input: length, output: length, kernel: 1, stride: 1, padding: 0, dilation: 1 }
    }

    /// The cells from the first tap to the last.
    pub(super) fn span(&self) -> usize {
        (self.kernel - 1).saturating_mul(self.dilation).saturating_add(1)
    }

    /// Where a tap of an output reads. It may lie in the padding.
    #[inline]
    pub(super) fn source(&self, output: usize, tap: usize) -> isize {
        (output * self.stride + tap * self.dilation) as isize - self.padding as isize
    }

    /// The taps of an output that meet the input.
    pub(super) fn taps_inside(&self, output: usize) -> Range<usize> {
        self.between(output * self.stride, self.dilation, self.kernel)
    }

    /// The outputs for which a tap meets the input.
    pub(super) fn outputs_inside(&self, tap: usize) -> Range<usize> {
        self.between(tap * self.dilation, self.stride, self.output)
    }

    /// The i below `count` for which `first` + i·`step` lies in the padded axis but not in its padding.
    fn between(&self, first: usize, step: usize, count: usize) -> Range<usize> {
        let below = |end: usize| end.saturating_sub(first).div_ceil(step).min(count);
        below(self.padding)..below(self.padding + self.input)
    }

    /// Each output that reads this input, with the tap that does.
    pub(super) fn readers(self, input: usize) -> impl Iterator<Item = (usize, usize)> {
        let cell = input + self.padding;
        let outputs =
            (cell + 1).saturating_sub(self.span()).div_ceil(self.stride)..self.output.min(cell / self.stride + 1);
        outputs.filter_map(move |output| {
            let distance = cell - output * self.stride;
            distance.is_multiple_of(self.dilation).then(|| (output, distance / self.dilation))
        })
    }

    /// The window that gives only these outputs, and the inputs that it reads. It may have less padding in front.
    pub(super) fn giving(&self, outputs: &Range<usize>) -> (Self, Range<usize>) {
        let start = (outputs.start * self.stride).saturating_sub(self.padding);
        let end = ((outputs.end - 1) * self.stride + self.span()).saturating_sub(self.padding).min(self.input);
        let padding = self.padding + start - outputs.start * self.stride;
        (Self { input: end - start, output: outputs.len(), padding, ..*self }, start..end)
    }

    /// The window of only these inputs, and the outputs that read them.
    pub(super) fn reading(&self, inputs: &Range<usize>) -> (Self, Range<usize>) {
        let (first, last) = (inputs.start + self.padding, inputs.end - 1 + self.padding);
        let end = self.output.min(last / self.stride + 1);
        let start = (first + 1).saturating_sub(self.span()).div_ceil(self.stride).min(first / self.stride).min(end - 1);
        (Self { input: inputs.len(), output: end - start, padding: first - start * self.stride, ..*self }, start..end)
    }

    /// How far the window can slide in the padded input and `overhang` past it, or an error if it does not fit.
    pub(super) fn room(&self, overhang: usize) -> Result<usize> {
        let (span, Self { input, padding, .. }) = (self.span(), self);
        ensure!(
            span <= input + 2 * padding + overhang,
            Shape,
            "a window that spans {span} does not fit in a side of {input} with a padding of {padding}"
        );
        Ok(input + 2 * padding + overhang - span)
    }
}
