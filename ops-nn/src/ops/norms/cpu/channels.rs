//! Batch, group and instance norm. Each pass takes sums by cell, works out a line for each cell, and applies it.

use tensor_core::memory::{Buffer, Plain};
use tensor_core::{Float, Result, Tensor};

use super::grid::Grid;
use super::{add_pair, centred_line, into_contiguous, moments_from, pairs, values_or};
use crate::ops::norms::saved::{NormalizeSaved, RawGradients};
use crate::ops::norms::scope::Scope;

/// How an input lies in memory, and which of its cells belong together.
struct Plan {
    grid: Grid,
    scope: Scope,
    channels: usize,
    has_channels_last: bool,
}

impl Plan {
    fn new(x: &Tensor, scope: Scope) -> Self {
        let ([blocks, rows, columns], has_channels_last) = scope.cells(x);
        Self { grid: Grid { blocks, rows, columns }, scope, channels: x.shape()[1], has_channels_last }
    }

    /// The tensor with its elements in the order of the grid. It is copied only if they are not.
    fn arrange(&self, tensor: Tensor) -> Result<Tensor> {
        if self.has_channels_last { tensor.move_axis(1, -1)?.contiguous() } else { tensor.contiguous() }
    }

    fn restore(&self, tensor: Tensor) -> Result<Tensor> {
        if self.has_channels_last { tensor.move_axis(-1, 1) } else { Ok(tensor) }
    }

    /// The number of sets of elements that share their moments, and the elements in each.
    fn sets(&self) -> (usize, usize) {
        let sets = if let Scope::Group(size) = self.scope { self.grid.cells() / size } else { self.channels };
        (sets, self.grid.cells() / sets * self.grid.rows)
    }

    /// The set and the channel of each cell.
    fn owners(&self) -> impl Iterator<Item = (usize, usize)> {
        let channels = (0..self.channels).cycle().take(self.grid.cells());
        channels.enumerate().map(|(cell, channel)| match self.scope {
            Scope::Group(size) => (cell / size, channel),
            _ => (channel, channel),
        })
    }

    fn table<V: Plain>(&self, entry: impl Fn(usize, usize) -> V) -> Result<Buffer<V>> {
        let mut table = Buffer::zeroed(self.grid.cells())?;
        table.iter_mut().zip(self.owners()).for_each(|(place, (set, channel))| *place = entry(set, channel));
        Ok(table)
    }

    fn measure<T: Float>(&self, x: &Tensor) -> Result<Tensor> {
        let ((sets, count), size) = (self.sets(), if let Scope::Group(size) = self.scope { size } else { 1 });
        let starts = Tensor::from_fn([sets], |set| self.grid.start_of(set * size) as i64)?;
        let firsts = x.reshape([x.len()])?.index_select(0, &starts)?.widened()?;
        let firsts = firsts.as_slice::<T>()?;
        let origin = |set: usize| firsts[set].as_f64();
        let origins = self.table(|set, _| origin(set))?;
        let sums = self.grid.sums::<T>(
            x,
            None,
            &origins,
            #[inline(always)]
            |centred, _| [centred, centred * centred],
        )?;
        let mut moments = pairs(sets)?;
        let rows = moments.as_slice_mut::<f64>()?.as_chunks_mut().0;
        self.owners().zip(sums.iter()).for_each(|((set, _), &sums)| add_pair(&mut rows[set], sums));
        rows.iter_mut().enumerate().for_each(|(set, row)| *row = moments_from(*row, origin(set), count));
        Ok(moments)
    }
}

/// The mean and 1/σ of each set.
fn means_and_scales(moments: &Tensor, epsilon: f64) -> Result<Buffer<[f64; 2]>> {
    let mut result = Buffer::zeroed(moments.len() / 2)?;
    for (place, &[mean, variance]) in result.iter_mut().zip(moments.as_slice::<f64>()?.as_chunks().0) {
        *place = [mean, (variance + epsilon).sqrt().recip()];
    }
    Ok(result)
}

pub(in crate::ops::norms) fn measure<T: Float>(x: Tensor, scope: Scope) -> Result<Tensor> {
    let plan = Plan::new(&x, scope);
    plan.measure::<T>(&plan.arrange(x)?)
}

/// Gives y, in the order of x's elements, and the moments.
pub(in crate::ops::norms) fn forward<T: Float>(
    x: Tensor,
    scope: Scope,
    [weight, bias]: [Option<&Tensor>; 2],
    given: Option<Tensor>,
    epsilon: f64,
) -> Result<(Tensor, Tensor)> {
    let plan = Plan::new(&x, scope);
    let x = plan.arrange(x)?;
    let moments = given.map_or_else(|| plan.measure::<T>(&x), into_contiguous)?;
    let sets = means_and_scales(&moments, epsilon)?;
    let (weight, bias) = (values_or::<T>(weight, plan.channels, 1.0)?, values_or::<T>(bias, plan.channels, 0.0)?);
    let (weight, bias) = (weight.as_slice::<T>()?, bias.as_slice::<T>()?);
    let lines = plan.table(|set, channel| {
        let [mean, scale] = sets[set];
        let [centre, scale, constant] = centred_line(mean, scale * weight[channel].as_f64(), bias[channel].as_f64());
        [centre, scale, constant, T::zero()]
    })?;
    let y = plan.grid.transform(
        x,
        None,
        &lines,
        #[inline(always)]
        |x, _, [centre, scale, constant, _]| (x - centre) * scale + constant,
    )?;
    Ok((plan.restore(y)?, moments))
}

/// dx is written over dy unless that is shared.
pub(in crate::ops::norms) fn backward<T: Float>(
    saved: NormalizeSaved,
    dy: Tensor,
    [needs_x, needs_params]: [bool; 2],
) -> Result<RawGradients> {
    let plan = Plan::new(saved.x.as_ref().unwrap_or(&dy), saved.scope);
    let (x, dy) = (saved.x.map(|x| plan.arrange(x)).transpose()?, plan.arrange(dy)?);
    let x = x.as_ref();
    let (sets, weight) = (means_and_scales(&saved.moments, saved.epsilon)?, saved.weight.as_ref());
    let weight = values_or::<T>(weight, plan.channels, 1.0)?;
    let weight = weight.as_slice::<T>()?;

    // Σ dy·x̂ and Σ dy for each channel, and Σ g·x̂ and Σ g for each set.
    let (mut of_params, mut of_sets) = (pairs(plan.channels)?, Buffer::<[f64; 2]>::zeroed(sets.len())?);
    if needs_params || !saved.are_moments_given {
        let means = plan.table(|set, _| sets[set][0])?;
        // Without x, only the second sum is wanted.
        let sums = plan.grid.sums::<T>(
            x.unwrap_or(&dy),
            Some(&dy),
            &means,
            #[inline(always)]
            |centred, dy| [dy * centred, dy],
        )?;
        let of_params = of_params.as_slice_mut::<f64>()?.as_chunks_mut().0;
        for ((set, channel), &[along_centred, total]) in plan.owners().zip(sums.iter()) {
            let sums = [along_centred * sets[set][1], total];
            add_pair(&mut of_params[channel], sums);
            add_pair(&mut of_sets[set], sums.map(|sum| sum * weight[channel].as_f64()));
        }
    }
    if !needs_x {
        return Ok((None, of_params));
    }
    let (count, x) = (plan.sets().1 as f64, x.filter(|_| !saved.are_moments_given));
    let lines = plan.table(|set, channel| {
        let ([mean, scale], [along_normal, total]) = (sets[set], of_sets[set]);
        let [centre, slope, constant] = match x {
            Some(_) => centred_line(mean, -scale * scale * along_normal / count, -scale * total / count),
            None => [T::zero(); 3],
        };
        [centre, slope, constant, T::from_f64(scale * weight[channel].as_f64())]
    })?;
    let dx = plan.grid.transform(
        dy,
        x,
        &lines,
        #[inline(always)]
        |dy, x, [centre, slope, constant, gain]| dy * gain + ((x - centre) * slope + constant),
    )?;
    Ok((Some(plan.restore(dx)?), of_params))
}
