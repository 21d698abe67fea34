//! The Sinkhorn divergences of a batch on a CUDA device, by the steps of [`solve`](super::solve).
//!
//! The host waits for the diameters that set the schedules and for the results. While iterating, the device judges
//! each term itself, and the host only looks now and then whether any is left.

use tensor_core::cuda::{self, Grid};
use tensor_core::{DType, Result, Tensor, with_float};

use super::solve::{PATIENCE, divergence, rounding_unit, schedule};
use super::{Convergence, Sinkhorn};
use crate::Distance;
use crate::device::{POINTS, SCAN_THREADS, SPACES, WARP, download};
use crate::transport::cuda::Problems;

cuda::program! {
    static SINKHORN: cuda::FLOATS = [POINTS, include_str!("sinkhorn.cu")], variants = SPACES;
}

const ROLES: usize = 4;
/// Sets of roles, as bits.
const ALL: u32 = 0b1111;
const ONLY_G: u32 = 0b0010;
/// The iterations between two looks of the host.
const STRETCH: usize = 8;

pub(super) fn solve(options: &Sinkhorn, problems: &mut Problems) -> Result<Vec<Option<(f64, Convergence)>>> {
    let dtype = problems.pairs.values[0].dtype();
    let plan = |diameter: f64| {
        let diameter = if options.distance == Distance::Squared { diameter.sqrt() } else { diameter };
        with_float!(dtype, T => schedule::<T>(options, diameter))
    };
    let schedules =
        problems.surveys.iter().map(|survey| survey.as_ref().map_or(Ok(Vec::new()), |it| plan(it.diameter)));
    let schedules = schedules.collect::<Result<Vec<_>>>()?;
    let at_step =
        |step: usize| problems.upload(ROLES, |pair, _| schedules[pair].get(step).map_or(0.0, |it| it.epsilon));
    let last = |pair: usize| schedules[pair].last().map_or(0.0, |kernel| kernel.epsilon);

    let mut state = State::new(problems)?;
    state.update(&at_step(0)?, ALL, 0.0)?;
    for step in 0..schedules.iter().map(Vec::len).max().unwrap_or(0) {
        state.update(&at_step(step)?, ALL, 0.5)?;
    }
    if !options.is_annealed {
        // Between equal clouds, the cross term is the term of either with itself.
        let is_symmetric = |pair: usize| problems.surveys[pair].as_ref().is_some_and(|survey| survey.is_symmetric);
        let epsilons =
            problems.upload(ROLES, |pair, role| if is_symmetric(pair) && role < 2 { 0.0 } else { last(pair) });
        state.converge(options, epsilons?, with_float!(dtype, T => Ok(rounding_unit::<T>()))?)?;
        if (0..schedules.len()).any(is_symmetric) {
            let is_own =
                problems.upload(ROLES, |pair, role| (!is_symmetric(pair) || role >= 2).into())?.not_equal(0)?;
            let of_x = state.potentials.narrow(1, 2..3)?;
            state.potentials = state.potentials.keep_where(&is_own.unsqueeze(-1)?, of_x)?.contiguous()?;
        }
    }

    let epsilons = problems.upload(ROLES, |pair, _| last(pair))?;
    state.update(&epsilons, ALL, 0.0)?;
    let State { potentials: updates, previous, log_weights, progress, grid, blocks, .. } = state;
    let Problems { pairs, weights, surveys, slopes: [x, y] } = problems;
    if x.is_some() || y.is_some() {
        let arguments = (x.as_mut(), y.as_mut(), &updates, &previous, &*weights, &log_weights, &epsilons, blocks);
        pairs.launch(pairs.kernel(&SINKHORN, "add_gradients")?, grid, arguments)?;
    }
    let mut findings = pairs.dirty([pairs.count, ROLES, 3], DType::F64)?;
    let arguments = (&mut findings, &updates, &previous, &*weights, &epsilons, &progress);
    pairs.launch(pairs.kernel(&SINKHORN, "conclude")?, pairs.block_for_each(ROLES), arguments)?;

    let report = |roles: &[[f64; 3]; ROLES]| {
        let most = |column: usize| roles.iter().map(|role| role[column]).fold(0.0, f64::max);
        divergence(options, roles.map(|[term, ..]| term), most(1), most(2) as usize)
    };
    let findings = download(&findings)?;
    let findings = findings.as_chunks().0.as_chunks().0.iter().zip(surveys);
    Ok(findings.map(|(roles, survey)| survey.is_some().then(|| report(roles))).collect())
}

struct State<'a> {
    problems: &'a Problems,
    log_weights: Tensor,
    potentials: Tensor,
    /// The potentials before the last update.
    previous: Tensor,
    /// The kernel's `Progress` for each role.
    progress: Tensor,
    /// The grid of an update, and its blocks for each cloud.
    grid: Grid,
    blocks: usize,
}

impl<'a> State<'a> {
    fn new(problems: &'a Problems) -> Result<Self> {
        let (pairs, size) = (&problems.pairs, problems.weights.length(-1)?);
        let (zeros, blocks) = (|width| pairs.zeros([pairs.count, ROLES, width], DType::F64), size.div_ceil(WARP));
        Ok(Self {
            problems,
            log_weights: problems.weights.clone().ln()?.contiguous()?,
            potentials: zeros(size)?,
            previous: zeros(size)?,
            progress: zeros(3)?,
            grid: Grid::new_3d([pairs.count * blocks, ROLES, 1], [SCAN_THREADS, 1, 1]),
            blocks,
        })
    }

    /// Updates some roles from the old potentials of all, and keeps a share of their old values.
    fn update(&mut self, epsilons: &Tensor, roles: u32, kept: f64) -> Result<()> {
        std::mem::swap(&mut self.potentials, &mut self.previous);
        let arguments = (&mut self.potentials, &self.previous, &self.log_weights, epsilons, roles, kept, self.blocks);
        let pairs = &self.problems.pairs;
        pairs.launch(pairs.kernel(&SINKHORN, "softmin")?, self.grid, arguments)
    }

    /// Iterates on the terms whose ε is not 0.
    fn converge(&mut self, options: &Sinkhorn, mut epsilons: Tensor, rounding: f64) -> Result<()> {
        let (Problems { pairs, weights, .. }, most) = (self.problems, options.max_iterations);
        for iteration in 1..=most {
            self.update(&epsilons, ONLY_G, 0.0)?;
            self.update(&epsilons, ALL - ONLY_G, 0.0)?;
            let (potentials, progress, previous) = (&mut self.potentials, &mut self.progress, &self.previous);
            let arguments =
                (potentials, &mut epsilons, progress, previous, weights, options.tolerance, most, PATIENCE, rounding);
            pairs.launch(pairs.kernel(&SINKHORN, "advance")?, pairs.block_for_each(ROLES), arguments)?;
            if iteration % STRETCH == 0 && download::<f64>(&epsilons)?.iter().all(|&epsilon| epsilon == 0.0) {
                break;
            }
        }
        Ok(())
    }
}
