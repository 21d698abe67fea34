//! Max pooling on the CPU.

use std::hint::select_unpredictable;
use std::ops::Range;

use tensor_core::cpu::parallel;
use tensor_core::memory::Buffer;
use tensor_core::{Float, Number, Result, Tensor, with_simd};

use super::plan::{Plan, Route};
use crate::ops::spatial::window::AXES;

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
        const NONE: u32 = u32::MAX;
        let Self { windows: [depth, height, width], input, output, .. } = self;
        let (columns, inner, mut winners) = (self.columns(), input.inner, winners.chunks_mut(output.job_len()));
        let jobs = y.chunks_mut(output.job_len()).map(|y| (y, winners.next().unwrap_or_default())).enumerate();
        parallel::try_for_each_with(
            jobs,
            || Buffer::<u32>::dirty(output.row_len()),
            |leaders, (job, (y, winners))| {
                let (mut winners, leaders) = (winners.chunks_mut(output.row_len()), &mut leaders[..]);
                with_simd!(_ => for (y, [volume, plane, row]) in y.chunks_mut(output.row_len()).zip(output.of_job(job)) {
                    leaders.fill(NONE);
                    for (d, h) in depth.taps_inside(plane).flat_map(|d| height.taps_inside(row).map(move |h| (d, h))) {
                        let x = &x[input.row([volume, depth.source(plane, d) as usize, height.source(row, h) as usize])];
                        for (w, outputs, first) in &columns {
                            let (tap, outputs) = (self.tap_number([d, h, *w]), outputs.start * inner..outputs.end * inner);
                            let (y, leaders, x) = (&mut y[outputs.clone()], &mut leaders[outputs], &x[first * inner..]);
                            for_pairs(y.len(), inner, width.stride, #[inline(always)] |outputs, inputs| {
                                for ((y, leader), &x) in y[outputs.clone()].iter_mut().zip(&mut leaders[outputs]).zip(&x[inputs]) {
                                    let wins = (x > *y) | x.is_nan() | (*leader == NONE);
                                    (*y, *leader) = select_unpredictable(wins, (x, tap), (*y, *leader));
                                }
                            });
                        }
                    }
                    for (winner, &leader) in winners.next().unwrap_or_default().iter_mut().zip(&*leaders) {
                        *winner = W::from_i64(leader.into());
                    }
                });
                Ok(())
            },
        )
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
