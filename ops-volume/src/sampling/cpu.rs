//! Sampling on the CPU.

use std::ops::Range;

use tensor_core::cpu::parallel;
use tensor_core::memory::Buffer;
use tensor_core::{Float, Result, Tensor};

use super::op::{Field, Plan};
use super::options::Interpolation;
use super::taps::{RUN, Taps, blend, blend_with_slopes, spread};
use crate::layout::{Layout, pieces};

/// The voxels of a job.
const JOB: usize = 64 * RUN;

/// Evaluates an expression with the numbers of taps as constants.
macro_rules! with_taps {
    ($plan:expr, $depth:ident, $side:ident => $body:expr) => {
        with_taps!(@ $plan, $depth, $side, $body, Nearest, _ => 1 1; Linear, 0 => 2 2; Linear, _ => 1 2; Cubic, _ => 1 4)
    };
    (@ $plan:expr, $depth:ident, $side:ident, $body:expr, $($kind:ident, $first:pat => $d:literal $s:literal);+) => {
        match ($plan.sampler.interpolation, $plan.first_axis()) {
            $((Interpolation::$kind, $first) => {
                const $depth: usize = $d;
                const $side: usize = $s;
                $body
            })+
        }
    };
}

/// The places that a field gives.
struct Places<'a, T> {
    plan: &'a Plan,
    layout: Layout,
    values: &'a [T],
}

impl<T: Float> Places<'_, T> {
    fn component(&self, axis: usize) -> usize {
        if self.plan.field == Field::Grid { 2 - axis } else { axis - self.plan.first_axis() }
    }

    /// The voxels from a grid's −1 to its 1.
    fn span(&self, axis: usize) -> T {
        T::from_f64((self.plan.sides()[0][axis] - usize::from(self.plan.sampler.aligns_corners)) as f64)
    }

    /// Finds the taps of a run of a sample's voxels along one axis, in an input whose voxels lie `step` apart.
    fn set_axis(&self, taps: &mut Taps<T>, axis: usize, sample: usize, run: &Range<usize>, step: usize) {
        let ([input, output], mut places) = (self.plan.sides(), [T::zero(); RUN]);
        self.layout.read(self.values, [sample, self.component(axis), run.start], &mut places[..run.len()]);
        if self.plan.field == Field::Grid {
            let (span, margin) = (self.span(axis), if self.plan.sampler.aligns_corners { T::zero() } else { T::one() });
            places.iter_mut().for_each(|place| *place = ((*place + T::one()) * span - margin) * T::from_f64(0.5));
        } else {
            let (mut rest, mut row, mut column) =
                (&mut places[..run.len()], run.start / output[2], run.start % output[2]);
            while let Some(places) =
                rest.split_off_mut(..rest.len().min(output[2] - column)).filter(|places| !places.is_empty())
            {
                let (first, slope) = ([row / output[1], row % output[1], column][axis] as i32, i32::from(axis == 2));
                places
                    .iter_mut()
                    .zip(0..RUN as i32)
                    .for_each(|(place, i)| *place += T::from_f64((first + slope * i).into()));
                (row, column) = (row + 1, 0);
            }
        }
        taps.set(
            self.plan.sampler,
            [input[axis], step * input[axis + 1..].iter().product::<usize>()],
            &places,
            run.len(),
        );
    }

    fn set(&self, taps: &mut [Taps<T>; 3], sample: usize, run: &Range<usize>, step: usize) {
        (self.plan.first_axis()..3).for_each(|axis| self.set_axis(&mut taps[axis], axis, sample, run, step));
    }
}

pub(super) fn forward<T: Float>(plan: &Plan, x: &Tensor, field: &Tensor) -> Result<Tensor> {
    let (of_x, of_field) = (Layout::of(x), Layout::of(field));
    let (x, field, of_y) = (of_x.arrange(x)?, of_field.arrange(field)?, Layout { voxels: of_field.voxels, ..of_x });
    let (x, places) = (x.as_slice::<T>()?, Places { plan, layout: of_field, values: field.as_slice()? });
    let mut y = Buffer::dirty(of_y.len())?;
    parallel::for_each(of_y.parts(&mut y, JOB), |mut part| {
        let (mut taps, mut values) = (Taps::of_three_axes(), [T::zero(); RUN]);
        for run in pieces(part.voxels.clone(), RUN) {
            places.set(&mut taps, part.sample, &run, of_x.step());
            for channel in 0..of_x.channels {
                let (data, values) = (of_x.channel(x, part.sample, channel), &mut values[..run.len()]);
                with_taps!(plan, DEPTH, SIDE => for (i, value) in values.iter_mut().enumerate() {
                    *value = blend::<T, DEPTH, SIDE>(&taps, i, data);
                });
                part.write(channel, run.start, values);
            }
        }
    });
    of_y.restore(&Tensor::from_buffer(y, [of_y.len()])?, &plan.output)
}

/// The gradient of the input if it is needed, and that of the field if there is an `x`.
pub(super) fn backward<T: Float>(
    plan: &Plan,
    x: Option<Tensor>,
    field: &Tensor,
    dy: &Tensor,
    needs_x: bool,
) -> Result<[Option<Tensor>; 2]> {
    let (of_field, of_dy, shape) = (Layout::of(field), Layout::of(dy), field.shape());
    let (field, dy) = (of_field.arrange(field)?, of_dy.arrange(dy)?);
    let (places, dy) = (Places { plan, layout: of_field, values: field.as_slice::<T>()? }, (of_dy, dy.as_slice()?));
    let by_field = x.map(|x| of_field.restore(&field_gradient(&places, &x, dy)?, shape)).transpose()?;
    Ok([needs_x.then(|| input_gradient(&places, dy)).transpose()?, by_field])
}

fn field_gradient<T: Float>(places: &Places<T>, x: &Tensor, (of_dy, dy): (Layout, &[T])) -> Result<Tensor> {
    let (plan, of_x) = (places.plan, Layout::of(x));
    let (x, mut gradient) = (of_x.arrange(x)?, Buffer::dirty(places.layout.len())?);
    let x = x.as_slice::<T>()?;
    parallel::for_each(places.layout.parts(&mut gradient, JOB), |mut part| {
        let (mut taps, mut cotangents) = (Taps::of_three_axes(), [T::zero(); RUN]);
        for run in pieces(part.voxels.clone(), RUN) {
            let (mut sums, cotangents) = ([[T::zero(); RUN]; 3], &mut cotangents[..run.len()]);
            places.set(&mut taps, part.sample, &run, of_x.step());
            for channel in 0..of_x.channels {
                let data = of_x.channel(x, part.sample, channel);
                of_dy.read(dy, [part.sample, channel, run.start], cotangents);
                with_taps!(plan, DEPTH, SIDE => for (i, &cotangent) in cotangents.iter().enumerate() {
                    let slopes = blend_with_slopes::<T, DEPTH, SIDE>(&taps, i, data).1;
                    sums.iter_mut().zip(slopes).for_each(|(sums, slope)| sums[i] += cotangent * slope);
                });
            }
            for (axis, sums) in sums.iter_mut().enumerate().skip(plan.first_axis()) {
                if plan.field == Field::Grid {
                    let scale = places.span(axis) * T::from_f64(0.5);
                    sums.iter_mut().for_each(|sum| *sum *= scale);
                }
                part.write(places.component(axis), run.start, &sums[..run.len()]);
            }
        }
    });
    Tensor::from_buffer(gradient, [places.layout.len()])
}

/// Each job owns a slab of the gradient, and goes through the runs that reach it. So every voxel adds up its shares in the order of
/// the output, however the slabs are cut.
fn input_gradient<T: Float>(places: &Places<T>, (of_dy, dy): (Layout, &[T])) -> Result<Tensor> {
    let (plan, axis, runs) = (places.plan, places.plan.first_axis(), of_dy.voxels.div_ceil(RUN));
    let (sides, mut reaches) = (plan.sides()[0], Buffer::<[usize; 2]>::zeroed(of_dy.samples * runs)?);
    let (layout, plane) =
        (Layout { voxels: sides.iter().product(), ..of_dy }, sides[axis + 1..].iter().product::<usize>());
    let mut rest = &mut reaches[..];
    let jobs = of_dy
        .jobs(JOB)
        .map(|(sample, voxels)| (sample, rest.split_off_mut(..voxels.len().div_ceil(RUN)).unwrap_or_default(), voxels));
    parallel::for_each(jobs, |(sample, reaches, voxels)| {
        let [mut taps, ..] = Taps::of_three_axes();
        for (reach, run) in reaches.iter_mut().zip(pieces(voxels, RUN)) {
            places.set_axis(&mut taps, axis, sample, &run, 1);
            *reach = taps.extremes(plan.sampler.interpolation.taps(), run.len());
        }
    });

    let (mut gradient, slabs) = (Buffer::zeroed(layout.len())?, (2 * parallel::threads()).div_ceil(layout.samples));
    parallel::for_each(layout.parts(&mut gradient, sides[axis].div_ceil(slabs) * plane), |mut part| {
        let (mut taps, mut cotangents, slab, sample) =
            (Taps::of_three_axes(), [T::zero(); RUN], part.voxels.clone(), part.sample);
        let reached = pieces(0..of_dy.voxels, RUN).zip(&reaches[sample * runs..]);
        for (run, _) in reached.filter(|&(_, &[least, greatest])| least < slab.end && greatest >= slab.start) {
            places.set(&mut taps, sample, &run, layout.step());
            for channel in 0..layout.channels {
                let ((data, step), cotangents) = (part.channel(channel), &mut cotangents[..run.len()]);
                of_dy.read(dy, [sample, channel, run.start], cotangents);
                with_taps!(plan, DEPTH, SIDE => for (i, &cotangent) in cotangents.iter().enumerate() {
                    spread::<T, DEPTH, SIDE>(&taps, i, cotangent, data, slab.start * step);
                });
            }
        }
    });
    layout.restore(&Tensor::from_buffer(gradient, [layout.len()])?, &plan.input)
}
