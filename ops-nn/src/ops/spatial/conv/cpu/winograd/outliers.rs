//! Telling where Winograd's method would round much more than the direct one.
//!
//! The transforms mix all pixels of a square, so every result's error is relative to the square's largest value. In a
//! direct sum it is relative to the largest value in the result's own window. The ratio of the two is the square's
//! dynamic range. It is near 1 for ordinary data, and large beside an outlier or at the edge of a region of them.

use std::ops::Add;

use tensor_core::memory::Buffer;
use tensor_core::ndarray::{ArrayView1, s};
use tensor_core::{Float, Result};

use crate::ops::spatial::images::Images;

/// The largest dynamic range that is left to Winograd's method. It costs four bits at most.
const MOST_RANGE: f64 = 16.0;
/// How far the uneven squares of a weight's gradient may outweigh the rest. The edge of a scan's background stays below.
const MOST_UNEVEN_SHARE: f64 = 32.0;

/// The magnitudes in a square. That of a window is the largest in it, over all channels.
#[derive(Clone, Copy, Debug)]
pub(super) struct DynamicRange<T> {
    /// No window's magnitude is smaller.
    pub floor: T,
    pub peak: T,
}

impl<T: Float> DynamicRange<T> {
    /// Whether it is within the limit.
    #[inline(always)]
    pub(super) fn is_even(self) -> bool {
        self.peak <= T::from_f64(MOST_RANGE) * self.floor
    }
}

/// What uneven squares add to the error of the weight's gradient, beside what ordinary squares add.
///
/// The gradient is a sum over all squares, so an uneven one does no harm unless its products are large beside the rest.
/// It may then, even though it is a term of every tap: the other operand can be zero just where the outlier meets it.
/// All channels count alike here, so the estimate holds only if [none dominates](has_dominant_channel).
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct ErrorEstimate {
    /// Σ (input's peak · cotangent's peak)² over the uneven squares.
    uneven: f64,
    /// The squares without a window of zeros, and for them Σ (cotangent's floor)².
    count: u64,
    cotangents: f64,
    /// The sum of the bits of their inputs' floors. A positive float's bits are nearly its logarithm.
    input_bits: u128,
}

impl ErrorEstimate {
    #[inline(always)]
    pub(super) fn include<T: Float>(&mut self, input: DynamicRange<T>, cotangent: DynamicRange<T>) {
        if !(input.is_even() && cotangent.is_even()) {
            self.uneven += (input.peak.as_f64() * cotangent.peak.as_f64()).powi(2);
        }
        let (input, cotangent) = (input.floor.as_f64(), cotangent.floor.as_f64());
        if input > 0.0 && cotangent > 0.0 {
            self.count += 1;
            self.cotangents += cotangent * cotangent;
            self.input_bits += u128::from(input.to_bits());
        }
    }

    /// The typical input is a geometric mean, so that a whole region of outliers does not pass for the ordinary size.
    pub(super) fn is_tolerable(&self) -> bool {
        let typical_input = f64::from_bits((self.input_bits / u128::from(self.count.max(1))) as u64);
        self.uneven.is_finite() && self.uneven <= MOST_UNEVEN_SHARE * typical_input * typical_input * self.cotangents
    }
}

impl Add for ErrorEstimate {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            uneven: self.uneven + other.uneven,
            count: self.count + other.count,
            cotangents: self.cotangents + other.cotangents,
            input_bits: self.input_bits + other.input_bits,
        }
    }
}

/// Whether a channel is mostly far above the peak of a typical one, as one in other units is. It would hide the outliers
/// of the others. That shows in a few pixels, which are spread by the golden ratio so that they follow no row or column.
pub(super) fn has_dominant_channel<T: Float>(images: Images<T>) -> Result<bool> {
    const PIXELS: usize = 32;
    const GOLDEN_RATIO: f64 = 1.618_033_988_749_895;
    let (samples, depth, height, width, channels) = images.dim();
    let pixels: [ArrayView1<T>; PIXELS] = std::array::from_fn(|index| {
        let place = ((index as f64 * GOLDEN_RATIO).fract() * (samples * depth * height * width) as f64) as usize;
        let (row, plane) = (place / width, place / width / height);
        images.slice_move(s![plane / depth, plane % depth, row % height, place % width, ..])
    });
    let magnitudes = |channel: usize| pixels.iter().map(move |pixel| pixel[channel].as_f64().abs());
    let mut peaks = Buffer::<f64>::dirty(channels)?;
    peaks.iter_mut().enumerate().for_each(|(channel, peak)| *peak = magnitudes(channel).fold(0.0, f64::max));
    let bound = MOST_RANGE * *peaks.select_nth_unstable_by((channels - 1) / 2, f64::total_cmp).1;
    let dominates = |channel| magnitudes(channel).filter(|&magnitude| magnitude > bound).count() > PIXELS / 2;
    Ok(bound > 0.0 && peaks[channels / 2..].iter().any(|&peak| peak > bound) && (0..channels).any(dominates))
}
