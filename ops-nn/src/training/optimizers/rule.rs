//! What sets one first-order optimiser apart from another.

use tensor_core::cuda::Program;
use tensor_core::{Float, Result};

/// How an optimiser updates one element.
pub(super) trait Rule: Sync {
    type Coefficients: AsRef<[f64]>;

    /// The names of the tensors that it keeps for each param, at most two.
    fn moments(&self) -> &'static [&'static str];

    /// What they start from.
    fn initial_moment(&self) -> f64 {
        0.0
    }

    /// Its options, under their names in a saved state.
    fn options(&self) -> Vec<(&'static str, f64)>;

    fn validate(&self) -> Result<()>;

    /// The numbers that the update takes, on any device.
    fn coefficients(&self, settings: Settings) -> Self::Coefficients;

    /// The update for a GPU, from [`texts`].
    fn program(&self) -> &'static Program;

    /// It must be `#[inline(always)]`, to be vectorised.
    fn update<T: Float>(&self, job: Job<T>);
}

/// A stretch of one param. Moments that the rule does not keep are empty.
pub(super) struct Job<'a, T> {
    pub settings: Settings,
    pub values: &'a mut [T],
    pub gradient: &'a [T],
    pub moments: [&'a mut [T]; 2],
}

#[derive(Clone, Copy)]
pub(super) struct Settings {
    pub rate: f64,
    pub weight_decay: f64,
    /// Which of this param's updates this is, from 1.
    pub step: u64,
}

/// g + decay·p, which leaves g alone without decay even if p is infinite.
#[inline(always)]
pub(super) fn with_decay<T: Float>(gradient: T, decay: T, value: T) -> T {
    if decay == T::zero() { gradient } else { gradient + decay * value }
}

/// The texts of a rule's program, from one that defines its `COEFFICIENTS` and `update`.
pub(super) const fn texts(rule: &'static str) -> [&'static str; 3] {
    const WITH_DECAY: &str =
        "__device__ inline T with_decay(T g, T decay, T p) { return decay == 0 ? g : g + decay * p; }";
    [WITH_DECAY, rule, include_str!("descent.cu")]
}
