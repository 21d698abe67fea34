//! Learning rates over time.
//!
//! A schedule is any function of the step, so it has no state to save and resumes with the step's number.
//!
//! ```
//! use ops_nn::{Optimizer, Sgd, schedule};
//!
//! let rate = schedule::warm_up(10, schedule::cosine(0.1, 0.0, 90)?);
//! let mut optimizer = Sgd::new((), 0.0);
//! for step in 0..100 {
//!     optimizer.set_rate(rate(step));
//! }
//! assert_eq!(rate(10), 0.1);
//! # Ok::<(), ops_nn::Error>(())
//! ```

use std::f64::consts::PI;

use serde::{Deserialize, Serialize};
use tensor_core::{Result, ensure, located};

/// Multiplies the rate by `factor` at every step.
pub fn exponential(rate: f64, factor: f64) -> impl Fn(usize) -> f64 {
    move |step| rate * libm::pow(factor, step as f64)
}

/// Multiplies the rate by `factor` after each `period` steps.
#[located]
pub fn step_decay(rate: f64, factor: f64, period: usize) -> Result<impl Fn(usize) -> f64> {
    ensure!(period > 0, Argument, "step_decay: the period must be at least one step, got 0");
    Ok(move |step| exponential(rate, factor)(step / period))
}

/// Multiplies the rate by `factor` at each of the milestones.
pub fn multi_step(rate: f64, factor: f64, milestones: impl Into<Vec<usize>>) -> impl Fn(usize) -> f64 {
    let milestones = milestones.into();
    move |step| exponential(rate, factor)(milestones.iter().filter(|&&milestone| milestone <= step).count())
}

/// Falls from `rate` to `lowest` along half a cosine, in `steps` steps. As in PyTorch, it then rises again.
#[located]
pub fn cosine(rate: f64, lowest: f64, steps: usize) -> Result<impl Fn(usize) -> f64> {
    ensure!(steps > 0, Argument, "cosine: it must last at least one step, got 0");
    Ok(move |step| cosine_at(rate, lowest, step, steps))
}

/// Like [`cosine`], but starts again after `period` steps. Each period is `growth` times as long as the last.
#[located]
pub fn cosine_with_restarts(rate: f64, lowest: f64, period: usize, growth: usize) -> Result<impl Fn(usize) -> f64> {
    ensure!(
        period > 0 && growth > 0,
        Argument,
        "cosine_with_restarts: the period and its growth must be at least 1, got {period} and {growth}"
    );
    Ok(move |step: usize| {
        let (mut step, mut period) = (if growth == 1 { step % period } else { step }, period);
        while step >= period {
            (step, period) = (step - period, period.saturating_mul(growth));
        }
        cosine_at(rate, lowest, step, period)
    })
}

/// Rises evenly to the first rate of `schedule` in `steps` steps, and then follows it from its start.
pub fn warm_up(steps: usize, schedule: impl Fn(usize) -> f64) -> impl Fn(usize) -> f64 {
    move |step| match step.checked_sub(steps) {
        Some(later) => schedule(later),
        None => schedule(0) * (step + 1) as f64 / steps as f64,
    }
}

fn cosine_at(rate: f64, lowest: f64, step: usize, steps: usize) -> f64 {
    lowest + (rate - lowest) * (1.0 + libm::cos(PI * step as f64 / steps as f64)) / 2.0
}

/// Lowers the rate when a loss has stopped falling. It has state, so save it as a value of the checkpoint,
/// which then holds its options too.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[must_use]
pub struct Plateau {
    // Checkpoints hold these names. A new field needs `#[serde(default)]`.
    factor: f64,
    patience: usize,
    threshold: f64,
    lowest_rate: f64,
    best: Option<f64>,
    stalls: usize,
}

#[located]
impl Plateau {
    /// Multiplies the rate by `factor` once more than `patience` losses in a row were no better than the best.
    pub fn new(factor: f64, patience: usize) -> Result<Self> {
        ensure!(0.0 < factor && factor < 1.0, Argument, "plateau: the factor must be between 0 and 1, got {factor}");
        Ok(Self { factor, patience, threshold: 1e-4, lowest_rate: 0.0, best: None, stalls: 0 })
    }

    /// Sets by what share of the best loss's size a loss must fall to count as better. The default is 10⁻⁴.
    pub fn threshold(self, threshold: f64) -> Self {
        Self { threshold, ..self }
    }

    /// Sets the rate below which it does not go.
    pub fn lowest_rate(self, lowest_rate: f64) -> Self {
        Self { lowest_rate, ..self }
    }

    /// Notes a loss, and gives the rate that should follow `rate`. For a score that should rise, pass its negative.
    ///
    /// A loss that is not finite counts as no better. An option outside its range is an error.
    pub fn observe(&mut self, loss: f64, rate: f64) -> Result<f64> {
        let Self { threshold, lowest_rate, .. } = *self;
        ensure!(
            [threshold, lowest_rate, rate].iter().all(|amount| amount.is_finite() && *amount >= 0.0),
            Argument,
            "plateau: the threshold, the lowest rate and the rate must be finite and not negative, got {threshold}, \
             {lowest_rate} and {rate}"
        );
        if loss.is_finite() && self.best.is_none_or(|best| loss < best - threshold * best.abs()) {
            (self.best, self.stalls) = (Some(loss), 0);
        } else if self.stalls < self.patience {
            self.stalls += 1;
        } else {
            self.stalls = 0;
            return Ok((rate * self.factor).max(lowest_rate).min(rate));
        }
        Ok(rate)
    }
}
