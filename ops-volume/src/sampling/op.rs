//! The one op behind sampling on a grid and warping. They differ only in how a field's values give the places.

use autograd::{Backward, Fixed, Forward, One, Op, Saved};
use tensor_core::{Result, Shape, Tensor, ensure, with_float};

use super::options::{Interpolation, Sampler};
use super::taps::ensure_addressable;
use super::{cpu, cuda};
use crate::layout::{field_rank, spatial_rank};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Field {
    /// Places from −1 to 1, with the components last and in reverse.
    Grid,
    /// Steps from each voxel, with the components as channels.
    Displacement,
}

pub(super) struct Sample {
    pub sampler: Sampler,
    pub field: Field,
}

/// What the kernels of both devices work from. They get the field with its components as channels.
#[derive(Clone)]
pub(super) struct Plan {
    pub sampler: Sampler,
    pub field: Field,
    pub input: Shape,
    pub output: Shape,
}

impl Plan {
    /// An image counts as a volume of depth 1, whose first axis has no places.
    pub(super) fn first_axis(&self) -> usize {
        5 - self.input.len()
    }

    /// The sides of the input and of the output, as those of volumes.
    pub(super) fn sides(&self) -> [[usize; 3]; 2] {
        [&self.input, &self.output].map(|shape| {
            std::array::from_fn(|axis| if axis < self.first_axis() { 1 } else { shape[shape.len() + axis - 3] })
        })
    }
}

#[derive(Clone, Saved)]
pub(super) struct SampleSaved {
    #[saved(skip)]
    plan: Plan,
    /// Only the field's gradient needs it.
    x: Option<Tensor>,
    field: Tensor,
}

impl Op for Sample {
    const NAME: &str = "grid_sample";
    type In = Fixed<2>;
    type Out = One;
    type Saved = SampleSaved;

    fn forward(self, [x, mut field]: [Tensor; 2], cx: &mut Forward) -> Result<(Tensor, SampleSaved)> {
        let (rank, input, given) = (spatial_rank(&x, "input")?, x.shape(), field.shape().clone());
        x.ensure_like(&field)?;
        if self.field == Field::Grid {
            let fits = given.len() == rank + 2 && given[0] == input[0] && given[rank + 1] == rank;
            ensure!(
                fits,
                Shape,
                "the grid for the shape {input} must be {} × {rank} sides × {rank}, got the shape {given}",
                input[0]
            );
            field = field.move_axis(-1, 1)?;
        } else {
            field_rank(&field, "displacement")?;
            let expected = input.replace_axis(1, &[rank]);
            ensure!(
                given == expected,
                Shape,
                "the displacement for the shape {input} must have the shape {expected}, got {given}"
            );
        }
        ensure!(
            rank == 2 || self.sampler.interpolation != Interpolation::Cubic,
            Argument,
            "cubic interpolation is for images, got the shape {input}"
        );
        ensure!(!input[2..].contains(&0), Shape, "every side of the input must be at least 1, got the shape {input}");
        ensure_addressable(input)?;
        let plan = Plan {
            sampler: self.sampler,
            field: self.field,
            input: input.clone(),
            output: field.shape().replace_axis(1, &input[1..2]),
        };
        let y = if plan.output.element_count()? == 0 {
            Tensor::zeros_on(&plan.output, x.dtype(), x.device())
        } else if x.is_cuda() {
            cuda::forward(&plan, &x, &field)
        } else {
            with_float!(x.dtype(), T => cpu::forward::<T>(&plan, &x, &field))
        }?;
        Ok((y, SampleSaved { plan, x: cx.needs(1).then_some(x), field }))
    }

    fn backward(saved: SampleSaved, dy: Tensor, cx: &mut Backward) -> Result<[Option<Tensor>; 2]> {
        let (SampleSaved { plan, x, field }, needs_x) = (saved, cx.needs(0));
        let x = x.filter(|_| cx.needs(1));
        let [by_x, by_field] = if dy.is_empty() {
            let zeros = |shape: &Shape| Tensor::zeros_on(shape, dy.dtype(), dy.device());
            Ok([Some(zeros(&plan.input)?), Some(zeros(field.shape())?)])
        } else if dy.is_cuda() {
            cuda::backward(&plan, x.as_ref(), &field, &dy, needs_x)
        } else {
            with_float!(dy.dtype(), T => cpu::backward::<T>(&plan, x, &field, &dy, needs_x))
        }?;
        let components = if plan.field == Field::Grid { -1 } else { 1 };
        Ok([by_x, by_field.map(|gradient| gradient.move_axis(1, components)).transpose()?])
    }
}
