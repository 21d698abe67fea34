//! Sharing out the weight's gradient, which is a sum over all pixels.
//!
//! A job sums one block of inputs × outputs over one share of the pixels. The shares are added in order.

use std::ops::Range;

use tensor_core::cpu::parallel;
use tensor_core::memory::{Buffer, MIB};
use tensor_core::ndarray::{Axis, Slice};
use tensor_core::{Float, Result};

use super::pass::{Pass, even_part, padded};
use crate::ops::spatial::images::Images;

/// With a panel of outputs, this many inputs keep a block's sums in the second-level cache.
const BLOCK_INPUTS: usize = 64;
/// More jobs than this would only be more to add up.
const MOST_JOBS: usize = 64;
/// Clearing and adding up a share takes about as long as a piece, so it gets this many, unless that leaves few shares.
const SHARE_PIECES: usize = 4;
/// A longer share is summed in rounds of this many pieces, since the error of a running sum grows with its length.
const ROUND_PIECES: usize = 128;

/// One job's operands, narrowed to its block.
pub(super) struct Block<'a, T> {
    /// The block's number, which is the same in all shares.
    pub index: usize,
    pub source: Images<'a, T>,
    pub cotangent: Images<'a, T>,
    /// Some of the pieces that the pixels are cut into.
    pub pieces: Range<usize>,
    /// Taps × the block's inputs × a padded panel, zero at first.
    pub sums: &'a mut [T],
}

/// The most inputs in a block.
pub(super) fn block_inputs(pass: &Pass) -> usize {
    even_part(pass.inputs, BLOCK_INPUTS)
}

/// Fills `gradient`, which has the weight's layout, with the sums that `work` makes over `pieces` pieces.
pub(super) fn sum_blocks<T: Float, S>(
    pass: &Pass,
    [source, cotangent]: [Images<T>; 2],
    pieces: usize,
    gradient: &mut [T],
    make_scratch: impl Fn() -> Result<S> + Sync,
    work: impl Fn(&mut S, Block<T>) + Sync,
) -> Result<()> {
    let (Pass { groups, inputs, outputs, .. }, taps) = (*pass, pass.taps());
    let (height, width) = (block_inputs(pass), pass.panel_width::<T>());
    let (down, across, pitch) = (inputs.div_ceil(height), outputs.div_ceil(width), padded::<T>(width));
    let (blocks, block_len) = (groups * across * down, taps * height * pitch);
    let ranges = |block: usize| {
        let (top, left) = (block % down * height, block / down % across * width);
        (block / down / across, top..inputs.min(top + height), left..outputs.min(left + width))
    };
    // The shares may take a sixteenth of what the operands do. A power of two suits the usual counts of threads.
    let room = (MIB / size_of::<T>()).max((source.len() + cotangent.len()) / 16) / (blocks * block_len);
    let worthwhile = (pieces / SHARE_PIECES).max(pieces.min(SHARE_PIECES));
    let shares = 1 << room.min(worthwhile).min(MOST_JOBS / blocks).max(1).ilog2();

    let mut sums = Buffer::zeroed(shares * blocks * block_len)?;
    let round_len = if pieces.div_ceil(shares) > ROUND_PIECES { block_len } else { 0 };
    let make_scratch = || Ok((make_scratch()?, Buffer::dirty(round_len)?));
    parallel::try_for_each_with(
        sums.chunks_mut(block_len).enumerate(),
        make_scratch,
        |(scratch, round), (job, sums)| {
            let (share, (group, rows, columns)) = (job / blocks, ranges(job % blocks));
            let narrow = |first: usize, range: &Range<usize>| Slice::from(first + range.start..first + range.end);
            let read = if pass.is_depthwise { &columns } else { &rows };
            let source = source.slice_axis(Axis(4), narrow(group * inputs, read));
            let all_or_some = if groups * across == 1 { Slice::from(..) } else { narrow(group * outputs, &columns) };
            let cotangent = cotangent.slice_axis(Axis(4), all_or_some);
            let (first, end) = (share * pieces / shares, (share + 1) * pieces / shares);
            let mut sum_round = |start: usize, sums: &mut [T]| {
                let pieces = start..end.min(start + ROUND_PIECES);
                work(scratch, Block { index: job % blocks, source, cotangent, pieces, sums });
            };
            sum_round(first, sums);
            for start in (first..end).step_by(ROUND_PIECES).skip(1) {
                round.fill(T::zero());
                sum_round(start, round);
                add(sums, round);
            }
            Ok(())
        },
    )?;

    let (total, others) = sums.split_at_mut(blocks * block_len);
    others.chunks(total.len()).for_each(|share| add(total, share));
    let mut rest = gradient;
    let panels = total.chunks(down * block_len).enumerate().map(|(panel, sums)| {
        let len = ranges(panel * down).2.len() * inputs * taps;
        (sums, rest.split_off_mut(..len).expect("the panels cover the gradient"))
    });
    let unpack = |(sums, gradient): (&[T], &mut [T])| {
        for input in 0..inputs {
            let (sums, rows) = (&sums[input / height * block_len + input % height * pitch..], ranges(input / height).1);
            for (column, gradient) in gradient.chunks_mut(inputs * taps).enumerate() {
                for (tap, value) in gradient[input * taps..][..taps].iter_mut().enumerate() {
                    *value = sums[tap * rows.len() * pitch + column];
                }
            }
        }
    };
    parallel::with_threads(parallel::threads().min(8 * total.len() / parallel::GRAIN), || {
        parallel::for_each(panels, unpack)
    });
    Ok(())
}

fn add<T: Float>(sums: &mut [T], terms: &[T]) {
    sums.iter_mut().zip(terms).for_each(|(sum, &term)| *sum += term);
}
