//! The Sinkhorn divergences of a batch on a CUDA device, by the steps of [`solve`](super::solve).
//!
//! The host waits for the diameters that set the schedules, and for each review.

use tensor_core::cuda::{self, Grid};
use tensor_core::{DType, Result, Tensor, with_float};

use super::progress::{Progress, ROLES, Report, Review, STRETCH, if_resolved};
use super::settings::{Settings, momentum};
use crate::Distance;
use crate::device::{DevicePairs, POINTS, SCAN_THREADS, SPACES, WARP, download};
use crate::transport::cuda::{Problems, Survey};
use crate::transport::emd;

cuda::program! {
    static SINKHORN: cuda::FLOATS = [POINTS, include_str!("sinkhorn.cu")], variants = SPACES;
}

/// Sets of roles, as bits.
const ALL: u32 = 0b1111;
const ONLY_F: u32 = 0b0001;
const ONLY_G: u32 = 0b0010;
const SELF_TERMS: u32 = 0b1100;

pub(super) fn solve(settings: Settings, problems: &mut Problems) -> Result<Vec<Option<(f64, Report)>>> {
    let dtype = problems.pairs.values[0].dtype();
    let length = |diameter: f64| if settings.distance == Distance::Squared { diameter.sqrt() } else { diameter };
    let schedule = |survey: &Survey| with_float!(dtype, T => settings.schedule::<T>(length(survey.diameter)));
    let schedules = problems.surveys.iter().map(|survey| survey.as_ref().map_or(Ok(Vec::new()), schedule));
    let schedules = schedules.collect::<Result<Vec<_>>>()?;
    let progress = problems.surveys.iter().zip(&schedules).map(|(survey, schedule)| {
        let (survey, epsilon) = (survey.as_ref()?, schedule.last()?.epsilon);
        Some(Progress::new(settings, dtype, epsilon, survey.diameters.map(length), survey.is_symmetric))
    });
    let mut progress: Vec<_> = progress.collect();

    let mut state = State::new(problems)?;
    let at_step =
        |step: usize| problems.upload(ROLES, |pair, _| schedules[pair].get(step).map_or(0.0, |it| it.epsilon));
    state.update(&at_step(0)?, ALL, 0.0)?;
    for step in 0..schedules.iter().map(Vec::len).max().unwrap_or(0) {
        state.update(&at_step(step)?, ALL, 0.5)?;
    }
    let iterations = if settings.is_annealed {
        vec![0; progress.len()]
    } else {
        state.converge(settings, problems, &mut progress)?
    };
    consult_auction(problems, &mut progress)?;

    let reviews = state.review(&epsilons(problems, &progress, |_, _| true)?)?;
    let with_slopes = epsilons(problems, &progress, |pair, role| role >= 2 || !pair.uses_plan())?;
    state.add_gradients(&with_slopes, &mut problems.slopes)?;
    let conclude = |(pair, progress): (usize, Option<Progress>)| {
        let Some(mut progress) = progress else { return Ok(None) };
        progress.review(reviews[pair], iterations[pair]);
        progress.conclude().map(Some)
    };
    progress.into_iter().enumerate().map(conclude).collect()
}

/// Each pair's last ε for the roles that take part, and 0 for the others, `[B, 4]`.
fn epsilons(
    problems: &Problems,
    progress: &[Option<Progress>],
    takes_part: impl Fn(&Progress, usize) -> bool,
) -> Result<Tensor> {
    let of = |pair: usize, role: usize| progress[pair].as_ref().filter(|&pair| takes_part(pair, role));
    problems.upload(ROLES, |pair, role| of(pair, role).map_or(0.0, |pair| pair.epsilon))
}

/// Bounds the cross terms that are in doubt by an auction, and leaves the gradients of the plans that are to be used.
fn consult_auction(problems: &mut Problems, progress: &mut [Option<Progress>]) -> Result<()> {
    let goal_of = |pair: &Option<Progress>| pair.as_ref()?.auction_goal();
    let Some(goal) = progress.iter().find_map(goal_of) else { return Ok(()) };
    // The auction leaves a pair without a survey alone.
    for (survey, pair) in problems.surveys.iter_mut().zip(&*progress) {
        survey.take_if(|_| goal_of(pair).is_none());
    }
    for (pair, solved) in if_resolved(emd::cuda::solve(goal, problems))?.into_iter().flatten().enumerate() {
        if let (Some((_, plan)), Some(progress)) = (solved, &mut progress[pair]) {
            progress.take_plan(&plan, &problems.weights.select(0, pair)?)?;
        }
    }
    let factor = |pair: usize| progress[pair].as_ref().filter(|it| it.uses_plan()).map_or(0.0, Progress::cost_factor);
    let factors = problems.upload(1, |pair, _| factor(pair))?.unsqueeze(-1)?;
    for slopes in problems.slopes.iter_mut().flatten() {
        *slopes = (&*slopes * &factors)?.reshape(slopes.shape())?.contiguous()?;
    }
    Ok(())
}

struct State {
    pairs: DevicePairs,
    weights: Tensor,
    log_weights: Tensor,
    potentials: Tensor,
    /// Where an update is written. After a review, it holds the updates of the potentials.
    updates: Tensor,
    /// The launches of an update, and its blocks for each cloud.
    parts: Vec<(DevicePairs, Grid)>,
    blocks: usize,
}

impl State {
    fn new(Problems { pairs, weights, .. }: &Problems) -> Result<Self> {
        let size = weights.length(-1)?;
        let (zeros, blocks) = (|| pairs.zeros([pairs.count, ROLES, size], DType::F64), size.div_ceil(WARP));
        // A term has an exponential too, which costs as much as its distance.
        let parts = pairs.parts(pairs.count * blocks, 2 * ROLES * WARP * size, pairs.values[0].dtype())?;
        Ok(Self {
            pairs: pairs.clone(),
            weights: weights.clone(),
            log_weights: weights.clone().ln()?.contiguous()?,
            potentials: zeros()?,
            updates: zeros()?,
            parts: parts.map(|(part, blocks)| (part, Grid::new_3d([blocks, ROLES, 1], [SCAN_THREADS, 1, 1]))).collect(),
            blocks,
        })
    }

    fn softmin(&mut self, epsilons: &Tensor, roles: u32, kept: f64) -> Result<()> {
        self.parts.iter().try_for_each(|(part, grid)| {
            let arguments =
                (&mut self.updates, &self.potentials, &self.log_weights, epsilons, roles, kept, self.blocks);
            part.launch(part.kernel(&SINKHORN, "softmin")?, *grid, arguments)
        })
    }

    /// Updates some roles from the old potentials of all, and keeps a share of the difference.
    fn update(&mut self, epsilons: &Tensor, roles: u32, kept: f64) -> Result<()> {
        self.softmin(epsilons, roles, kept)?;
        std::mem::swap(&mut self.potentials, &mut self.updates);
        Ok(())
    }

    fn review(&mut self, epsilons: &Tensor) -> Result<Vec<[Review; ROLES]>> {
        self.softmin(epsilons, ALL, 0.0)?;
        let Self { pairs, weights, potentials, updates, .. } = &*self;
        let mut findings = pairs.dirty([pairs.count, ROLES, 3], DType::F64)?;
        let arguments = (&mut findings, updates, potentials, weights, epsilons);
        pairs.launch(pairs.kernel(&SINKHORN, "review")?, pairs.block_for_each(ROLES), arguments)?;
        let read = |[term, marginal_error, largest]: [f64; 3]| Review { term, marginal_error, largest };
        Ok(download(&findings)?.as_chunks().0.as_chunks().0.iter().map(|roles| roles.map(read)).collect())
    }

    fn add_gradients(&self, epsilons: &Tensor, [x, y]: &mut [Option<Tensor>; 2]) -> Result<()> {
        if x.is_none() && y.is_none() {
            return Ok(());
        }
        let Self { weights, log_weights, potentials, parts, blocks, .. } = self;
        parts.iter().try_for_each(|(part, grid)| {
            let arguments = (x.as_mut(), y.as_mut(), potentials, weights, log_weights, epsilons, *blocks);
            part.launch(part.kernel(&SINKHORN, "add_gradients")?, *grid, arguments)
        })
    }

    /// Iterates until no pair asks for more, and gives the number of iterations of each.
    fn converge(
        &mut self,
        settings: Settings,
        problems: &Problems,
        progress: &mut [Option<Progress>],
    ) -> Result<Vec<usize>> {
        let (mut counts, mut iterations) = (vec![0; progress.len()], 0);
        let is_cross = |pair: &Progress, role: usize| role < 2 && !pair.is_symmetric;
        let (all, cross) = (epsilons(problems, progress, |_, _| true)?, epsilons(problems, progress, is_cross)?);
        let is_own =
            epsilons(problems, progress, |pair, role| role < 2 && pair.is_symmetric)?.equal(0)?.unsqueeze(-1)?;
        loop {
            let moving = epsilons(problems, progress, |pair, role| pair.iterates[role / 2])?;
            let is_first = iterations == 0;
            for _ in 0..STRETCH.min(settings.max_iterations - iterations) {
                iterations += 1;
                for (roles, kept) in
                    [(ONLY_G, -momentum(iterations)), (ONLY_F, -momentum(iterations)), (SELF_TERMS, 0.5)]
                {
                    self.update(&moving, roles, kept)?;
                }
            }
            // A review needs the plain answer to f. The iterations go on from the g that has overshot.
            let overshot = self.potentials.clone();
            self.potentials = overshot.keep_where(&is_own, overshot.narrow(1, 2..3)?)?.copy()?;
            self.update(&cross, ONLY_G, 0.0)?;
            for ((pair, count), reviews) in progress.iter_mut().zip(&mut counts).zip(self.review(&all)?) {
                if let Some(pair) = pair.as_mut().filter(|pair| is_first || pair.iterates != [false; 2]) {
                    pair.review(reviews, iterations);
                    *count = iterations;
                }
            }
            if progress.iter().flatten().all(|pair| pair.iterates == [false; 2]) {
                return Ok(counts);
            }
            self.potentials = overshot;
        }
    }
}
