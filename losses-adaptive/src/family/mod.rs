//! The mathematics of the losses, for one [`Tile`] of residuals at a time. It knows nothing of tensors or tapes.
//!
//! Each family has a branch-free form, which vectorises in the tensor's own precision, and an exact one in `f64` for
//! the few elements that lie outside the range where the first is accurate.

mod chebyshev;
pub(crate) mod exact;
mod general;
pub(crate) mod partition;
mod series;
mod students_t;
mod tile;

use tensor_core::cpu::math;
use tensor_core::{Float, with_arithmetic};

use series::Horner;
pub(crate) use tile::{TILE, Tile, Wanted};

/// ln(e − 1), whose softplus is 1.
const SOFTPLUS_SHIFT: f64 = 0.541_324_854_612_918_1;

/// A family of distributions, and how its shape follows from the shape input p.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Family {
    /// The general loss with α = p.
    General,
    /// The general loss with α = low + (high − low)·σ(p).
    Bounded { low: f64, high: f64 },
    /// Student's t with ν = eᵖ.
    StudentsT,
}

/// How the scale follows from the scale input q.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Scale {
    /// c = q.
    Given,
    /// c = floor + (initial − floor)·softplus(q + ln(e − 1)).
    Softplus { floor: f64, initial: f64 },
}

/// One loss as a function of a residual, a shape input and a scale input.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Formula {
    pub family: Family,
    pub scale: Scale,
    /// Whether the logarithm of the normalising constant is added to ρ.
    pub is_likelihood: bool,
}

impl Family {
    /// α or ν.
    pub(crate) fn shape_at(self, input: f64) -> f64 {
        match self {
            Self::General => input,
            Self::Bounded { low, high } => general::bounded_alpha(input, low, high, math::exp).alpha,
            Self::StudentsT => students_t::degrees_of_freedom(input),
        }
    }
}

impl Scale {
    /// c, and its derivative by the input.
    #[inline(always)]
    pub(crate) fn at<T: Float>(self, input: T) -> (T, T) {
        self.through(input, math::exp, math::ln_1p)
    }

    #[inline(always)]
    fn through<T: Float>(self, input: T, exp: impl Fn(T) -> T, ln_1p: impl Fn(T) -> T) -> (T, T) {
        let Self::Softplus { floor, initial } = self else { return (input, T::one()) };
        let (shifted, span) = (input + T::from_f64(SOFTPLUS_SHIFT), T::from_f64(initial - floor));
        let decay = exp(-shifted.abs());
        let (linear, rise) = if shifted > T::zero() { (shifted, T::one()) } else { (T::zero(), decay) };
        (T::from_f64(floor) + span * (linear + ln_1p(decay)), span * rise / (T::one() + decay))
    }
}

impl Formula {
    /// The fields of `Formula` in `column.cu`.
    pub(crate) fn numbers(self) -> [f64; 11] {
        let (is_bounded, low, high) = match self.family {
            Family::Bounded { low, high } => (1.0, low, high),
            _ => (0.0, 0.0, 0.0),
        };
        let (has_softplus, floor, scale_span) = match self.scale {
            Scale::Softplus { floor, initial } => (1.0, floor, initial - floor),
            Scale::Given => (0.0, 0.0, 0.0),
        };
        let [is_students_t, is_likelihood] =
            [matches!(self.family, Family::StudentsT), self.is_likelihood].map(f64::from);
        let (low_gap, high_gap, span) = (low - 2.0, high - 2.0, high - low);
        [is_bounded, is_students_t, low, high, low_gap, high_gap, span, has_softplus, floor, scale_span, is_likelihood]
    }

    /// Turns the inputs in `shape` and `scale` into all that the rows of a tile share.
    pub(crate) fn prepare_columns<T: Float>(self, tile: &mut Tile<T>, wanted: Wanted) {
        match self.family {
            Family::General => general::prepare_columns(tile, None),
            Family::Bounded { low, high } => general::prepare_columns(tile, Some([low, high])),
            Family::StudentsT => students_t::prepare_columns(tile),
        }
        for (order, is_wanted) in [wanted.value, wanted.by_shape].into_iter().enumerate() {
            match self.family {
                _ if !(is_wanted && self.is_likelihood) => tile.normaliser[order].fill(T::zero()),
                Family::StudentsT => students_t::normalise(tile, order),
                _ => partition::normalise(tile, order),
            }
        }
        with_arithmetic!(simd => prepare_scales(Horner::on(simd), tile, self.scale, self.is_likelihood && wanted.value));
    }

    /// Computes ρ and its derivatives for the residuals in `x`.
    pub(crate) fn evaluate_row<T: Float>(self, tile: &mut Tile<T>, wanted: Wanted) {
        match self.family {
            Family::StudentsT => students_t::evaluate_row(tile, wanted),
            _ => general::evaluate_row(tile, wanted),
        }
    }
}

#[inline(always)]
fn prepare_scales<T: Float>(horner: Horner, tile: &mut Tile<T>, scale: Scale, adds_logarithm: bool) {
    match scale {
        Scale::Given => tile.scale_slope.fill(T::one()),
        Scale::Softplus { .. } if tile.are_moderate(&tile.scale) => {
            for i in tile.lanes() {
                (tile.scale[i], tile.scale_slope[i]) = scale.through(
                    tile.scale[i],
                    #[inline(always)]
                    |y| horner.exp(y),
                    #[inline(always)]
                    |u| horner.ln_1p(u),
                );
            }
        }
        Scale::Softplus { .. } => {
            tile.lanes().for_each(|i| (tile.scale[i], tile.scale_slope[i]) = scale.at(tile.scale[i]))
        }
    }
    let mut are_normal = true;
    for i in tile.lanes() {
        tile.inverse_scale[i] = tile.scale[i].recip();
        are_normal &= (tile.scale[i] >= T::min_positive_value()) & (tile.scale[i] < T::infinity());
    }
    if adds_logarithm && are_normal {
        for i in tile.lanes() {
            tile.normaliser[0][i] += horner.ln(tile.scale[i]);
        }
    } else if adds_logarithm {
        tile.lanes().for_each(|i| tile.normaliser[0][i] += math::ln(tile.scale[i]));
    }
}
