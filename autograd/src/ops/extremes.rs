//! The largest and the smallest elements along axes: with ties sharing the gradient, or with the first taking it.

use tensor_core::{Axes, Axis, Context, DType, Device, Keep, Reduction, Result, Tensor, located};

use super::winners::{Winners, award, winners};
use super::within_tiles::{FEWEST_TO_FOLD, reducing_within_tiles};
use crate::{AnyOrderOp, Backward, Fixed, Fold, Forward, One, Region, Saved, Tiling, Var, apply};

#[located]
impl Var<'_> {
    /// The largest elements along `axis` and their indices. The first of ties takes the whole gradient.
    pub fn max_with_indices(self, axis: impl Axis) -> Result<(Self, Tensor)> {
        let axis = axis.resolve(self.rank()).context("max_with_indices")?;
        apply(First::<true>(axis), [self]).map(|[values, indices]| (values, indices.value().clone()))
    }

    /// The smallest elements along `axis` and their indices. The first of ties takes the whole gradient.
    pub fn min_with_indices(self, axis: impl Axis) -> Result<(Self, Tensor)> {
        let axis = axis.resolve(self.rank()).context("min_with_indices")?;
        apply(First::<false>(axis), [self]).map(|[values, indices]| (values, indices.value().clone()))
    }
}

pub(super) struct Extreme<const LARGEST: bool>(pub Reduction);

#[derive(Clone, Saved)]
pub(super) struct ExtremeSaved {
    axes: Reduction,
    winners: Winners,
}

impl<const LARGEST: bool> Extreme<LARGEST> {
    fn of(x: &Tensor, axes: impl Axes) -> Result<Tensor> {
        if LARGEST { x.max_over(axes) } else { x.min_over(axes) }
    }
}

impl<const LARGEST: bool> AnyOrderOp for Extreme<LARGEST> {
    const NAME: &'static str = if LARGEST { "max" } else { "min" };
    const TAKES_HALVES: bool = true;
    type In = One;
    type Out = One;
    type Saved = Option<ExtremeSaved>;

    fn forward(self, x: Tensor, cx: &mut Forward) -> Result<(Tensor, Option<ExtremeSaved>)> {
        let (y, axes) = (Self::of(&x, &self.0)?, self.0);
        let winners = cx.needs(0).then(|| Winners::of(x, y.reshape(axes.kept_shape())?)).transpose()?;
        Ok((y, winners.map(|winners| ExtremeSaved { axes, winners })))
    }

    fn backward<'t>(saved: Option<ExtremeSaved>, dy: Var<'t>, cx: &mut Backward<'t>) -> Result<Var<'t>> {
        let ExtremeSaved { axes, winners } = cx.saved(saved)?;
        winners.share_out(dy.reshape(axes.kept_shape())?, &axes)
    }

    fn tiling(&self, inputs: &[Tensor]) -> Result<Option<Tiling>> {
        Ok(Some(if self.0.count() < FEWEST_TO_FOLD {
            reducing_within_tiles(
                &self.0,
                inputs[0].dtype(),
                |x, axes| if LARGEST { x.max_over(axes) } else { x.min_over(axes) },
            )
        } else {
            Tiling::fold(BestOfTiles(Contest::<LARGEST>::new(self.0.clone(), &inputs[0])))
        }))
    }
}

/// The best along an axis, and the index of its first occurrence.
struct First<const LARGEST: bool>(usize);

impl<const LARGEST: bool> First<LARGEST> {
    /// Both keep the axis.
    fn of(x: &Tensor, axis: usize) -> Result<[Tensor; 2]> {
        let indices = if LARGEST { x.argmax(axis) } else { x.argmin(axis) }?.unsqueeze(axis)?;
        Ok([x.gather(axis, &indices)?, indices])
    }
}

impl<const LARGEST: bool> AnyOrderOp for First<LARGEST> {
    const NAME: &'static str = if LARGEST { "max_with_indices" } else { "min_with_indices" };
    const TAKES_HALVES: bool = true;
    type In = Fixed<1>;
    type Out = Fixed<2>;
    type Saved = (usize, Tensor);

    fn forward(self, [x]: [Tensor; 1], _: &mut Forward) -> Result<([Tensor; 2], Self::Saved)> {
        let [values, indices] = Self::of(&x, self.0)?;
        Ok(([values.squeeze(self.0)?, indices.squeeze(self.0)?], (self.0, indices)))
    }

    fn backward<'t>(
        (axis, indices): Self::Saved,
        [dy, _]: [Option<Var<'t>>; 2],
        cx: &mut Backward<'t>,
    ) -> Result<[Option<Var<'t>>; 1]> {
        let dy = cx.saved(dy)?.unsqueeze(axis)?;
        cx.accumulate(0, |total| total.scatter_add(axis, &indices, dy))?;
        Ok([None])
    }

    fn tiling(&self, inputs: &[Tensor]) -> Result<Option<Tiling>> {
        let contest = Contest::<LARGEST>::new(self.0.reduction(inputs[0].shape())?, &inputs[0]);
        Ok(Some(Tiling::fold(FirstOfTiles(contest, self.0))))
    }
}

/// What the two folds share. Their first total is the best so far.
struct Contest<const LARGEST: bool> {
    axes: Reduction,
    dtype: DType,
    device: Device,
}

impl<const LARGEST: bool> Contest<LARGEST> {
    fn new(axes: Reduction, x: &Tensor) -> Self {
        Self { axes, dtype: x.dtype(), device: x.device() }
    }

    fn start(&self, second: DType) -> Result<Vec<Tensor>> {
        let (shape, worst) = (self.axes.kept_shape(), if LARGEST { f64::NEG_INFINITY } else { f64::INFINITY });
        Ok(vec![
            Tensor::full_on(&shape, worst, self.dtype, self.device)?,
            Tensor::zeros_on(shape, second, self.device)?,
        ])
    }

    /// Takes a tile's best into the totals. It gives the winners among the earlier best, and among the tile's.
    fn enter(totals: &mut [Tensor], best: &Tensor, place: &Region) -> Result<[Tensor; 2]> {
        let earlier = totals[0].slice(place.items())?.copy()?;
        let new = if LARGEST { earlier.clone().maximum(best) } else { earlier.clone().minimum(best) }?;
        totals[0].slice_assign(place.items(), &new)?;
        Ok([winners(earlier, new.clone())?, winners(best.clone(), new)?])
    }
}

/// The second total counts the ties. Each tile keeps its own best.
struct BestOfTiles<const LARGEST: bool>(Contest<LARGEST>);

impl<const LARGEST: bool> Fold for BestOfTiles<LARGEST> {
    fn start(&self) -> Result<Vec<Tensor>> {
        self.0.start(self.0.dtype.widened())
    }

    fn add(&self, totals: &mut [Tensor], tile: Tensor, region: &Region) -> Result<Option<Tensor>> {
        let (axes, place) = (Keep(&self.0.axes), region.before_broadcast(totals[0].shape()));
        let best = Extreme::<LARGEST>::of(&tile, axes)?;
        let [stays, joins] = Contest::<LARGEST>::enter(totals, &best, &place)?;
        let joining = (joins * winners(tile, best.clone())?.sum_over(axes)?)?;
        let ties = ((stays * totals[1].slice(place.items())?)? + joining)?;
        totals[1].slice_assign(place.items(), ties).map(|()| Some(best))
    }

    fn results(&self, totals: &[Tensor]) -> Result<Vec<Tensor>> {
        Ok(vec![totals[0].reshape(self.0.axes.output_shape())?])
    }

    /// The tile is compared with its own best, since it may have rounded otherwise this time.
    fn gradient(
        &self,
        totals: &[Tensor],
        dy: &Tensor,
        tile: Tensor,
        region: &Region,
        kept: Option<&Tensor>,
    ) -> Result<Tensor> {
        let share = (region.of(&dy.reshape(self.0.axes.kept_shape())?)? / region.of(&totals[1])?)?;
        let best = Extreme::<LARGEST>::of(&tile, Keep(&self.0.axes))?;
        let share = award(winners(kept.unwrap_or(&best).clone(), region.of(&totals[0])?)?, share)?;
        award(winners(tile, best)?, share)
    }

    fn kept_bytes(&self, region: &Region) -> usize {
        region.before_broadcast(&self.0.axes.kept_shape()).shape().iter().product::<usize>() * self.0.dtype.size()
    }
}

/// The second total is the index along the axis.
struct FirstOfTiles<const LARGEST: bool>(Contest<LARGEST>, usize);

impl<const LARGEST: bool> Fold for FirstOfTiles<LARGEST> {
    fn start(&self) -> Result<Vec<Tensor>> {
        self.0.start(DType::I64)
    }

    fn add(&self, totals: &mut [Tensor], tile: Tensor, region: &Region) -> Result<Option<Tensor>> {
        let ([best, indices], place) =
            (First::<LARGEST>::of(&tile, self.1)?, region.before_broadcast(totals[0].shape()));
        let [stays, _] = Contest::<LARGEST>::enter(totals, &best, &place)?;
        let indices = (indices + region[self.1].start as f64)?;
        let indices = indices.keep_where(&stays.equal(0.0)?, totals[1].slice(place.items())?)?;
        totals[1].slice_assign(place.items(), indices).map(|()| None)
    }

    fn results(&self, totals: &[Tensor]) -> Result<Vec<Tensor>> {
        totals.iter().map(|total| total.squeeze(self.1)).collect()
    }

    fn gradient(
        &self,
        totals: &[Tensor],
        dy: &Tensor,
        tile: Tensor,
        region: &Region,
        _: Option<&Tensor>,
    ) -> Result<Tensor> {
        drop(tile);
        let (axis, range) = (self.1, &region[self.1]);
        let indices = (region.of(&totals[1])? - range.start as f64)?;
        let is_elsewhere = (indices.less(0.0)? | indices.greater_equal(range.len() as f64))?;
        let share = region.of(&dy.unsqueeze(axis)?)?.masked_fill(&is_elsewhere, 0.0)?;
        let zeros = Tensor::zeros_on(region.shape(), self.0.dtype, self.0.device)?;
        zeros.scatter_add(axis, &indices.masked_fill(&is_elsewhere, 0.0)?, &share)
    }
}
