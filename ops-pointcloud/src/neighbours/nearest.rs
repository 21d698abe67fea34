//! Each point's nearest in the other cloud.

use autograd::Var;
use tensor_core::cpu::parallel;
use tensor_core::{Context, Result, located, with_float};

use super::Neighbours;
use super::pairs::Slots;
use crate::batch::{Clouds, check_pair};
use crate::inspect::spoiled_pairs;
use crate::search::Coordinate;
use crate::search::nearest::find;
use crate::{Batch, Distance};

/// For each point of `x` its nearest in `y`, and for each point of `y` its nearest in `x`, with the **squared**
/// distances. Ties go to the lowest index.
///
/// The results have the shapes `[B, N]` and `[B, M]`, and either may go unused. Memory is O(N + M), and only the
/// clouds and the indices are saved.
///
/// ```
/// use autograd::{Tape, Tensor};
///
/// let tape = Tape::new();
/// let x = tape.watch(Tensor::from_vec(vec![0.0f32, 10.0], [2, 1])?);
/// let y = tape.input(Tensor::from_vec(vec![7.0f32, 1.0, 12.0], [3, 1])?);
/// let [from_x, from_y] = ops_pointcloud::nndistance(x, y)?;
/// assert_eq!(from_x.distances.to_vec::<f32>()?, [1.0, 4.0]);
/// assert_eq!(from_y.indices.to_vec::<i64>()?, [1, 0, 1]);
/// # Ok::<(), autograd::Error>(())
/// ```
#[located]
pub fn nndistance<'t>(x: impl Into<Batch<Var<'t>>>, y: impl Into<Batch<Var<'t>>>) -> Result<[Neighbours<'t>; 2]> {
    let (inputs, clouds) = check_pair(x.into(), y.into()).context("nndistance")?;
    let both = nearest_pairs(inputs, &clouds, Distance::Squared, true).context("nndistance")?;
    Ok(both.try_into().expect("there is a result for each direction"))
}

/// The neighbours of the points of x, and then of those of y if `is_two_way`.
pub(crate) fn nearest_pairs<'t>(
    inputs: [Var<'t>; 2],
    clouds: &[Clouds; 2],
    distance: Distance,
    is_two_way: bool,
) -> Result<Vec<Neighbours<'t>>> {
    if inputs[0].value().is_cuda() {
        return super::cuda::nearest(inputs, clouds, distance, is_two_way);
    }
    with_float!(inputs[0].dtype(), T => search::<T>(inputs, clouds, distance, is_two_way))
}

fn search<'t, T: Coordinate>(
    [x, y]: [Var<'t>; 2],
    clouds @ [x_clouds, y_clouds]: &[Clouds; 2],
    distance: Distance,
    is_two_way: bool,
) -> Result<Vec<Neighbours<'t>>> {
    let spoiled = spoiled_pairs(clouds)?;
    let mut from_x = Slots::<T>::new(x_clouds, None)?;
    let mut from_y = is_two_way.then(|| Slots::<T>::new(y_clouds, None)).transpose()?;
    {
        let mut backs = from_y.as_mut().map(|slots| slots.outputs());
        let jobs = from_x.outputs().map(|there| (there, backs.as_mut().and_then(Iterator::next)));
        parallel::try_for_each(jobs.enumerate(), |(pair, (there, back))| {
            if spoiled[pair] || x_clouds.lengths[pair] == 0 || y_clouds.lengths[pair] == 0 {
                return Ok(());
            }
            find([x_clouds.cloud(pair)?, y_clouds.cloud(pair)?], distance, there, back)
        })?;
    }
    let mut results = vec![from_x.record([x.clone(), y.clone()], clouds.clone(), &spoiled, distance)?];
    if let Some(from_y) = from_y {
        results.push(from_y.record([y, x], [y_clouds.clone(), x_clouds.clone()], &spoiled, distance)?);
    }
    Ok(results)
}
