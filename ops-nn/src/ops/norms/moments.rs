//! The moments of a whole input, taken tile by tile.
//!
//! With n elements so far and k in the tile, δ the difference of their means and s = k/(n + k), the mean moves by s·δ
//! and the variance becomes (1 − s)·old + s·new + s(1 − s)δ². Nothing cancels in that, whatever the mean.

use std::ops::Range;

use autograd::{Fold, Region, Tape, Var};
use tensor_core::{DType, Device, INFER, Result, Shape, Tensor};

use super::kernels::{measure, normalize};
use super::scope::Scope;

/// The totals are the mean, the variance and the count of each set, as samples × groups.
#[derive(Clone)]
pub(super) struct Moments {
    scope: Scope,
    /// Samples and groups. A batch norm has one sample.
    sets: [usize; 2],
    /// The channels of a group, and the elements of a set.
    size: usize,
    count: usize,
    device: Device,
}

impl Moments {
    pub(super) fn new(scope: Scope, x: &Tensor) -> Self {
        let [samples, groups, size, _] = scope.grouped(x.shape());
        let sets = [if scope == Scope::Batch { 1 } else { samples }, groups];
        Self { scope, sets, size, count: x.len() / (sets[0] * groups).max(1), device: x.device() }
    }

    fn samples_of(&self, region: &Region) -> Range<usize> {
        if self.scope == Scope::Batch { 0..1 } else { region[0].clone() }
    }

    /// From a row for each set, a row for each channel of each of the tile's samples.
    pub(super) fn by_channel<'t>(&self, rows: Var<'t>, region: &Region) -> Result<Var<'t>> {
        let ([all, groups], samples) = (self.sets, self.samples_of(region));
        let rows = rows.reshape([all, groups, 1, 2])?.narrow(0, samples.clone())?;
        rows.expand([samples.len(), groups, self.size, 2])?.reshape([INFER, 2])
    }

    /// The shape in which each row of [`Moments::by_channel`] has a channel of its own.
    pub(super) fn with_own_channels(&self, shape: &Shape) -> Shape {
        let leading = if self.scope == Scope::Batch { [shape[0], shape[1]] } else { [1, shape[0] * shape[1]] };
        leading.iter().chain(&shape[2..]).copied().collect()
    }
}

impl Fold for Moments {
    fn start(&self) -> Result<Vec<Tensor>> {
        (0..3).map(|_| Tensor::zeros_on(self.sets, DType::F64, self.device)).collect()
    }

    fn add(&self, totals: &mut [Tensor], tile: Tensor, region: &Region) -> Result<Option<Tensor>> {
        let samples = self.samples_of(region);
        let added = (tile.len() / (samples.len() * self.sets[1])) as f64;
        let seen = measure(tile, self.scope)?.reshape([samples.len(), self.sets[1], 2])?;
        let [mean, variance, count] = [0, 1, 2].map(|total| totals[total].narrow(0, samples.clone())?.copy());
        let (mean, variance, count) = (mean?, variance?, (count? + added)?);
        let (share, gap) = ((added / &count)?, (seen.select(2, 0)? - &mean)?);
        let (rest, step) = ((1.0 - &share)?, (&share * &gap)?);
        let variance = ((((&rest * &step)? * gap)? + rest * variance)? + share * seen.select(2, 1)?)?;
        let place = totals[0].shape().narrowing(0, samples)?;
        for (total, new) in totals.iter_mut().zip([(mean + step)?, variance, count]) {
            total.slice_assign(&place, new)?;
        }
        Ok(None)
    }

    fn results(&self, totals: &[Tensor]) -> Result<Vec<Tensor>> {
        Ok(vec![Tensor::stack(&totals[..2], -1)?.reshape([INFER, 2])?])
    }

    /// dx = (dmean + 2·dvariance·(x − mean))/count, which is a norm with a variance of 1.
    fn gradient(
        &self,
        totals: &[Tensor],
        dy: &Tensor,
        x: Tensor,
        region: &Region,
        _: Option<&Tensor>,
    ) -> Result<Tensor> {
        let (tape, shape) = (Tape::inference(), x.shape().clone());
        let by_channel = |rows: Tensor| Ok(self.by_channel(tape.input(rows), region)?.value().clone());
        let given: Result<Tensor> = by_channel(Tensor::stack(&[&totals[0], &totals[0].full_like(1.0)?], -1)?);
        let shares = by_channel((dy / self.count as f64)?)?.to_dtype(x.dtype().widened())?;
        let (weight, bias) = ((shares.select(1, 1)? * 2.0)?, shares.select(1, 0)?);
        let x = { x }.reshape(self.with_own_channels(&shape))?;
        normalize(x, Scope::Batch, [Some(&weight), Some(&bias)], Some(given?), 0.0)?.0.reshape(shape)
    }

    fn can_cut(&self, axis: usize) -> bool {
        axis != 1
    }
}
