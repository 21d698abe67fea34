//! Max pooling. It saves only which tap won each window: one byte, unless a window has more than 256.

mod cuda;

use std::hint::select_unpredictable;
use std::ops::Range;

use autograd::{AnyOrderOp, Backward, Forward, Layer, Module, One, Saved, Var, apply};
use tensor_core::cpu::parallel;
use tensor_core::memory::Buffer;
use tensor_core::{Context, DType, Float, Number, Result, Shape, Tensor, ensure, with_float, with_simd};

use super::Pooling;
use crate::ops::spatial::images::batch_shape;
use crate::ops::spatial::rows::{Rows, is_channels_last};
use crate::ops::spatial::window::{AXES, Sides, Window};

/// The maximum of each window, on one to three spatial axes: PyTorch's `MaxPool1d` to `MaxPool3d`.
///
/// Padding never wins and a NaN always does. Of equal values, the first in row-major order gets the gradient.
///
/// ```
/// use autograd::{Layer, Tape, Tensor};
/// use ops_nn::MaxPool;
///
/// let tape = Tape::new();
/// let x = tape.input(Tensor::from_vec(vec![3.0f32, 1.0, 4.0, 1.0, 5.0], [1, 1, 5])?);
/// assert_eq!(MaxPool::new(3).stride(2).padding(1).forward(x)?.to_vec::<f32>()?, [3.0, 4.0, 5.0]);
/// # Ok::<(), autograd::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Module)]
#[must_use]
pub struct MaxPool(#[module(skip)] Pooling);

impl MaxPool {
    /// Windows of this size that lie side by side.
    pub fn new(kernel: impl Into<Sides>) -> Self {
        Self(Pooling::new(kernel.into()))
    }

    /// Sets the distance between neighbouring windows.
    pub fn stride(self, stride: impl Into<Sides>) -> Self {
        Self(Pooling { stride: stride.into(), ..self.0 })
    }

    /// Sets how far windows reach past each end of the input: half the kernel at most.
    pub fn padding(self, padding: impl Into<Sides>) -> Self {
        Self(Pooling { padding: padding.into(), ..self.0 })
    }

    /// Sets the distance between a window's taps.
    pub fn dilation(self, dilation: impl Into<Sides>) -> Self {
        Self(Pooling { dilation: dilation.into(), ..self.0 })
    }

    /// Sets whether a last window may hang over the far end.
    pub fn ceil_mode(self, rounds_up: bool) -> Self {
        Self(Pooling { rounds_up, ..self.0 })
    }
}

impl Layer for MaxPool {
    fn forward<'t>(&self, x: Var<'t>) -> Result<Var<'t>> {
        let windows = self.0.windows(x.shape()).context("max_pool")?;
        let plan = Plan::new(x.value(), windows).context("max_pool")?;
        apply(Route { plan, winners: None, spreads: false }, x)
    }
}

/// Picks each window's winner, or spreads values back to the winners. Once those are known, the two are adjoint.
#[derive(Clone, Saved)]
struct Route {
    #[saved(skip)]
    plan: Plan,
    /// The number of each output's tap in row-major order. They are yet to be found if this is `None`.
    winners: Option<Tensor>,
    spreads: bool,
}

impl AnyOrderOp for Route {
    const NAME: &str = "max_pool";
    type In = One;
    type Out = One;
    type Saved = Self;

    fn forward(mut self, x: Tensor, cx: &mut Forward) -> Result<(Tensor, Self)> {
        let y = with_float!(x.dtype(), T => match self.plan.winner_dtype {
            _ if x.is_cuda() => cuda::run(&mut self, &x, cx.needs(0)),
            DType::U8 => self.run::<T, u8>(&x, cx.needs(0)),
            _ => self.run::<T, u32>(&x, cx.needs(0)),
        })?;
        Ok((y, self))
    }

    fn backward<'t>(route: Self, dy: Var<'t>, _: &mut Backward<'t>) -> Result<Var<'t>> {
        apply(Self { spreads: !route.spreads, ..route }, dy)
    }
}

impl Route {
    fn run<T: Float, W: Number>(&mut self, x: &Tensor, keeps_winners: bool) -> Result<Tensor> {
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

#[derive(Clone, Debug)]
struct Plan {
    windows: [Window; AXES],
    input: Rows,
    output: Rows,
    winner_dtype: DType,
}

impl Plan {
    fn new(x: &Tensor, windows: [Window; AXES]) -> Result<Self> {
        let kernel = Shape::from(windows.map(|window| window.kernel));
        let taps = kernel.element_count()?;
        ensure!(taps <= u32::MAX as usize, Limit, "a window must have fewer than 2³² cells, got {kernel}");
        let shape = batch_shape([x.shape()[0], x.shape()[1]], windows.map(|window| window.output), x.rank() - 2)?;
        let [input, output] = [x.shape(), &shape].map(|shape| Rows::new(shape, is_channels_last(x)));
        Ok(Self { windows, input, output, winner_dtype: if taps <= 256 { DType::U8 } else { DType::U32 } })
    }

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
