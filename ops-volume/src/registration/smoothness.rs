//! Penalties on the derivatives of a displacement. Each is a sum of squared stencils, and saves only the displacement.

use autograd::{Backward, Forward, One, Op, Region, Saved, Var, apply};
use tensor_core::{Context, Result, Shape, Tensor, ensure, located};

use crate::layout::{field_rank, pieces};

/// The elements whose differences are held at once on the CPU.
const SLAB: usize = 1 << 19;

/// The mean of Σₐ (∂u/∂a)² over the components and the inner voxels of a displacement u, by central differences in voxels: MONAI's
/// `DiffusionLoss`.
#[located]
pub fn diffusion(displacement: Var<'_>) -> Result<Var<'_>> {
    let stencils = |rank| (0..rank).map(|axis| vec![(step(axis, 1), 0.5), (step(axis, -1), -0.5)]).collect();
    energy(displacement, stencils).context("diffusion")
}

/// The same mean of Σₐ Σ_b (∂²u/∂a∂b)², which is 0 for an affine map: MONAI's `BendingEnergyLoss`.
#[located]
pub fn bending_energy(displacement: Var<'_>) -> Result<Var<'_>> {
    let second = |(a, b): (usize, usize)| {
        // A mixed derivative counts twice.
        let corner = |[i, j]: [isize; 2]| {
            ([0, 1, 2].map(|axis| step(a, i)[axis] + step(b, j)[axis]), (i * j) as f64 / 8f64.sqrt())
        };
        match a == b {
            true => vec![(step(a, 1), 1.0), (step(a, 0), -2.0), (step(a, -1), 1.0)],
            false => [[1, 1], [1, -1], [-1, -1], [-1, 1]].map(corner).to_vec(),
        }
    };
    let stencils = |rank| (0..rank).flat_map(|a| (a..rank).map(move |b| (a, b))).map(second).collect();
    energy(displacement, stencils).context("bending_energy")
}

/// The weights of some neighbours, by their steps along the spatial axes.
type Stencil = Vec<([isize; 3], f64)>;

fn step(axis: usize, by: isize) -> [isize; 3] {
    std::array::from_fn(|other| if other == axis { by } else { 0 })
}

fn energy(field: Var<'_>, stencils: impl Fn(usize) -> Vec<Stencil>) -> Result<Var<'_>> {
    let (rank, shape) = (field_rank(field.value(), "displacement")?, field.shape());
    ensure!(shape[2..].iter().all(|&side| side >= 3), Shape, "every side must be at least 3, got the shape {shape}");
    apply(Energy { stencils: stencils(rank) }, field)
}

#[derive(Clone, Saved)]
struct Energy {
    #[saved(skip)]
    stencils: Vec<Stencil>,
}

impl Energy {
    /// Calls `visit` with each stencil, each slab of inner voxels and the stencil's values there.
    fn for_each(&self, field: &Tensor, mut visit: impl FnMut(&Stencil, &Region, Tensor) -> Result<()>) -> Result<()> {
        let inner = inner_voxels(field.shape());
        let planes =
            if field.is_cuda() { field.shape()[2] } else { SLAB.div_ceil((field.len() / field.shape()[2]).max(1)) };
        for slab in pieces(inner[2].clone(), planes).map(|planes| inner.with(2, planes)) {
            for stencil in &self.stencils {
                let mut values = (shifted(&slab, stencil[0].0).of(field)? * stencil[0].1)?;
                stencil[1..]
                    .iter()
                    .try_for_each(|&(steps, weight)| values.add_scaled(&shifted(&slab, steps).of(field)?, weight))?;
                visit(stencil, &slab, values)?;
            }
        }
        Ok(())
    }
}

fn inner_voxels(shape: &Shape) -> Region {
    shape.iter().enumerate().map(|(axis, &side)| if axis < 2 { 0..side } else { 1..side - 1 }).collect()
}

fn shifted(region: &Region, steps: [isize; 3]) -> Region {
    let steps = [0, 0].into_iter().chain(steps);
    region
        .iter()
        .zip(steps)
        .map(|(range, step)| range.start.wrapping_add_signed(step)..range.end.wrapping_add_signed(step))
        .collect()
}

fn count(field: &Tensor) -> f64 {
    inner_voxels(field.shape()).iter().map(|range| range.len() as f64).product()
}

impl Op for Energy {
    const NAME: &str = "smoothness";
    type In = One;
    type Out = One;
    type Saved = (Self, Tensor);

    fn forward(self, field: Tensor, _: &mut Forward) -> Result<(Tensor, Self::Saved)> {
        let mut sums = Vec::new();
        self.for_each(&field, |_, _, values| values.square()?.sum().map(|sum| sums.push(sum)))?;
        Ok(((Tensor::stack(&sums, 0)?.sum()? / count(&field))?, (self, field)))
    }

    fn backward((op, field): Self::Saved, cotangent: Tensor, _: &mut Backward) -> Result<Tensor> {
        let mut gradient = Tensor::zeros_on(field.shape(), field.dtype(), field.device())?;
        op.for_each(&field, |stencil, slab, values| {
            stencil
                .iter()
                .try_for_each(|&(steps, weight)| gradient.slice_add(shifted(slab, steps).items(), (&values * weight)?))
        })?;
        gradient * (cotangent * (2.0 / count(&field).max(1.0)))?
    }
}
