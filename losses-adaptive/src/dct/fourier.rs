//! The DCT of long lines, one at a time in O(n log n), where they are enough to pay for the tables of a plan.

use std::f64::consts::{FRAC_1_SQRT_2, SQRT_2};

use rustdct::DctPlanner;
use tensor_core::cpu::parallel;
use tensor_core::memory::{Buffer, Reservation};
use tensor_core::{Float, Result, Tensor};

use super::direction::Direction;
use crate::blocks::overwrite;

/// Bounds the tables of a plan, which are largest for a prime length, in bytes for each element of a line.
const PLAN_BYTES: usize = 256;
/// Bounds a thread's scratch likewise.
const SCRATCH_BYTES: usize = 128;
/// Elements that make a job.
const JOB: usize = 1 << 13;

/// Whether a plan and one thread fit in `workspace` bytes.
pub(super) fn fits(length: usize, workspace: usize) -> bool {
    length <= workspace / (PLAN_BYTES + SCRATCH_BYTES)
}

/// Transforms along the last axis, whose length [`fits`].
///
/// The plan lasts for this call alone, since a planner would keep every length that it has seen. Lines go through
/// `f64`, which keeps long ones accurate and the transforms from being compiled twice.
pub(super) fn transform<T: Float>(lines: Tensor, direction: Direction, workspace: usize) -> Result<Tensor> {
    let length = lines.length(-1)?;
    let _tables = Reservation::new(PLAN_BYTES * length)?;
    let plan = DctPlanner::<f64>::new().plan_dct2(length);
    let (scale, job_len) = ((2.0 / length as f64).sqrt(), JOB.next_multiple_of(length));
    let scratch_len = length + plan.get_scratch_len();
    let threads = ((workspace - PLAN_BYTES * length) / (scratch_len * size_of::<f64>())).clamp(1, parallel::threads());
    let kernel = |source: Option<&[T]>, out: &mut [T]| {
        let make_scratch = || Buffer::<f64>::zeroed(scratch_len);
        parallel::try_for_each_with(out.chunks_mut(job_len).enumerate(), make_scratch, |scratch, (job, out)| {
            let (line, scratch) = scratch.split_at_mut(length);
            for (out, start) in out.chunks_mut(length).zip((job * job_len..).step_by(length)) {
                let input = source.map_or(&*out, |x| &x[start..][..length]);
                line.iter_mut().zip(input).for_each(|(to, from)| *to = scale * from.as_f64());
                if direction == Direction::Forward {
                    plan.process_dct2_with_scratch(line, scratch);
                    line[0] *= FRAC_1_SQRT_2;
                    // Short plans skip the elements of weight 0, which must not hide a NaN.
                    if line[0].is_nan() {
                        line.fill(f64::NAN);
                    }
                } else {
                    // The unnormalised type III halves the first term.
                    line[0] *= SQRT_2;
                    plan.process_dct3_with_scratch(line, scratch);
                }
                out.iter_mut().zip(&*line).for_each(|(to, &from)| *to = T::from_f64(from));
            }
            Ok(())
        })
    };
    overwrite(lines, |source, out| parallel::with_threads(threads, || kernel(source, out)))
}
