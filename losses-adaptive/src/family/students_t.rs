//! Student's t: ρ = ((ν + 1)/2)·ln(1 + u) with u = (x/c)²/ν, and derivatives by ln ν.

use std::f64::consts::TAU;

use tensor_core::cpu::math;
use tensor_core::{Float, with_arithmetic};

use super::exact::{Slopes, log_ratio};
use super::series::Horner;
use super::tile::{LARGEST_RATIO, Tile, Wanted};

/// From here on the distribution is normal to the last place, and a larger ν could only overflow.
const LARGEST_LOG_DF: f64 = 50.0;

/// The coefficients of ν⁻¹, ν⁻³, … in the asymptotic series of C(ν) − ½·ln 2π.
const ASYMPTOTIC: [f64; 6] = [1.0 / 4.0, -1.0 / 24.0, 1.0 / 20.0, -17.0 / 112.0, 31.0 / 36.0, -691.0 / 88.0];

#[inline(always)]
pub(super) fn degrees_of_freedom<T: Float>(log_df: T) -> T {
    let largest = T::from_f64(LARGEST_LOG_DF);
    math::exp(if log_df > largest { largest } else { log_df })
}

pub(super) fn prepare_columns<T: Float>(tile: &mut Tile<T>) {
    with_arithmetic!(_ => for i in tile.lanes() {
        tile.shape[i] = degrees_of_freedom(tile.shape[i]);
        (tile.inverse_spread[i], tile.shape_slope[i]) = (tile.shape[i].recip(), T::one());
    });
}

pub(super) fn normalise<T: Float>(tile: &mut Tile<T>, order: usize) {
    with_arithmetic!(_ => for i in tile.lanes() {
        let (value, slope) = log_normaliser(tile.shape[i]);
        tile.normaliser[order][i] = if order == 0 { value } else { slope };
    });
}

/// C(ν) = ½·ln(νπ) + ln Γ(ν/2) − ln Γ((ν + 1)/2), and its derivative by ln ν.
///
/// The logarithms of Γ would cancel for a large ν. Instead, C(ν) = C(ν + 2) − ½·ln(ν(ν + 2)/(ν + 1)²) leads to where
/// the asymptotic series holds.
#[inline(always)]
fn log_normaliser<T: Float>(df: T) -> (T, T) {
    let (one, two) = (T::one(), T::from_f64(2.0));
    let (mut shifted, mut product, mut slope) = (df, one, T::zero());
    for _ in 0..if size_of::<T>() == 4 { 3 } else { 12 } {
        let inverse = (shifted + one).recip();
        product *= shifted * inverse * (one + inverse);
        slope -= df * inverse / (shifted * (shifted + two));
        shifted += two;
    }
    let inverse = shifted.recip();
    let (mut value, mut power) = (T::from_f64(0.5) * (T::from_f64(TAU.ln()) - math::ln(product)), inverse);
    for (k, &coefficient) in ASYMPTOTIC.iter().enumerate() {
        value += T::from_f64(coefficient) * power;
        slope -= T::from_f64(coefficient * (2 * k + 1) as f64) * power * (df * inverse);
        power *= inverse * inverse;
    }
    (value, slope)
}

pub(super) fn evaluate_row<T: Float>(tile: &mut Tile<T>, wanted: Wanted) {
    let is_complete = with_arithmetic!(simd => evaluate_lanes(Horner::on(simd), tile, wanted));
    if is_complete {
        return;
    }
    for i in tile.lanes() {
        if !is_in_range(tile.ratio[i]) {
            let (x, df, scale) = (tile.x[i].as_f64(), tile.shape[i].as_f64(), tile.scale[i].as_f64());
            let log = log_ratio(x, scale, df);
            // (ν + 1)·u/(1 + u), without forming u.
            let pull = -(df + 1.0) * libm::expm1(-log);
            let by_x = if x == 0.0 { 0.0 } else { pull / x };
            tile.value[i] = T::from_f64(0.5 * (df + 1.0) * log);
            tile.set_slopes(i, Slopes { by_x, by_shape: 0.5 * (df * log - pull), by_scale: -pull / scale });
        }
    }
}

#[inline(always)]
fn is_in_range<T: Float>(ratio: T) -> bool {
    ratio <= T::from_f64(LARGEST_RATIO)
}

/// Whether every lane was in range.
#[inline(always)]
fn evaluate_lanes<T: Float>(horner: Horner, tile: &mut Tile<T>, wanted: Wanted) -> bool {
    let (one, half) = (T::one(), T::from_f64(0.5));
    tile.take_logarithms(horner);
    if wanted.value {
        for i in tile.lanes() {
            tile.value[i] = half * (tile.shape[i] + one) * tile.log[i];
        }
    }
    if wanted.slopes {
        for i in tile.lanes() {
            let (df, ratio, inverse_scale) = (tile.shape[i], tile.ratio[i], tile.inverse_scale[i]);
            let weight = (df + one) / (one + ratio);
            tile.by_x[i] = weight * tile.inverse_spread[i] * (tile.x[i] * inverse_scale) * inverse_scale;
            tile.by_scale[i] = -weight * ratio * inverse_scale;
            tile.by_shape[i] = half * (df * tile.log[i] - weight * ratio);
        }
    }
    let mut misses = 0u32;
    for i in tile.lanes() {
        misses |= u32::from(!is_in_range(tile.ratio[i]));
    }
    misses == 0
}
