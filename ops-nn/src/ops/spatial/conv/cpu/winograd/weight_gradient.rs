//! The gradient of the weight.

use std::collections::BTreeMap;
use std::ops::Add;
use std::sync::{Mutex, PoisonError};

use tensor_core::memory::Buffer;
use tensor_core::{Float, Result};

use super::grid::{Grid, Points, Strip};
use super::magnitudes::Magnitudes;
use super::outliers::{ErrorEstimate, has_dominant_channel};
use super::sweep::Sweep;
use super::transforms::{Cotangents, POINTS, SIDE, SPAN, WeightGradients, transform};
use crate::ops::lanes::are_finite;
use crate::ops::spatial::conv::cpu::partials::{Block, block_inputs, sum_blocks};
use crate::ops::spatial::conv::cpu::pass::{Pass, line, padded};
use crate::ops::spatial::conv::cpu::product::{self, Panel};
use crate::ops::spatial::images::Images;

/// One thread's scratch.
struct Scratch<T: Float> {
    sweep: Sweep<T>,
    cotangents: Points<T>,
    cotangent_magnitudes: Magnitudes<T>,
    cotangent_patch: Buffer<T>,
    /// The gradient at the points.
    sums: Buffer<T>,
}

/// Fills `gradient`, which has the weight's layout, and tells whether it could do so accurately.
pub(in crate::ops::spatial::conv::cpu) fn weight_gradient<'a, T: Float>(
    pass: &Pass,
    source: Images<'a, T>,
    cotangent: Images<'a, T>,
    gradient: &mut [T],
) -> Result<bool> {
    if has_dominant_channel(source)? || has_dominant_channel(cotangent)? {
        return Ok(false);
    }
    let (grid, most_inputs, pitch) = (Grid::new(pass), block_inputs(pass), padded::<T>(pass.panel_width::<T>()));
    let point_len = pass.windows[1].kernel * most_inputs * pitch + line::<T>();
    let make_scratch = || {
        Ok(Scratch {
            sweep: Sweep::new(pass, most_inputs)?,
            cotangents: Points::new(1, pitch)?,
            cotangent_magnitudes: Magnitudes::new(pitch)?,
            cotangent_patch: Points::patch(pitch)?,
            sums: Buffer::dirty(POINTS * point_len)?,
        })
    };
    // By block and first piece, so that they are added up in one order whichever thread ends first.
    let estimates = Mutex::new(BTreeMap::<usize, BTreeMap<usize, ErrorEstimate>>::new());
    let work = |scratch: &mut Scratch<T>, block: Block<T>| {
        let Scratch { sweep, cotangents, cotangent_magnitudes, cotangent_patch, sums } = scratch;
        let (inputs, columns) = (block.source.dim().4, block.cotangent.dim().4);
        let mut estimate = ErrorEstimate::default();
        sweep.magnitudes.weigh_equally(inputs);
        cotangent_magnitudes.weigh_equally(columns);
        sums.fill(T::zero());
        for piece in block.pieces.clone() {
            let (batch, plane) = (piece / grid.planes, piece % grid.planes);
            if plane == 0 || piece == block.pieces.start {
                sweep.begin(batch, cotangents);
            }
            let runs = sweep.advance(block.source, plane);
            let measure = |strip: &Strip, patch: &[T]| cotangent_magnitudes.measure_cotangent(0, strip, patch);
            cotangents.fill::<Cotangents, SIDE>(
                block.cotangent,
                plane,
                &sweep.strips,
                [0, 0],
                cotangent_patch,
                measure,
            );
            for square in 0..sweep.places.len() {
                estimate.include(sweep.range(square), cotangent_magnitudes.range(0..1, square));
            }
            let mut ahead = sweep.ahead(block.source);
            ahead.add(block.cotangent, plane + 1, &sweep.strips, [0, 0], SIDE);
            for (point, sums) in sums.chunks_mut(point_len).enumerate() {
                ahead.fetch();
                let panel = Panel { values: &cotangents.values[point * pitch..], pitch, columns };
                product::correlate(
                    sums,
                    &sweep.places,
                    &sweep.points.values[point * sweep.points.pitch..],
                    &runs,
                    panel,
                );
            }
        }
        let tap_len = inputs * pitch;
        for (tap, to) in block.sums.chunks_mut(9 * tap_len).take(sweep.depth_taps).enumerate() {
            let from = (&sums[tap * tap_len..], [pitch, SPAN * point_len, point_len]);
            transform::<WeightGradients, T, SPAN, 3>(from, (to, [pitch, 3 * tap_len, tap_len]), inputs, columns);
        }
        let mut estimates = estimates.lock().unwrap_or_else(PoisonError::into_inner);
        estimates.entry(block.index).or_default().insert(block.pieces.start, estimate);
    };
    sum_blocks(pass, [source, cotangent], grid.batches() * grid.planes, gradient, make_scratch, work)?;
    let mut blocks = estimates.into_inner().unwrap_or_else(PoisonError::into_inner).into_values();
    let is_accurate = blocks.all(|parts| parts.into_values().fold(ErrorEstimate::default(), Add::add).is_tolerable());
    Ok(is_accurate && are_finite(gradient))
}
