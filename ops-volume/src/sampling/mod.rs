//! Reading images and volumes between their voxels, with gradients for the values and for the places.

mod affine;
mod cpu;
mod cuda;
mod op;
mod options;
pub(crate) mod taps;

use autograd::{Var, apply};
use tensor_core::{Context, Result, ensure, located};

pub use affine::affine_grid;
pub use options::{Interpolation, Outside, Sampler};

use crate::layout::field_rank;
use op::{Field, Sample};

/// More halvings would leave nothing of an `f32`.
const MOST_SQUARINGS: u32 = 24;

/// [`Sampler::grid_sample`] with PyTorch's defaults.
#[located]
pub fn grid_sample<'t>(x: Var<'t>, grid: Var<'t>) -> Result<Var<'t>> {
    Sampler::new().grid_sample(x, grid)
}

/// [`Sampler::warp`], linear and with zeros outside.
///
/// ```
/// use autograd::{Tape, Tensor};
///
/// let tape = Tape::new();
/// let image = tape.input(Tensor::from_vec(vec![0.0f32, 10.0, 20.0], [1, 1, 1, 3])?);
/// let half_a_voxel_along_the_row = tape.watch(Tensor::from_vec(vec![0.0f32, 0.0, 0.0, 0.5, 0.5, 0.5], [1, 2, 1, 3])?);
/// assert_eq!(ops_volume::warp(image, half_a_voxel_along_the_row)?.to_vec::<f32>()?, [5.0, 15.0, 10.0]);
/// # Ok::<(), autograd::Error>(())
/// ```
#[located]
pub fn warp<'t>(x: Var<'t>, displacement: Var<'t>) -> Result<Var<'t>> {
    Sampler::new().warp(x, displacement)
}

/// [`Sampler::integrate_velocity`], linear and with zeros outside.
#[located]
pub fn integrate_velocity(velocity: Var<'_>, squarings: u32) -> Result<Var<'_>> {
    Sampler::new().integrate_velocity(velocity, squarings)
}

#[located]
impl Sampler {
    /// PyTorch's `grid_sample`: reads `x`, `[N, C, D, H, W]` or `[N, C, H, W]`, at the places `grid`, `[N, d, h, w, 3]` or
    /// `[N, h, w, 2]`.
    ///
    /// A place runs from −1 to 1 across the image, and names the **last** axis first. One that is NaN gives NaN. It saves its inputs,
    /// and has no second derivative.
    pub fn grid_sample<'t>(self, x: Var<'t>, grid: Var<'t>) -> Result<Var<'t>> {
        apply(Sample { sampler: self, field: Field::Grid }, [x, grid])
    }

    /// x(p + u(p)) at each voxel p, for a displacement u in voxels. No grid of places is made.
    ///
    /// The displacement has the sides of `x`, and a channel for each of them **in the order of the axes**, as in VoxelMorph and MONAI.
    pub fn warp<'t>(self, x: Var<'t>, displacement: Var<'t>) -> Result<Var<'t>> {
        apply(Sample { sampler: self, field: Field::Displacement }, [x, displacement]).context("warp")
    }

    /// The displacement after following a stationary velocity field for unit time, by scaling and squaring: u starts as
    /// v/2ⁿ, and becomes u + u(p + u) n times. The usual n is 7.
    ///
    /// A smooth velocity gives a map that does not fold, and its negative gives the inverse. Each squaring saves one field.
    pub fn integrate_velocity(self, velocity: Var<'_>, squarings: u32) -> Result<Var<'_>> {
        let run = || {
            field_rank(velocity.value(), "velocity")?;
            ensure!(
                squarings <= MOST_SQUARINGS,
                Limit,
                "there are at most {MOST_SQUARINGS} squarings, got {squarings}"
            );
            (0..squarings).try_fold((velocity.widened()? / f64::from(1 << squarings))?, |u, _| {
                self.warp(u.clone(), u.clone())? + u
            })
        };
        run().context("integrate_velocity")
    }
}
