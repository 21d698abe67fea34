//! Max pooling on the CPU.

use std::hint::select_unpredictable;
use std::ops::Range;

use tensor_core::cpu::parallel;
use tensor_core::memory::Buffer;
use tensor_core::{Float, Number, Result, Tensor, with_simd};

use super::plan::{Plan, Route};
use crate::ops::spatial::window::{AXES, Window};

/// The leader of a window that has met no cell yet.
const NONE: u32 = u32::MAX;
/// Up to this stride, a vector holds enough wanted windows.
const LONGEST_SKIP: usize = 4;
/// The windows that are compared at once.
const LANES: usize = 16;

impl Route {
    pub(super) fn run<T: Float, W: Number>(&mut self, x: &Tensor, keeps_winners: bool) -> Result<Tensor> {
        let Plan { input, output, .. } = &self.plan;
        let (from, to) = if self.spreads { (output, input) } else { (input, output) };
        let (x, mut y) = (from.arrange(x)?, Buffer::<T>::dirty(to.len())?);
        match &self.winners {
            _ if y.is_empty() => {}
            Some(winners) if self.spreads => self.plan.spread::<T, W>(x.as_slice()?, winners.as_slice()?, &mut y),
            Some(winners) => self.plan.pick::<T, W>(x.as_slice()?, winners.as_slice()?, &mut y),
            None => {
                let mut winners = Buffer::<W>::dirty(if keeps_winners { to.len() } else { 0 })?;
                self.plan.search(x.as_slice()?, &mut y, &mut winners)?;
                let count = winners.len();
                self.winners = Some(Tensor::from_buffer(winners, [count])?);
            }
        }
        to.assemble(y)
    }
}

impl Plan {
    /// For each tap along a row that meets the input: the tap, its outputs, and the pixel that the first one reads.
    fn columns(&self) -> Vec<(usize, Range<usize>, usize)> {
        let window = self.windows[2];
        let reach =
            (0..window.kernel).map(|tap| (tap, window.outputs_inside(tap))).filter(|(_, outputs)| !outputs.is_empty());
        reach.map(|(tap, outputs)| (tap, outputs.clone(), window.source(outputs.start, tap) as usize)).collect()
    }

    fn tap_number(&self, [plane, row, column]: [usize; AXES]) -> u32 {
        ((plane * self.windows[1].kernel + row) * self.windows[2].kernel + column) as u32
    }

    /// Fills `y` with the maxima, and `winners` with their taps unless it is empty.
    fn search<T: Float, W: Number>(&self, x: &[T], y: &mut [T], winners: &mut [W]) -> Result<()> {
        let Self { windows: [depth, height, width], input, output, .. } = self;
        let (columns, inner, mut winners) = (self.columns(), input.inner, winners.chunks_mut(output.job_len()));
        let jobs = y.chunks_mut(output.job_len()).map(|y| (y, winners.next().unwrap_or_default())).enumerate();
        // With the channels first, trying every window of a row takes whole vectors. The wanted ones are picked afterwards.
        let spacing = if inner == 1 && width.stride <= LONGEST_SKIP { width.stride } else { 1 };
        let make_scratch =
            || Ok((Buffer::<T>::dirty(output.row_len() * spacing)?, Buffer::<u32>::dirty(output.row_len() * spacing)?));
        parallel::try_for_each_with(jobs, make_scratch, |(maxima, leaders), (job, (y, winners))| {
            let (mut winners, maxima, leaders) =
                (winners.chunks_mut(output.row_len()), &mut maxima[..], &mut leaders[..]);
            with_simd!(_ => for (y, [volume, plane, row]) in y.chunks_mut(output.row_len()).zip(output.of_job(job)) {
                leaders.fill(NONE);
                let best = if spacing == 1 { &mut *y } else { &mut *maxima };
                for (d, h) in depth.taps_inside(plane).flat_map(|d| height.taps_inside(row).map(move |h| (d, h))) {
                    let x = &x[input.row([volume, depth.source(plane, d) as usize, height.source(row, h) as usize])];
                    for (w, outputs, first) in &columns {
                        let (tap, places) = (self.tap_number([d, h, *w]), outputs.start * spacing * inner..((outputs.end - 1) * spacing + 1) * inner);
                        let (best, leaders, x) = (&mut best[places.clone()], &mut leaders[places], &x[first * inner..]);
                        for_pairs(best.len(), inner, width.stride / spacing, #[inline(always)] |outputs, inputs| {
                            compete(&mut best[outputs.clone()], &mut leaders[outputs], &x[inputs], tap);
                        });
                    }
                }
                let winners = winners.next().unwrap_or_default();
                if spacing == 1 {
                    winners.iter_mut().zip(&*leaders).for_each(|(winner, &leader)| *winner = W::from_i64(leader.into()));
                } else {
                    y.iter_mut().zip(maxima.chunks_exact(spacing)).for_each(|(y, maxima)| *y = maxima[0]);
                    winners.iter_mut().zip(leaders.chunks_exact(spacing)).for_each(|(winner, leaders)| *winner = W::from_i64(leaders[0].into()));
                }
            });
            Ok(())
        })
    }

    /// Fills each cell of `x` with the sum of `y` over the windows that it won.
    fn spread<T: Float, W: Number>(&self, y: &[T], winners: &[W], x: &mut [T]) {
        let Self { windows: [depth, height, width], input, output, .. } = self;
        let (columns, inner) = (self.columns(), input.inner);
        parallel::for_each(x.chunks_mut(input.job_len()).enumerate(), |(job, x)| {
            x.fill(T::zero());
            with_simd!(_ => for (x, [volume, plane, row]) in x.chunks_mut(input.row_len()).zip(input.of_job(job)) {
                for ((plane, d), (row, h)) in depth.readers(plane).flat_map(|d| height.readers(row).map(move |h| (d, h))) {
                    let (y, winners) = (&y[output.row([volume, plane, row])], &winners[output.row([volume, plane, row])]);
                    if inner == 1 && width.stride > 1 {
                        spread_row(width, self.tap_number([d, h, 0]), y, winners, x);
                        continue;
                    }
                    for (w, outputs, first) in &columns {
                        let (tap, outputs) = (W::from_i64(self.tap_number([d, h, *w]).into()), outputs.start * inner..outputs.end * inner);
                        let (y, winners, x) = (&y[outputs.clone()], &winners[outputs], &mut x[first * inner..]);
                        for_pairs(y.len(), inner, width.stride, #[inline(always)] |outputs, inputs| {
                            for ((&y, &winner), x) in y[outputs.clone()].iter().zip(&winners[outputs]).zip(&mut x[inputs]) {
                                *x += select_unpredictable(winner == tap, y, T::zero());
                            }
                        });
                    }
                }
            });
        });
    }

    /// Fills `y` with the cells of `x` that won. Only second derivatives come here.
    fn pick<T: Float, W: Number>(&self, x: &[T], winners: &[W], y: &mut [T]) {
        let Self { windows: [depth, height, width], input, output, .. } = self;
        let rows = y.chunks_mut(output.row_len()).zip(winners.chunks(output.row_len()));
        for ((y, winners), [volume, plane, row]) in rows.zip(output.of_job(0)) {
            for (index, (y, winner)) in y.iter_mut().zip(winners).enumerate() {
                let tap = winner.as_i64() as usize;
                let (d, h, w) =
                    (tap / width.kernel / height.kernel, tap / width.kernel % height.kernel, tap % width.kernel);
                let x = &x[input.row([volume, depth.source(plane, d) as usize, height.source(row, h) as usize])];
                *y = x[width.source(index / input.inner, w) as usize * input.inner + index % input.inner];
            }
        }
    }
}

/// Lets the cells `x` at one tap compete in their windows. Doing so twice changes nothing, so the last lanes overlap the others.
#[inline(always)]
fn compete<T: Float>(best: &mut [T], leaders: &mut [u32], x: &[T], tap: u32) {
    let choose = |best: T, leader: u32, x: T| {
        select_unpredictable((x > best) | x.is_nan() | (leader == NONE), (x, tap), (best, leader))
    };
    let Some(last) = x.len().checked_sub(LANES) else {
        return best
            .iter_mut()
            .zip(leaders)
            .zip(x)
            .for_each(|((best, leader), &x)| (*best, *leader) = choose(*best, *leader, x));
    };
    for start in (0..x.len()).step_by(LANES).map(|start| start.min(last)) {
        let (best, leaders, x) = (&mut best[start..][..LANES], &mut leaders[start..][..LANES], &x[start..][..LANES]);
        for lane in 0..LANES {
            (best[lane], leaders[lane]) = choose(best[lane], leaders[lane], x[lane]);
        }
    }
}

/// Adds each of `y` whose winner lies in the row `x`, where `first_tap` is. No vector helps here, so each is looked at only once.
#[inline(always)]
fn spread_row<T: Float, W: Number>(width: &Window, first_tap: u32, y: &[T], winners: &[W], x: &mut [T]) {
    for (output, (&y, winner)) in y.iter().zip(winners).enumerate() {
        let tap = (winner.as_i64() as u32).wrapping_sub(first_tap) as usize;
        let is_here = tap < width.kernel;
        let cell = width.source(output, select_unpredictable(is_here, tap, 0)) as usize;
        x[cell.min(x.len() - 1)] += select_unpredictable(is_here, y, T::zero());
    }
}

/// Pairs the pixels in `len` outputs with those of the input, which are `stride` pixels apart.
#[inline(always)]
fn for_pairs(len: usize, inner: usize, stride: usize, mut pair: impl FnMut(Range<usize>, Range<usize>)) {
    if stride == 1 {
        pair(0..len, 0..len);
    } else if inner == 1 {
        // A loop of its own, so that the compiler sees that the ranges have one element.
        for pixel in 0..len {
            pair(pixel..pixel + 1, pixel * stride..pixel * stride + 1);
        }
    } else {
        for start in (0..len).step_by(inner) {
            pair(start..start + inner, start * stride..start * stride + inner);
        }
    }
}
