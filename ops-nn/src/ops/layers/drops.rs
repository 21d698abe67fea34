//! Which elements a dropout keeps: a function of a random stream and the element's index, so no mask is stored.

use std::{iter, mem};

use autograd::Saved;
use tensor_core::{Float, RandomStream, Result, ensure};

/// The text of `Drops` for CUDA kernels.
pub(crate) const DROPS_TEXT: &str = include_str!("drops.cu");

/// Philox blocks that are computed side by side.
pub(crate) const LANES: usize = 64;

/// The neighbouring elements that those blocks decide.
pub(crate) const RUN: usize = 4 * LANES;

#[derive(Clone, Saved)]
pub(crate) struct Drops {
    pub random: RandomStream,
    /// An element stays if its random word is at least this.
    pub threshold: u32,
    /// The factor on those that stay.
    pub scale: f64,
}

pub(crate) fn ensure_probability(probability: f64) -> Result<()> {
    ensure!(
        (0.0..=1.0).contains(&probability),
        Argument,
        "dropout: the probability must be from 0 to 1, got {probability}"
    );
    Ok(())
}

impl Drops {
    pub(crate) fn new(probability: f64, random: RandomStream) -> Self {
        let scale = if probability < 1.0 { (1.0 - probability).recip() } else { 0.0 };
        Self { random, threshold: (probability * 2f64.powi(32)) as u32, scale }
    }

    /// `first` is the index of the first of `values`.
    #[inline(always)]
    pub(crate) fn multiply_from<T: Float>(&self, first: usize, values: &mut [T]) {
        let (scale, mut words, mut skipped) = (T::from_f64(self.scale), [[0; LANES]; 4], first % RUN);
        let (head, rest) = values.split_at_mut(values.len().min(RUN - skipped));
        let groups = iter::once(head).chain(rest.chunks_mut(RUN));
        for (values, first) in groups.zip(((first - skipped) / 4..).step_by(LANES)) {
            #[expect(clippy::needless_range_loop, reason = "the lane indexes the inner arrays")]
            for lane in 0..LANES {
                [words[0][lane], words[1][lane], words[2][lane], words[3][lane]] =
                    self.random.block((first + lane) as u64);
            }
            for (value, &word) in values.iter_mut().zip(&words.as_flattened()[mem::take(&mut skipped)..]) {
                *value *= if word >= self.threshold { scale } else { T::zero() };
            }
        }
    }
}
