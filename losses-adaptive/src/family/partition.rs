//! ln Z(α) and its derivative, where Z = ∫ exp(−ρ(x, α, 1)) dx, from a table that is computed as it is needed.
//!
//! ln Z is not analytic at 0, 2 and ∞; at 2 it behaves like b·ln b. So α is cut at 1, 2 and 3 into four sides, each
//! with a coordinate in (0, 1) that shrinks toward its bad end, and every octave of a coordinate is one panel.

use std::hint::select_unpredictable;
use std::sync::OnceLock;

use tensor_core::cpu::parallel;
use tensor_core::{Float, with_arithmetic};

use super::chebyshev::Chebyshev;
use super::exact::{Alpha, LEAST_GAP};
use super::series::Horner;
use super::tile::{TILE, Tile};

/// Octaves from [`LEAST_GAP`] to 1.
const OCTAVES: usize = 52;
/// The coordinate of α = 0 and of α = ∞. Beyond it ln Z is smooth enough for one panel.
const FLOOR: f64 = 1.0 / 128.0;
/// The Chebyshev polynomials of a panel.
const TERMS: usize = 14;
/// So many of them reach the last place of an `f32`.
const SHORT_TERMS: usize = 10;

/// The table lives in the program's own image, so filling it allocates nothing.
static PANELS: [OnceLock<Panel>; 4 * OCTAVES] = [const { OnceLock::new() }; 4 * OCTAVES];

/// Interpolants of ln Z, at index 0, and of its derivative.
struct Panel {
    fine: [Chebyshev<TERMS>; 2],
    /// The same for `f32`, as coefficients of the powers.
    coarse: [[f32; SHORT_TERMS]; 2],
}

impl Panel {
    #[inline(always)]
    fn get(index: usize) -> &'static Self {
        PANELS[index].get_or_init(|| Self::compute(index / OCTAVES, index % OCTAVES))
    }

    #[cold]
    fn compute(side: usize, octave: usize) -> Self {
        let start = LEAST_GAP * (1u64 << octave) as f64;
        let integrals = Chebyshev::<TERMS>::nodes().map(|node| integrate(alpha_at(side, start * (1.5 + 0.5 * node))));
        let fine = [0, 1].map(|order| Chebyshev::through(integrals.map(|pair| pair[order])));
        Self { coarse: fine.each_ref().map(Chebyshev::leading_powers), fine }
    }
}

/// The side of α and its coordinate there. Even a NaN gets a place in the table.
#[inline(always)]
fn locate<T: Float>(alpha: T, gap: T) -> (u32, T) {
    let (one, floor) = (T::one(), T::from_f64(FLOOR));
    let side = u32::from(alpha > one) + u32::from(gap > T::zero()) + u32::from(gap > one);
    let outer = floor + (one - floor) * if gap > one { gap.recip() } else { alpha };
    let coordinate = if (alpha > one) & (gap <= one) { gap.abs() } else { outer };
    let (least, most) = (T::from_f64(LEAST_GAP), one - T::epsilon());
    let coordinate = if coordinate < most { coordinate } else { most };
    (side, if coordinate > least { coordinate } else { least })
}

/// The inverse of [`locate`].
fn alpha_at(side: usize, coordinate: f64) -> Alpha {
    let outer = (coordinate - FLOOR) / (1.0 - FLOOR);
    match side {
        0 => Alpha::new(outer),
        1 => Alpha::from_gap(-coordinate),
        2 => Alpha::from_gap(coordinate),
        _ => Alpha::from_gap(outer.recip()),
    }
}

/// ln Z and its derivative −E\[∂ρ/∂α\], by the trapezoid rule in ln x, which is good to 10⁻¹⁴ for every α.
fn integrate(alpha: Alpha) -> [f64; 2] {
    const STEPS_PER_UNIT: i32 = 32;
    let (step, mut mass, mut moment) = (f64::from(STEPS_PER_UNIT).recip(), 0.0, 0.0);
    for node in -36 * STEPS_PER_UNIT..=44 * STEPS_PER_UNIT {
        let x = libm::exp(f64::from(node) * step);
        let term = x * libm::exp(-alpha.loss(x, 1.0));
        if term == 0.0 {
            break;
        }
        mass += term;
        moment += term * alpha.slopes(x, 1.0, true).by_shape;
    }
    [libm::log(2.0 * step * mass), -moment / mass]
}

/// ln Z for `order` 0, and its derivative for 1.
pub(crate) fn log_partition(alpha: Alpha, order: usize) -> f64 {
    let (side, coordinate) = locate(alpha.value, alpha.gap);
    let (significand, exponent) = libm::frexp(coordinate);
    let octave = (exponent + OCTAVES as i32 - 1) as usize;
    Panel::get(side as usize * OCTAVES + octave).fine[order].at(4.0 * significand - 3.0)
}

/// The whole table as CUDA text, so that it too lives in the program's image and needs no device memory of ours.
pub(crate) fn cuda_table() -> String {
    // The outer sides end at the floor.
    let is_used = |index: usize| {
        (OCTAVES..3 * OCTAVES).contains(&index) || LEAST_GAP * (1u64 << (index % OCTAVES)) as f64 >= FLOOR
    };
    parallel::for_each(0..PANELS.len(), |index| {
        is_used(index).then(|| Panel::get(index));
    });
    let panel = |index: usize| match is_used(index) {
        true => format!("{:?},\n", Panel::get(index).fine.each_ref().map(|fine| fine.0)),
        false => "[],\n".to_owned(),
    };
    let panels = (0..PANELS.len()).map(panel).collect::<String>().replace('[', "{").replace(']', "}");
    format!(
        "constexpr int OCTAVES = {OCTAVES}, TERMS = {TERMS};\n\
         __device__ const T PARTITION[4 * OCTAVES][2][TERMS] = {{\n{panels}}};"
    )
}

pub(super) fn normalise<T: Float>(tile: &mut Tile<T>, order: usize) {
    if size_of::<T>() == size_of::<f64>() {
        for i in tile.lanes() {
            let alpha = Alpha { value: tile.shape[i].as_f64(), gap: tile.gap[i].as_f64() };
            tile.normaliser[order][i] = T::from_f64(log_partition(alpha, order));
        }
        return;
    }
    // The exponent of a coordinate numbers its octave, and the other bits are its place there.
    const PLACE_BITS: u32 = f32::MANTISSA_DIGITS - 1;
    let (mut panels, mut places) = ([0u32; TILE], [0f32; TILE]);
    with_arithmetic!(simd => {
        let mut next = u32::MAX;
        for i in tile.lanes() {
            let (side, coordinate) = locate(tile.shape[i], tile.gap[i]);
            let bits = (coordinate.as_f64() as f32).to_bits() - (LEAST_GAP as f32).to_bits();
            panels[i] = side * OCTAVES as u32 + (bits >> PLACE_BITS);
            places[i] = f32::from_bits(2f32.to_bits() | (bits % (1 << PLACE_BITS))) - 3.0;
            next = next.min(panels[i]);
        }
        // A tile meets few panels. A pass over all lanes for each is quicker than a look-up for each lane.
        while next < u32::MAX {
            let panel = std::mem::replace(&mut next, u32::MAX);
            let coefficients = Panel::get(panel as usize).coarse[order];
            for i in tile.lanes() {
                let (value, old) = (Horner::on(simd).polynomial(&coefficients, places[i]), tile.normaliser[order][i]);
                tile.normaliser[order][i] = select_unpredictable(panels[i] == panel, T::from_f64(value.into()), old);
                next = next.min(if panels[i] > panel { panels[i] } else { u32::MAX });
            }
        }
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_table_matches_the_quadrature_between_its_nodes() {
        let outer = [0.0, 0.003, 0.011, 0.02, 0.05, 0.1, 0.2, 0.4, 0.8, 1.0, 3.0, 3.3, 7.0, 60.0, 150.0, 1e4];
        let gaps = [0.9, 0.3, 1e-3, 3e-9, 3e-16].into_iter().flat_map(|gap| [gap, -gap]);
        for alpha in outer.into_iter().map(Alpha::new).chain(gaps.map(Alpha::from_gap)) {
            let mut tile = Tile::<f32>::new();
            tile.set_width(1);
            (tile.shape, tile.gap) = ([alpha.value as f32; TILE], [alpha.gap as f32; TILE]);
            for order in 0..2 {
                normalise(&mut tile, order);
                let (want, place) = (integrate(alpha)[order], (alpha.value, order));
                assert!((log_partition(alpha, order) - want).abs() < 1e-10, "{place:?}");
                assert!((f64::from(tile.normaliser[order][0]) - want).abs() < 3e-7 * want.abs().max(1.0), "{place:?}");
            }
        }
    }
}
