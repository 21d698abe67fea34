//! The op that turns logits and labels into a few sums for each sample and channel. Under a budget it takes them tile by tile.

mod cpu;
mod cuda;
mod formula;

use autograd::{Backward, Fold, Forward, One, Op, Operand, Region, Saved, Tiling, Var, apply};
use tensor_core::{DType, Device, Result, Tensor, ensure, with_float};

pub(super) use formula::Formula;
use formula::SUMS;

/// The sums of the [`formula`], each as `[N, C]` in `f64`.
pub(super) struct Sums<'t> {
    pub overlap: Var<'t>,
    pub size: Var<'t>,
    pub hits: Var<'t>,
    pub others: Var<'t>,
    pub count: Var<'t>,
    pub voxels: usize,
    pub is_sigmoid: bool,
}

impl Formula {
    pub(super) fn tally<'t>(&self, logits: Var<'t>, labels: impl Operand<'t>) -> Result<Sums<'t>> {
        let (labels, shape) = (labels.into_var(&logits)?.value().clone(), logits.shape());
        ensure!(
            shape.len() >= 3 && shape[1] > 0,
            Shape,
            "the logits must be samples × at least one channel × spatial axes, got the shape {shape}"
        );
        ensure!(logits.dtype().is_float(), DType, "the logits must be bf16, f16, f32 or f64, got {}", logits.dtype());
        ensure!(!labels.dtype().is_float(), DType, "the labels must be integers, got {}", labels.dtype());
        let (plain, channelled) = (shape.replace_axis(1, &[]), shape.replace_axis(1, &[1]));
        ensure!(
            [&plain, &channelled].contains(&labels.shape()),
            Shape,
            "labels for the shape {shape} must have the shape {plain}, got {}",
            labels.shape()
        );
        let (channels, regions) = (shape[1], self.regions.as_ref().map_or(shape[1], |regions| regions.len()));
        ensure!(regions == channels, Shape, "{regions} regions need as many channels, got the shape {shape}");
        // Like any indices, labels on the host serve for any device.
        labels.is_cuda().then(|| labels.ensure_same_device(logits.value())).transpose()?;

        let (voxels, is_sigmoid) = (shape[2..].iter().product(), self.is_sigmoid || channels == 1);
        let op = Tally {
            formula: Self { is_sigmoid, ..self.clone() },
            labels: labels.reshape(channelled)?,
            channels,
            device: logits.device(),
        };
        let sums = apply(op, logits)?;
        let sum = |index: usize| sums.clone().select(2, index);
        Ok(Sums { overlap: sum(0)?, size: sum(1)?, hits: sum(2)?, others: sum(3)?, count: sum(4)?, voxels, is_sigmoid })
    }
}

#[derive(Clone, Saved)]
struct Tally {
    #[saved(skip)]
    formula: Formula,
    /// With an axis of length 1 for the channels.
    labels: Tensor,
    channels: usize,
    device: Device,
}

impl Tally {
    fn zeros(&self, samples: usize) -> Result<Tensor> {
        Tensor::zeros_on([samples, self.channels, SUMS], DType::F64, self.device)
    }

    fn sums(&self, logits: &Tensor, labels: &Tensor) -> Result<Tensor> {
        let zeros = self.zeros(logits.shape()[0])?;
        with_float!(logits.dtype(), T => match logits {
            _ if logits.is_empty() => Ok(zeros),
            _ if logits.is_cuda() => cuda::sums(&self.formula, logits, labels, zeros),
            _ => cpu::sums::<T>(&self.formula, logits, labels, zeros),
        })
    }

    fn slopes(&self, logits: Tensor, labels: &Tensor, cotangent: &Tensor) -> Result<Tensor> {
        let cotangent = cotangent.to_dtype(logits.dtype())?.contiguous()?;
        with_float!(logits.dtype(), T => match logits {
            _ if logits.is_empty() => Ok(logits),
            _ if logits.is_cuda() => cuda::slopes(&self.formula, logits, labels, &cotangent),
            _ => cpu::slopes::<T>(&self.formula, logits, labels, &cotangent),
        })
    }
}

impl Op for Tally {
    const NAME: &str = "class sums";
    type In = One;
    type Out = One;
    type Saved = (Self, Tensor);

    fn forward(self, logits: Tensor, _: &mut Forward) -> Result<(Tensor, Self::Saved)> {
        Ok((self.sums(&logits, &self.labels)?, (self, logits)))
    }

    fn backward((op, logits): Self::Saved, cotangent: Tensor, _: &mut Backward) -> Result<Tensor> {
        op.slopes(logits, &op.labels, &cotangent)
    }

    fn tiling(&self, _: &[Tensor]) -> Result<Option<Tiling>> {
        Ok((!self.labels.is_placeholder()).then(|| Tiling::fold(self.clone())))
    }
}

impl Fold for Tally {
    fn start(&self) -> Result<Vec<Tensor>> {
        Ok(vec![self.zeros(self.labels.shape()[0])?])
    }

    fn add(&self, totals: &mut [Tensor], tile: Tensor, region: &Region) -> Result<Option<Tensor>> {
        let samples = totals[0].shape().narrowing(0, region[0].clone())?;
        totals[0].slice_add(samples, self.sums(&tile, &region.of(&self.labels)?)?).map(|()| None)
    }

    fn results(&self, totals: &[Tensor]) -> Result<Vec<Tensor>> {
        Ok(totals.to_vec())
    }

    fn gradient(
        &self,
        _: &[Tensor],
        cotangent: &Tensor,
        tile: Tensor,
        region: &Region,
        _: Option<&Tensor>,
    ) -> Result<Tensor> {
        self.slopes(tile, &region.of(&self.labels)?, &cotangent.narrow(0, region[0].clone())?)
    }

    fn can_cut(&self, axis: usize) -> bool {
        axis != 1
    }
}
