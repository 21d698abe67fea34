//! What the solvers share on a CUDA device, where they work on all pairs of a batch at once.

use autograd::{Var, apply};
use tensor_core::cuda;
use tensor_core::{DType, Result, Tensor};

use super::problem::{Masses, Solved, wants_slopes};
use crate::batch::check_pair;
use crate::device::{DevicePairs, POINTS, SPACES, download};
use crate::{Batch, Distance};

cuda::program! {
    static SURVEY: cuda::FLOATS = [SPACES[0], POINTS, include_str!("survey.cu")];
}

/// The numbers in the kernel's `Survey`.
const SURVEY_WIDTH: usize = 9;

/// What the device has found out about a pair of finite clouds.
pub(crate) struct Survey {
    /// The distance across the box around both clouds.
    pub(super) diameter: f64,
    /// The same for the points with mass of each alone.
    pub(super) diameters: [f64; 2],
    /// The largest share that a point has of its cloud's mass.
    pub(super) heaviest: [f64; 2],
    pub(super) lengths: [usize; 2],
    /// Whether the clouds are equal, weights included.
    pub(super) is_symmetric: bool,
}

/// A batch for a solver.
pub(crate) struct Problems {
    pub(super) pairs: DevicePairs,
    /// `[B, 2, max(N, M)]`. Those of a cloud sum to 1, and padding has 0.
    pub(super) weights: Tensor,
    /// A pair with a coordinate that is not finite has none, and must be left alone.
    pub(super) surveys: Vec<Option<Survey>>,
    /// Where the gradients of the values are added in f64, if they are wanted.
    pub(super) slopes: [Option<Tensor>; 2],
}

/// The twin of [`super::problem::solve_pairs`]. `solve` gives the value and the report of each pair that has a survey.
pub(super) fn solve_pairs<'t, R>(
    [x, y]: [Batch<Var<'t>>; 2],
    given: &[Option<Tensor>; 2],
    distance: Distance,
    solve: impl FnOnce(&mut Problems) -> Result<Vec<Option<(f64, R)>>>,
) -> Result<(Var<'t>, Vec<Option<R>>)> {
    let (inputs, clouds) = check_pair(x, y)?;
    let masses = [Masses::new(&given[0], &clouds[0], "x")?, Masses::new(&given[1], &clouds[1], "y")?];
    let pairs = DevicePairs::new(clouds.each_ref(), distance)?;
    let flaws = pairs.flaws(2)?;
    let mut weights = pairs.dirty([pairs.count, 2, clouds[0].size.max(clouds[1].size)], DType::F64)?;
    let mut findings = pairs.dirty([pairs.count, SURVEY_WIDTH], DType::F64)?;
    let arguments = (&mut findings, &mut weights, masses[0].given.as_ref(), masses[1].given.as_ref(), &flaws);
    pairs.launch(SURVEY.kernel("survey", &clouds[0].values)?, pairs.block_for_each(1), arguments)?;

    let read = |(pair, findings): (usize, &[f64; SURVEY_WIDTH])| {
        let [diameter, of_x, of_y, x_heaviest, y_heaviest, x_bad, y_bad, is_spoiled, is_symmetric] = *findings;
        masses[0].check(pair, &[x_bad], x_heaviest)?;
        masses[1].check(pair, &[y_bad], y_heaviest)?;
        Ok((is_spoiled == 0.0).then(|| Survey {
            diameter,
            diameters: [of_x, of_y],
            heaviest: [x_heaviest, y_heaviest],
            lengths: clouds.each_ref().map(|clouds| clouds.lengths[pair]),
            is_symmetric: is_symmetric != 0.0,
        }))
    };
    let surveys = download(&findings)?.as_chunks().0.iter().enumerate().map(read).collect::<Result<_>>()?;
    let slopes = [pairs.totals(0, wants_slopes(&inputs[0]))?, pairs.totals(1, wants_slopes(&inputs[1]))?];
    let mut problems = Problems { pairs, weights, surveys, slopes };
    let solved = solve(&mut problems)?;

    let values = clouds[0].per_cloud(0, |pair| solved[pair].as_ref().map_or(f64::NAN, |&(value, _)| value))?;
    let value = apply(Solved { values, slopes: problems.pairs.gradients(problems.slopes, &flaws)? }, inputs)?;
    Ok((value, solved.into_iter().map(|solved| solved.map(|(_, report)| report)).collect()))
}

impl Problems {
    /// Puts a row of `width` numbers for each pair on the device.
    pub(super) fn upload(&self, width: usize, value: impl Fn(usize, usize) -> f64) -> Result<Tensor> {
        let table = Tensor::from_fn([self.pairs.count, width], |place| value(place / width, place % width))?;
        table.to_device(self.weights.device())
    }
}
