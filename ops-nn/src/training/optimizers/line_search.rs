//! A step length that meets the strong Wolfe conditions (Nocedal and Wright, Numerical Optimization, section 3.5).

use tensor_core::Result;

/// The share of the first slope's promise that a step must deliver.
const DECREASE: f64 = 1e-4;
/// The share of the first slope that may remain.
const FLATNESS: f64 = 0.9;
const MOST_TRIALS: usize = 40;

/// The loss and its slope at some distance along the line.
#[derive(Clone, Copy)]
pub(super) struct Sample {
    pub distance: f64,
    pub loss: f64,
    pub slope: f64,
}

/// What `evaluate` gave at the chosen distance, or `None` if no trial lowered the loss. A trial whose loss or slope is
/// not finite counts as too far.
pub(super) fn search<P>(
    start: Sample,
    first_distance: f64,
    mut evaluate: impl FnMut(f64) -> Result<(Sample, P)>,
) -> Result<Option<P>> {
    // A good distance lies between `near`, the best so far, and `far`.
    let (mut near, mut far, mut best, mut distance) = (start, None::<Sample>, None, first_distance);
    for _ in 0..MOST_TRIALS {
        let (trial, point) = evaluate(distance)?;
        let is_better = trial.loss <= start.loss + DECREASE * distance * start.slope && trial.loss < near.loss;
        if !(is_better && trial.loss.is_finite() && trial.slope.is_finite()) {
            far = Some(trial);
        } else if trial.slope.abs() <= -FLATNESS * start.slope {
            return Ok(Some(point));
        } else {
            if trial.slope * far.map_or(1.0, |far| far.distance - near.distance) >= 0.0 {
                far = Some(near);
            }
            (near, best) = (trial, Some(point));
        }
        distance = far.map_or(4.0 * distance, |far| between(near, far));
    }
    Ok(best)
}

/// The minimum of the parabola through both losses with the near slope, kept away from the ends.
fn between(near: Sample, far: Sample) -> f64 {
    let gap = far.distance - near.distance;
    let share = near.slope * gap / (2.0 * (near.slope * gap + near.loss - far.loss));
    near.distance + gap * if share.is_nan() { 0.5 } else { share.clamp(0.1, 0.9) }
}
