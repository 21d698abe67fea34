//! The general loss without branches. The formulas and their letters are those of [`exact`](super::exact).
//!
//! One exponential gives both eᵗ and eᵐ, since they differ by the factor 1 + u. Taking the one whose exponent is
//! nearer 0 keeps the rounding of L from being magnified.

use tensor_core::cpu::math;
use tensor_core::{Float, with_arithmetic};

use super::exact::{Alpha, LEAST_GAP};
use super::series::Horner;
use super::tile::{LARGEST_EXPONENT, LARGEST_RATIO, Tile, Wanted};

/// The α for which L < 1 puts t and m within the reach of the series, as ∂ρ/∂α needs.
const SERIES_ALPHAS: [f64; 2] = [-2.0, 4.0];
/// The α for which u does not underflow before ρ does.
const MODERATE_ALPHAS: [f64; 2] = [-1e6, 1e6];

pub(super) struct BoundedAlpha<T> {
    pub alpha: T,
    gap: T,
    slope: T,
}

/// α = low + (high − low)·σ(p), measured from the nearer bound so that α − 2 keeps its digits.
#[inline(always)]
pub(super) fn bounded_alpha<T: Float>(latent: T, low: f64, high: f64, exp: impl Fn(T) -> T) -> BoundedAlpha<T> {
    let decay = exp(-latent.abs());
    let larger = (T::one() + decay).recip();
    let inset = T::from_f64(high - low) * decay * larger;
    let is_high = latent > T::zero();
    BoundedAlpha {
        alpha: if is_high { T::from_f64(high) - inset } else { T::from_f64(low) + inset },
        gap: if is_high { T::from_f64(high - 2.0) - inset } else { T::from_f64(low - 2.0) + inset },
        slope: inset * larger,
    }
}

pub(super) fn prepare_columns<T: Float>(tile: &mut Tile<T>, bounds: Option<[f64; 2]>) {
    let (two, least_gap) = (T::from_f64(2.0), T::from_f64(LEAST_GAP));
    with_arithmetic!(simd => {
        match bounds {
            Some(bounds) if tile.are_moderate(&tile.shape) => bound_shapes(tile, bounds, #[inline(always)] |y| Horner::on(simd).exp(y)),
            Some(bounds) => bound_shapes(tile, bounds, math::exp),
            None => {
                for i in tile.lanes() {
                    (tile.gap[i], tile.shape_slope[i]) = (tile.shape[i] - two, T::one());
                }
            }
        }
        for i in tile.lanes() {
            let gap = if tile.gap[i].abs() < least_gap { -least_gap } else { tile.gap[i] };
            tile.gap[i] = gap;
            tile.inverse_spread[i] = gap.abs().recip();
            tile.inverse_exponent[i] = two / tile.shape[i];
        }
    });
}

#[inline(always)]
fn bound_shapes<T: Float>(tile: &mut Tile<T>, [low, high]: [f64; 2], exp: impl Fn(T) -> T + Copy) {
    for i in tile.lanes() {
        let BoundedAlpha { alpha, gap, slope } = bounded_alpha(tile.shape[i], low, high, exp);
        (tile.shape[i], tile.gap[i], tile.shape_slope[i]) = (alpha, gap, slope);
    }
}

pub(super) fn evaluate_row<T: Float>(tile: &mut Tile<T>, wanted: Wanted) {
    let is_complete = with_arithmetic!(simd => evaluate_lanes(Horner::on(simd), tile, wanted));
    if is_complete {
        return;
    }
    for i in tile.lanes() {
        if tile.power[i].is_nan() {
            let alpha = Alpha { value: tile.shape[i].as_f64(), gap: tile.gap[i].as_f64() };
            let (x, scale) = (tile.x[i].as_f64(), tile.scale[i].as_f64());
            if wanted.value {
                tile.value[i] = T::from_f64(alpha.loss(x, scale));
            }
            if wanted.slopes {
                tile.set_slopes(i, alpha.slopes(x, scale, wanted.by_shape));
            }
        }
    }
}

/// Whether every lane was in range. The others have a NaN in `power`.
#[inline(always)]
fn evaluate_lanes<T: Float>(horner: Horner, tile: &mut Tile<T>, wanted: Wanted) -> bool {
    tile.take_logarithms(horner);
    let is_complete = take_powers(horner, tile, if wanted.by_shape { SERIES_ALPHAS } else { MODERATE_ALPHAS });
    if wanted.value {
        values(horner, tile);
    }
    if wanted.slopes {
        slopes_by_x_and_scale(tile);
    }
    if wanted.by_shape {
        slopes_by_alpha(horner, tile);
    }
    is_complete
}

#[inline(always)]
fn take_powers<T: Float>(horner: Horner, tile: &mut Tile<T>, [low, high]: [f64; 2]) -> bool {
    let mut misses = 0u32;
    for i in tile.lanes() {
        let (alpha, gap) = (tile.shape[i], tile.gap[i]);
        let exponent = T::from_f64(0.5) * tile.log[i] * if alpha < T::one() { alpha } else { gap };
        let is_in_range = (exponent.abs() <= T::from_f64(LARGEST_EXPONENT))
            & (tile.ratio[i] <= T::from_f64(LARGEST_RATIO))
            & (alpha >= T::from_f64(low))
            & (alpha <= T::from_f64(high));
        let power = horner.exp(exponent);
        tile.power[i] = if is_in_range { power } else { T::nan() };
        misses |= u32::from(!is_in_range);
    }
    misses == 0
}

/// eᵗ and eᵐ.
#[inline(always)]
fn powers<T: Float>(tile: &Tile<T>, i: usize) -> (T, T) {
    let (power, base) = (tile.power[i], T::one() + tile.ratio[i]);
    if tile.shape[i] < T::one() { (power, power / base) } else { (power * base, power) }
}

#[inline(always)]
fn values<T: Float>(horner: Horner, tile: &mut Tile<T>) {
    let (one, half) = (T::one(), T::from_f64(0.5));
    for i in tile.lanes() {
        let t = half * tile.shape[i] * tile.log[i];
        let near = tile.log[i] * horner.value(t);
        let far = (powers(tile, i).0 - one) * tile.inverse_exponent[i];
        tile.value[i] = half * tile.gap[i].abs() * if t.abs() < one { near } else { far };
    }
}

#[inline(always)]
fn slopes_by_x_and_scale<T: Float>(tile: &mut Tile<T>) {
    for i in tile.lanes() {
        let r = tile.x[i] * tile.inverse_scale[i];
        tile.by_x[i] = r * powers(tile, i).1 * tile.inverse_scale[i];
        tile.by_scale[i] = -r * tile.by_x[i];
    }
}

/// (b/4)·L³·E\[t, t, m\], from the series if L < 1 and else as (b/4)·(L²·E′(t) − L·E(t) + L·E(m)).
#[inline(always)]
fn slopes_by_alpha<T: Float>(horner: Horner, tile: &mut Tile<T>) {
    let (one, half) = (T::one(), T::from_f64(0.5));
    for i in tile.lanes() {
        let (log, gap, inverse) = (tile.log[i], tile.gap[i], tile.inverse_exponent[i]);
        let (t, m) = (half * tile.shape[i] * log, half * gap * log);
        let ((exp_t, exp_m), [value, slope, second]) = (powers(tile, i), horner.differences(t, m));
        let at_t = (exp_t - one) * inverse;
        let from_t = if t.abs() < one { log * (log * slope - value) } else { (log * exp_t - at_t) * inverse - at_t };
        let (near_m, far_m) = (log * horner.value(m), (exp_m - one) * tile.inverse_spread[i].copysign(gap) / half);
        let from_m = if m.abs() < one { near_m } else { far_m };
        let integral = if log < one { log * log * log * second } else { from_t + from_m };
        tile.by_shape[i] = T::from_f64(0.25) * gap.abs() * integral;
    }
}
