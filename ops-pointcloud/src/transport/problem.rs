//! A batch as one problem for each pair of clouds, and its solutions as an op.

use autograd::{Backward, Fixed, Forward, One, Op, Var, apply};
use tensor_core::cpu::parallel;
use tensor_core::memory::Buffer;
use tensor_core::{DType, Float, Result, Tensor, bail, ensure};

use crate::batch::{Clouds, Points, check_pair};
use crate::inspect::spoiled_pairs;
use crate::{Batch, Distance};

/// One pair of finite clouds for a solver, with x first in each array.
pub(crate) struct Problem<'a> {
    pub(super) clouds: &'a [Clouds; 2],
    pub(super) pair: usize,
    /// A weight for each point. They sum to 1.
    pub(super) weights: [Buffer<f64>; 2],
    /// Where the value's gradients are added, if they are wanted.
    pub(super) slopes: [Option<&'a mut [f64]>; 2],
}

/// Gives each pair's value and report from `solve`, or NaN and no report if it has a coordinate that is not finite.
pub(super) fn solve_pairs<'t, R: Send>(
    [x, y]: [Batch<Var<'t>>; 2],
    weights: &[Option<Tensor>; 2],
    solve: impl Fn(Problem) -> Result<(f64, R)> + Sync,
) -> Result<(Var<'t>, Vec<Option<R>>)> {
    let (inputs, clouds) = check_pair(x, y)?;
    let masses = [Masses::new(&weights[0], &clouds[0], "x")?, Masses::new(&weights[1], &clouds[1], "y")?];
    let spoiled = spoiled_pairs(&clouds)?;
    let zeros = |x: &Var| wants_slopes(x).then(|| Buffer::<f64>::zeroed(x.value().len())).transpose();
    let mut slopes = [zeros(&inputs[0])?, zeros(&inputs[1])?];
    let mut rests = slopes.each_mut().map(|slopes| slopes.as_deref_mut());
    let jobs = (0..spoiled.len()).map(|pair| {
        let mut next = |side: usize| {
            let Clouds { size, dimension, ref lengths, .. } = clouds[side];
            let padded = rests[side].as_mut()?.split_off_mut(..size * dimension)?;
            Some(&mut padded[..lengths[pair] * dimension])
        };
        (pair, [next(0), next(1)])
    });
    let solved = parallel::try_map(jobs, |(pair, slopes)| {
        let weights = [masses[0].of(pair)?, masses[1].of(pair)?];
        if spoiled[pair] {
            slopes.into_iter().flatten().for_each(|slopes| slopes.fill(f64::NAN));
            return Ok((f64::NAN, None));
        }
        solve(Problem { clouds: &clouds, pair, weights, slopes }).map(|(value, report)| (value, Some(report)))
    })?;
    let to_tensor = |slopes: Option<Buffer<f64>>, like: &Var| {
        slopes.map(|slopes| Tensor::from_buffer(slopes, like.shape())?.to_dtype(like.dtype())).transpose()
    };
    let [x_slopes, y_slopes] = slopes;
    let slopes = [to_tensor(x_slopes, &inputs[0])?, to_tensor(y_slopes, &inputs[1])?];
    let value = apply(Solved { values: clouds[0].per_cloud(0, |pair| solved[pair].0)?, slopes }, inputs)?;
    Ok((value, solved.into_iter().map(|(_, report)| report).collect()))
}

pub(super) fn wants_slopes(x: &Var) -> bool {
    x.wants_gradient() && x.tape().is_recording()
}

/// The weights of one side's points, as the caller gave them.
pub(super) struct Masses<'a> {
    pub(super) given: Option<Tensor>,
    clouds: &'a Clouds,
    name: &'static str,
}

impl<'a> Masses<'a> {
    pub(super) fn new(given: &Option<Tensor>, clouds: &'a Clouds, name: &'static str) -> Result<Self> {
        clouds.ensure_none_empty(name)?;
        let Some(given) = given else { return Ok(Self { given: None, clouds, name }) };
        let (shape, expected) = (given.shape(), clouds.shape_of(&[clouds.size]));
        ensure!(*shape == expected, Shape, "the weights of {name} must have the shape {expected}, got {shape}");
        given.ensure_same_device(&clouds.values)?;
        Ok(Self { given: Some(given.to_dtype(DType::F64)?.contiguous()?), clouds, name })
    }

    /// One cloud's weights, scaled to sum to 1.
    fn of(&self, cloud: usize) -> Result<Buffer<f64>> {
        let length = self.clouds.lengths[cloud];
        let mut weights = Buffer::filled(length, 1.0)?;
        if let Some(given) = &self.given {
            weights.copy_from_slice(&given.as_slice()?[cloud * self.clouds.size..][..length]);
        }
        let largest = weights.iter().copied().fold(0.0, f64::max);
        self.check(cloud, &weights, largest)?;
        let total: f64 = weights.iter().map(|weight| weight / largest).sum();
        weights.iter_mut().for_each(|weight| *weight = *weight / largest / total);
        Ok(weights)
    }

    /// Checks some of a cloud's weights, and that the largest of all is not 0.
    pub(super) fn check(&self, cloud: usize, weights: &[f64], largest: f64) -> Result<()> {
        let name = self.name;
        if let Some(weight) = weights.iter().find(|weight| !(0.0..f64::INFINITY).contains(*weight)) {
            bail!(Argument, "a weight must be finite and not negative, got {weight} in cloud {cloud} of {name}");
        }
        ensure!(largest > 0.0, Argument, "a cloud must have mass, but the weights of cloud {cloud} of {name} are 0");
        Ok(())
    }
}

/// One value for each pair of clouds, whose gradients are known already.
pub(super) struct Solved {
    pub(super) values: Tensor,
    pub(super) slopes: [Option<Tensor>; 2],
}

impl Op for Solved {
    const NAME: &str = "optimal transport";
    const SECOND_DERIVATIVE_ADVICE: &str = "take a plan from `Emd`, and compute its cost with basic ops";
    type In = Fixed<2>;
    type Out = One;
    type Saved = [Option<Tensor>; 2];

    fn forward(self, _: [Tensor; 2], _: &mut Forward) -> Result<(Tensor, Self::Saved)> {
        Ok((self.values, self.slopes))
    }

    fn backward(slopes: Self::Saved, cotangent: Tensor, _: &mut Backward) -> Result<[Option<Tensor>; 2]> {
        let cotangent = cotangent.unsqueeze(-1)?.unsqueeze(-1)?;
        let [x, y] = slopes.map(|slopes| slopes.map(|slopes| slopes * &cotangent).transpose());
        Ok([x?, y?])
    }
}

/// The distance across the box around some clouds, which have one dimension.
pub(super) fn diameter<'a, T: Float>(clouds: impl Iterator<Item = Points<'a, T>> + Clone, distance: Distance) -> f64 {
    let width = |axis: usize| {
        let values = || clouds.clone().flat_map(Points::iter).map(|point| point[axis].as_f64());
        values().fold(f64::NEG_INFINITY, f64::max) - values().fold(f64::INFINITY, f64::min)
    };
    let dimension = clouds.clone().next().map_or(0, |points| points.dimension);
    let (sum, widest) = (0..dimension)
        .map(width)
        .fold((0.0, 0.0), |(sum, widest), width| (sum + distance.term(width), width.max(widest)));
    // Where the squares underflow, the widest side still shows that the points differ.
    if distance == Distance::Euclidean { sum.sqrt().max(widest) } else { sum }
}
