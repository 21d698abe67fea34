//! The sums and their gradient on the CPU, a run of voxels at a time with the voxels in the lanes.

use std::ops::Range;

use tensor_core::cpu::{math, parallel};
use tensor_core::memory::Buffer;
use tensor_core::{Element, Float, Result, Tensor, bail, with_element, with_simd};

use super::formula::{Formula, SUMS};
use crate::layout::{Layout, pieces};

const RUN: usize = 128;
/// The fewest voxels of a job, and the most jobs of a sample, each of which keeps sums of its own.
const JOB: usize = 64 * RUN;
const MOST_JOBS: usize = 256;

type Row<T> = [T; RUN];

/// A run of voxels. Lanes past its end hold old values, which reach no result.
struct Run<T: Float> {
    labels: Row<u32>,
    /// For each channel: its logits, and then the logarithms of its probabilities for a softmax.
    logits: Buffer<T>,
    probabilities: Buffer<T>,
}

/// The surprise F and its derivative by ln p, at each voxel.
struct Surprise<T> {
    values: Row<T>,
    slopes: Row<T>,
}

/// What does not change from run to run.
struct Kernel<'a> {
    formula: &'a Formula,
    layout: Layout,
    labels: Tensor,
    members: Option<Tensor>,
}

impl<'a> Kernel<'a> {
    fn new(formula: &'a Formula, logits: &Tensor, labels: &Tensor) -> Result<Self> {
        Ok(Self { formula, layout: Layout::of(logits), labels: labels.contiguous()?, members: formula.members()? })
    }

    fn job_len(&self) -> usize {
        self.layout.voxels.div_ceil(MOST_JOBS).next_multiple_of(JOB)
    }

    fn scratch<T: Float>(&self) -> Result<Run<T>> {
        let len = self.layout.channels * RUN;
        Ok(Run { labels: [0; RUN], logits: Buffer::zeroed(len)?, probabilities: Buffer::zeroed(len)? })
    }

    /// Fills a run from `read`, which takes a channel.
    fn load<T: Float>(
        &self,
        run: &mut Run<T>,
        sample: usize,
        voxels: &Range<usize>,
        mut read: impl FnMut(usize, &mut [T]),
    ) -> Result<()> {
        let (first, count) =
            (sample * self.layout.voxels + voxels.start, self.formula.label_count(self.layout.channels));
        with_element!(self.labels.dtype(), L => convert(&self.labels.as_slice::<L>()?[first..][..voxels.len()], count, &mut run.labels))?;
        run.logits.chunks_mut(RUN).enumerate().for_each(|(channel, row)| read(channel, &mut row[..voxels.len()]));
        with_simd!(_ => run.normalise(self.formula.is_sigmoid));
        Ok(())
    }

    /// t in a channel. A single channel stands for the label 1.
    #[inline(always)]
    fn truth<T: Float>(&self, run: &Run<T>, channel: usize) -> Result<Row<bool>> {
        let mut truth = [false; RUN];
        if let Some(members) = &self.members {
            let members = &members.as_slice::<u8>()?[channel * members.shape()[1]..][..members.shape()[1]];
            truth
                .iter_mut()
                .zip(run.labels)
                .for_each(|(truth, label)| *truth = members[(label as usize).min(members.len() - 1)] != 0);
        } else {
            let own = (channel + usize::from(self.layout.channels == 1)) as u32;
            truth.iter_mut().zip(run.labels).for_each(|(truth, label)| *truth = label == own);
        }
        Ok(truth)
    }

    /// F of the probability that a channel gives to its own truth. For a softmax, that is only right where t is 1.
    #[inline(always)]
    fn surprise<T: Float>(&self, logits: &Row<T>, probabilities: &Row<T>, truth: &Row<bool>) -> Surprise<T> {
        let (mut surprise, mut chances) = (Surprise { values: *logits, slopes: [-T::one(); RUN] }, *probabilities);
        if self.formula.is_sigmoid {
            for i in 0..RUN {
                let logit = if truth[i] { logits[i] } else { -logits[i] };
                surprise.values[i] = math::log_add_exp(-logit, T::zero());
                chances[i] = if truth[i] { chances[i] } else { T::one() - chances[i] };
            }
        } else {
            surprise.values.iter_mut().for_each(|value| *value = -*value);
        }
        if self.formula.gamma > 0.0 {
            let gamma = T::from_f64(self.formula.gamma);
            for ((value, slope), chance) in surprise.values.iter_mut().zip(&mut surprise.slopes).zip(chances) {
                let rest = -math::exp_m1(-*value);
                let focus = math::exp(gamma * math::ln(rest));
                // p·ln p/(1 − p) has limits at both ends, but no values.
                let steepness = if (rest > T::zero()) & (chance > T::zero()) { chance * *value / rest } else { chance };
                (*value, *slope) = (focus * *value, -focus * (T::one() + gamma * steepness));
            }
        }
        surprise
    }
}

fn convert<L: Element>(labels: &[L], count: usize, out: &mut Row<u32>) -> Result<()> {
    let is_valid = |label: &L| (label.as_i64() as u64) < count as u64;
    out.iter_mut().zip(labels).for_each(|(out, label)| *out = label.as_i64() as u32);
    if !labels.iter().fold(true, |all, label| all & is_valid(label))
        && let Some(label) = labels.iter().find(|label| !is_valid(label))
    {
        bail!(Index, "a label must lie in 0..{count}, got {}", label.as_i64());
    }
    Ok(())
}

impl<T: Float> Run<T> {
    #[inline(always)]
    fn normalise(&mut self, is_sigmoid: bool) {
        if is_sigmoid {
            for (probability, &logit) in self.probabilities.iter_mut().zip(self.logits.iter()) {
                *probability = math::sigmoid(logit);
            }
            return;
        }
        let (logits, probabilities) =
            (self.logits.as_chunks_mut::<RUN>().0, self.probabilities.as_chunks_mut::<RUN>().0);
        let (mut tops, mut totals) = ([T::neg_infinity(); RUN], [T::zero(); RUN]);
        for row in &*logits {
            for i in 0..RUN {
                tops[i] = if row[i] > tops[i] { row[i] } else { tops[i] };
            }
        }
        for (logits, probabilities) in logits.iter_mut().zip(&mut *probabilities) {
            for i in 0..RUN {
                logits[i] -= tops[i];
                probabilities[i] = math::exp(logits[i]);
                totals[i] += probabilities[i];
            }
        }
        for i in 0..RUN {
            (tops[i], totals[i]) = (math::ln(totals[i]), totals[i].recip());
        }
        for (logits, probabilities) in logits.iter_mut().zip(probabilities) {
            for i in 0..RUN {
                (logits[i], probabilities[i]) = (logits[i] - tops[i], probabilities[i] * totals[i]);
            }
        }
    }

    #[inline(always)]
    fn channel(&self, channel: usize) -> (&Row<T>, &Row<T>) {
        (&self.logits.as_chunks().0[channel], &self.probabilities.as_chunks().0[channel])
    }
}

/// The sum of the first `count` terms, in one order on every instruction set.
#[inline(always)]
fn sum<T: Float>(count: usize, term: impl Fn(usize) -> T) -> f64 {
    let mut terms = [T::zero(); RUN];
    for (i, place) in terms.iter_mut().enumerate() {
        let term = term(i);
        *place = if i < count { term } else { T::zero() };
    }
    for half in [64, 32, 16, 8, 4] {
        for i in 0..half {
            terms[i] += terms[half + i];
        }
    }
    terms[..4].iter().map(|term| term.as_f64()).sum()
}

pub(super) fn sums<T: Float>(
    formula: &Formula,
    logits: &Tensor,
    labels: &Tensor,
    mut totals: Tensor,
) -> Result<Tensor> {
    let kernel = Kernel::new(formula, logits, labels)?;
    let (layout, logits) = (kernel.layout, kernel.layout.arrange(logits)?);
    let (logits, jobs) = (logits.as_slice::<T>()?, layout.jobs(kernel.job_len()));
    let mut parts = Buffer::<[f64; SUMS]>::zeroed(jobs.len() * layout.channels)?;
    parallel::try_for_each_with(
        jobs.zip(parts.chunks_mut(layout.channels)),
        || kernel.scratch::<T>(),
        |run, ((sample, voxels), parts)| {
            for voxels in pieces(voxels, RUN) {
                kernel.load(run, sample, &voxels, |channel, out| {
                    layout.read(logits, [sample, channel, voxels.start], out)
                })?;
                for (channel, part) in parts.iter_mut().enumerate() {
                    let sums = with_simd!(_ => kernel.sums(run, channel, voxels.len()))?;
                    part.iter_mut().zip(sums).for_each(|(total, sum)| *total += sum);
                }
            }
            Ok(())
        },
    )?;
    let of_samples = totals.as_slice_mut::<f64>()?.chunks_mut(layout.channels * SUMS);
    for (totals, parts) in of_samples.zip(parts.chunks(parts.len() / layout.samples)) {
        for part in parts.chunks(layout.channels) {
            totals.iter_mut().zip(part.as_flattened()).for_each(|(total, sum)| *total += sum);
        }
    }
    Ok(totals)
}

/// The gradient is written over the logits, unless they are shared.
pub(super) fn slopes<T: Float>(
    formula: &Formula,
    logits: Tensor,
    labels: &Tensor,
    cotangent: &Tensor,
) -> Result<Tensor> {
    let (kernel, shape) = (Kernel::new(formula, &logits, labels)?, logits.shape().clone());
    let (layout, cotangent, mut gradient) =
        (kernel.layout, cotangent.as_slice::<T>()?.as_chunks::<SUMS>().0, kernel.layout.arrange(&logits)?);
    drop(logits);
    parallel::try_for_each_with(
        layout.parts(gradient.as_slice_mut()?, kernel.job_len()),
        || kernel.scratch::<T>(),
        |run, mut part| {
            let cotangent = &cotangent[part.sample * layout.channels..][..layout.channels];
            for voxels in pieces(part.voxels.clone(), RUN) {
                kernel.load(run, part.sample, &voxels, |channel, out| part.read(channel, voxels.start, out))?;
                with_simd!(_ => kernel.slopes(run, cotangent))?;
                run.logits
                    .chunks(RUN)
                    .enumerate()
                    .for_each(|(channel, row)| part.write(channel, voxels.start, &row[..voxels.len()]));
            }
            Ok(())
        },
    )?;
    layout.restore(&gradient, &shape)
}

impl Kernel<'_> {
    #[inline(always)]
    fn sums<T: Float>(&self, run: &Run<T>, channel: usize, count: usize) -> Result<[f64; SUMS]> {
        let (&Formula { is_sigmoid, is_squared, is_smoothed, .. }, zero) = (self.formula, T::zero());
        let ((logits, p), truth) = (run.channel(channel), self.truth(run, channel)?);
        let surprise = self.surprise(logits, p, &truth).values;
        let has_others = |i: usize| if is_sigmoid { !truth[i] } else { is_smoothed };
        Ok([
            sum(count, |i| if truth[i] { p[i] } else { zero }),
            sum(count, |i| if is_squared { p[i] * p[i] } else { p[i] }),
            sum(count, |i| if truth[i] { surprise[i] } else { zero }),
            sum(count, |i| if has_others(i) { surprise[i] } else { zero }),
            sum(count, |i| if truth[i] { T::one() } else { zero }),
        ])
    }

    /// Replaces the run's logits by their gradients.
    #[inline(always)]
    fn slopes<T: Float>(&self, run: &mut Run<T>, cotangent: &[[T; SUMS]]) -> Result<()> {
        let (&Formula { is_sigmoid, is_squared, is_smoothed, .. }, zero) = (self.formula, T::zero());
        let mut totals = [zero; RUN];
        for (channel, &[of_overlap, of_size, of_hits, of_others, _]) in cotangent.iter().enumerate() {
            let ((logits, p), truth, mut slopes) = (run.channel(channel), self.truth(run, channel)?, [zero; RUN]);
            let (surprise, of_others) =
                (self.surprise(logits, p, &truth).slopes, if is_sigmoid || is_smoothed { of_others } else { zero });
            for i in 0..RUN {
                let by_p = if is_squared { of_size * (p[i] + p[i]) } else { of_size }
                    + if truth[i] { of_overlap } else { zero };
                let (by_log_p, other) =
                    (p[i] * by_p + if truth[i] { of_hits * surprise[i] } else { zero }, of_others * surprise[i]);
                slopes[i] = if is_sigmoid {
                    by_log_p * (T::one() - p[i]) - if truth[i] { zero } else { other * p[i] }
                } else {
                    by_log_p + other
                };
                totals[i] += slopes[i];
            }
            run.logits.as_chunks_mut().0[channel] = slopes;
        }
        if !is_sigmoid {
            for (slopes, p) in
                run.logits.as_chunks_mut::<RUN>().0.iter_mut().zip(run.probabilities.as_chunks::<RUN>().0)
            {
                for i in 0..RUN {
                    slopes[i] -= p[i] * totals[i];
                }
            }
        }
        Ok(())
    }
}
