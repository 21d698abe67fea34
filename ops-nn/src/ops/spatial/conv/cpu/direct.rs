//! The direct method, which serves every convolution: each tap is multiplied as it stands.

use tensor_core::cpu::parallel;
use tensor_core::memory::Buffer;
use tensor_core::{Float, Result};

use super::depthwise;
use super::filter::{Filter, Part};
use super::partials::{Block, block_inputs, sum_blocks};
use super::pass::{Pass, padded};
use super::patch::Patch;
use super::product::{self, MOST_ROWS, Panel, Run, Start};
use super::tiles::Tiles;
use crate::ops::spatial::images::Images;
use crate::ops::spatial::window::Window;

/// The rows of a panel that all pixels of a tile meet before the next rows. They take 256 KiB at most.
const SLAB_ROWS: usize = 1024;
/// The pixels that all weights meet before the next pixels, so that their cotangents stay in the first-level cache.
const STRIP_BYTES: usize = 16 << 10;

/// Fills `result`, whose channels are last.
pub(super) fn convolve<T: Float>(pass: &Pass, source: Images<T>, filter: &Filter<T>, result: &mut [T]) -> Result<()> {
    let pitch = if pass.is_depthwise { padded::<T>(pass.outputs) } else { pass.groups * pass.inputs };
    let (tiles, channels) = (Tiles::new(pass, pitch * size_of::<T>()), pass.groups * pass.outputs);
    let make_scratch = || Buffer::zeroed(tiles.patch_pixels(pass) * pitch);
    parallel::try_for_each_with(tiles.split(result, channels), make_scratch, |values, (tile, result)| {
        let patch = Patch::new(pass, &tile, pitch);
        patch.fill(source, values);
        for (places, mut runs) in patch.phases(pass.inputs, channels) {
            if pass.is_depthwise {
                for Part { channel, weights, bias, .. } in filter.parts() {
                    depthwise::multiply(&mut result[channel..], &places, &values[channel..], &runs, weights, bias);
                }
                continue;
            }
            product::join(&mut runs);
            let slabs = slabs(&runs);
            for Part { group, channel, weights, bias } in filter.parts() {
                for (index, slab) in slabs.iter().enumerate() {
                    let start = if index == 0 { Start::Bias(bias) } else { Start::Output };
                    product::multiply(
                        &mut result[channel..],
                        &places,
                        &values[group * pass.inputs..],
                        slab,
                        weights,
                        start,
                    );
                }
            }
        }
        Ok(())
    })
}

/// Cuts runs into slabs of [`SLAB_ROWS`]. There is always one, since pixels without a tap still get the bias.
fn slabs(runs: &[Run]) -> Vec<Vec<Run>> {
    let (mut slabs, mut slab, mut room) = (Vec::new(), Vec::new(), SLAB_ROWS);
    for &(mut run) in runs {
        while run.len > 0 {
            if room == 0 {
                slabs.push(std::mem::take(&mut slab));
                room = SLAB_ROWS;
            }
            let len = run.len.min(room);
            slab.push(Run { len, ..run });
            (run, room) = (Run { input: run.input + len, row: run.row + len, len: run.len - len }, room - len);
        }
    }
    slabs.push(slab);
    slabs
}

/// Fills `gradient`, which has the weight's layout. If the pass is [widened](super::wide), the cotangent is not.
pub(super) fn weight_gradient<'a, T: Float>(
    pass: &Pass,
    source: Images<'a, T>,
    cotangent: Images<'a, T>,
    gradient: &mut [T],
) -> Result<()> {
    let panel_pitch = padded::<T>(pass.panel_width::<T>());
    let widest = if pass.is_depthwise { panel_pitch } else { block_inputs(pass) };
    let tiles = Tiles::new(pass, widest * size_of::<T>());
    let (samples, depth, height, width, outputs) = cotangent.dim();
    let in_place = Pass { windows: [samples, depth, height, width].map(Window::identity), ..*pass };
    let joined = width / pass.result_lengths()[3];
    let cotangent_pitch = if joined > 1 { outputs } else { panel_pitch };
    let make_scratch = || {
        Ok((
            Buffer::zeroed(tiles.patch_pixels(pass) * widest + MOST_ROWS)?,
            Buffer::zeroed(tiles.pixels() * panel_pitch)?,
        ))
    };
    let work = |(values, cotangents): &mut (Buffer<T>, Buffer<T>), block: Block<T>| {
        let (channels, columns) = (block.source.dim().4, joined * block.cotangent.dim().4);
        let (pitch, inputs) = if pass.is_depthwise { (panel_pitch, 1) } else { (channels, channels) };
        for mut tile in block.pieces.map(|index| tiles.get(index)) {
            let patch = Patch::new(pass, &tile, pitch);
            patch.fill(block.source, values);
            tile[3] = joined * tile[3].start..joined * tile[3].end;
            Patch::new(&in_place, &tile, cotangent_pitch).fill(block.cotangent, cotangents);
            let cotangents = Panel { values: cotangents, pitch: panel_pitch, columns };
            for (places, mut runs) in patch.phases(inputs, joined * cotangent_pitch) {
                let correlate = if pass.is_depthwise {
                    depthwise::correlate
                } else {
                    product::join(&mut runs);
                    product::correlate
                };
                for strip in places.chunks(STRIP_BYTES / size_of::<T>() / panel_pitch) {
                    correlate(block.sums, strip, values, &runs, cotangents);
                }
            }
        }
    };
    sum_blocks(pass, [source, cotangent], tiles.count(), gradient, make_scratch, work)
}
