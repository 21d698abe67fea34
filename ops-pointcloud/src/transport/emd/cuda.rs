//! The earth mover's distances of a batch on a CUDA device, within a tolerance.
//!
//! The host waits once or twice in each phase, for the bounds by which it sets the next ε.

use tensor_core::cuda::{self, Grid};
use tensor_core::{DType, Order, Result, Tensor};

use super::phases::{Goal, Next, Phases, Review, UNITS, unfitness};
use super::plan::Plan;
use crate::device::{DevicePairs, POINTS, SCAN_THREADS, SCAN_WARPS, SPACES, WARP, download};
use crate::transport::cuda::{Problems, Survey};

cuda::program! {
    static AUCTION: cuda::FLOATS =
        [POINTS, include_str!("market.cu"), include_str!("auction.cu"), include_str!("plan.cu")], variants = SPACES;
}

/// The 64-bit words in the kernels' structs.
const SOURCE_WORDS: usize = 36;
const SINK_WORDS: usize = 2;
const LOT_WORDS: usize = 4;
const COUNTER_WORDS: usize = 4;
const MOST_WARPS: usize = 16;
/// So many rounds of bids from shortlists take less than a launch's [allowance](DevicePairs::allowance).
const ROUNDS: usize = 1 << 13;

pub(crate) fn solve(goal: Goal, problems: &mut Problems) -> Result<Vec<Option<(f64, Plan)>>> {
    let side = side_of_sources(&problems.surveys);
    let phases = |survey: &Survey| Phases::new(goal, survey.diameter, survey.diameters[1 - side]);
    let unfinished = problems.surveys.iter().map(|survey| survey.as_ref().map(phases).transpose());
    let mut unfinished = unfinished.collect::<Result<Vec<_>>>()?;
    let epsilons = |unfinished: &[Option<Phases>]| {
        problems.upload(2, |pair, column| unfinished[pair].as_ref().map_or(0.0, |it| [it.epsilon, it.range][column]))
    };

    let mut auction = Auction::open(problems, side)?;
    let reviews = auction.review(&epsilons(&unfinished)?)?;
    unfinished.iter_mut().zip(reviews).for_each(|(phases, review)| phases.iter_mut().for_each(|it| it.begin(review)));
    let mut bounds = vec![None; unfinished.len()];
    while unfinished.iter().any(Option::is_some) {
        let (current, mut restarts) = (epsilons(&unfinished)?, vec![false; unfinished.len()]);
        auction.run_phase(&current, |pair| unfinished[pair].is_some())?;
        for (pair, review) in auction.review(&current)?.into_iter().enumerate() {
            let Some(phases) = &mut unfinished[pair] else { continue };
            match phases.end(review)? {
                Next::Phase => {}
                Next::Restart => restarts[pair] = true,
                Next::Done(gap) => {
                    bounds[pair] = Some([(review.cost - gap).clamp(0.0, review.cost), review.cost]);
                    unfinished[pair] = None;
                }
            }
        }
        if restarts.contains(&true) {
            auction.clear_prices(&problems.upload(1, |pair, _| restarts[pair].into())?)?;
            auction.review(&current)?;
        }
    }

    let (entries, tables) = (auction.entries.clone(), auction.write_plans(&mut problems.slopes)?);
    let plan = |pair: usize, [lower, upper]: [f64; 2]| {
        let [x_indices, y_indices, masses] = tables.each_ref().map(|it| it.select(0, pair)?.narrow(0, ..entries[pair]));
        Ok((upper, Plan { x_indices: x_indices?, y_indices: y_indices?, masses: masses?, lower, upper }))
    };
    bounds.into_iter().enumerate().map(|(pair, bounds)| bounds.map(|bounds| plan(pair, bounds)).transpose()).collect()
}

/// One side bids in all pairs: the one that suits more of them.
fn side_of_sources(surveys: &[Option<Survey>]) -> usize {
    let prefers_y = |Survey { heaviest, lengths, diameters, .. }: &Survey| {
        let as_sinks = |side: usize| unfitness(heaviest[side], lengths[side], diameters[side], lengths[1 - side]);
        if as_sinks(0) < as_sinks(1) { 1 } else { -1 }
    };
    (surveys.iter().flatten().map(prefers_y).sum::<i64>() > 0).into()
}

/// The auctions of all pairs. The tensors hold the structs of `market.cu`.
struct Auction {
    pairs: DevicePairs,
    side: usize,
    sources: Tensor,
    sinks: Tensor,
    prices: Tensor,
    counters: Tensor,
    lots: Tensor,
    /// The lots that each pair has room for, and those that it uses.
    capacity: usize,
    entries: Vec<usize>,
}

impl Auction {
    fn open(Problems { pairs, weights, .. }: &Problems, side: usize) -> Result<Self> {
        let (count, [sources, sinks]) = (pairs.count, [side, 1 - side].map(|side| pairs.sizes[side]));
        let mut auction = Self {
            pairs: pairs.clone(),
            side,
            sources: pairs.zeros([count, sources, SOURCE_WORDS], DType::I64)?,
            sinks: pairs.zeros([count, sinks, SINK_WORDS], DType::I64)?,
            prices: pairs.zeros([count, sinks], DType::F64)?,
            counters: pairs.zeros([count, COUNTER_WORDS], DType::I64)?,
            lots: pairs.zeros([sources + sinks, count, LOT_WORDS], DType::I64)?,
            capacity: sources + sinks,
            entries: vec![0; count],
        };
        let Self { sources, sinks, prices, counters, .. } = &mut auction;
        let arguments = (sources, sinks, prices, counters, weights, side, UNITS);
        pairs.launch(pairs.kernel(&AUCTION, "open_auction")?, pairs.block_for_each(1), arguments)?;
        Ok(auction)
    }

    /// Sets the levels, and measures the plans against them.
    fn review(&mut self, epsilons: &Tensor) -> Result<Vec<Review>> {
        let Self { pairs, side, sources, prices, counters, lots, capacity, .. } = self;
        let rows = pairs.count * pairs.sizes[*side];
        for (part, blocks) in pairs.parts(rows.div_ceil(SCAN_WARPS), SCAN_WARPS * pairs.sizes[1 - *side], DType::F64)? {
            let arguments = (&mut *sources, &*prices, epsilons, *side, rows);
            part.launch(pairs.kernel(&AUCTION, "set_levels")?, Grid::new(blocks, SCAN_THREADS), arguments)?;
        }
        let mut findings = pairs.dirty([pairs.count, 7], DType::F64)?;
        let arguments = (&mut findings, &*sources, &*prices, &*counters, &*lots, *side, *capacity);
        pairs.launch(pairs.kernel(&AUCTION, "review")?, pairs.block_for_each(1), arguments)?;
        let read = |&[cost, unplaced, gap, widest_gap, scale, longest, moved]: &[f64; 7]| Review {
            cost,
            unplaced,
            gap,
            widest_gap,
            scale,
            longest,
            moved,
        };
        Ok(download(&findings)?.as_chunks().0.iter().map(read).collect())
    }

    /// Sets the prices of the pairs whose number in `restarts` is not 0 back to 0.
    fn clear_prices(&mut self, restarts: &Tensor) -> Result<()> {
        let Self { pairs, side, sources, prices, .. } = self;
        let arguments = (sources, prices, restarts, *side);
        pairs.launch(pairs.kernel(&AUCTION, "clear_prices")?, pairs.block_for_each(1), arguments)
    }

    /// Places all mass of the pairs that take part.
    fn run_phase(&mut self, epsilons: &Tensor, takes_part: impl Fn(usize) -> bool) -> Result<()> {
        let Self { pairs, side, sources, sinks, prices, counters, lots, capacity, entries } = self;
        let warps = pairs.sizes[*side].div_ceil(64).min(MOST_WARPS);
        let [multiprocessors, allowed] = pairs.allowance(DType::F64)?;
        let rounds = (ROUNDS / pairs.count.div_ceil(multiprocessors).max(1)).max(1);
        let scan_rounds = (ROUNDS * warps * pairs.sizes[1 - *side]).div_ceil(allowed).min(ROUNDS);
        let mut starts = true;
        loop {
            let (sources, sinks, prices) = (&mut *sources, &mut *sinks, &mut *prices);
            let arguments = (
                sources,
                sinks,
                prices,
                &mut *counters,
                &mut *lots,
                epsilons,
                *side,
                starts,
                *capacity,
                rounds,
                scan_rounds,
            );
            pairs.launch(pairs.kernel(&AUCTION, "run_phase")?, Grid::new(pairs.count, warps * WARP), arguments)?;
            let mut is_over = true;
            for (pair, &[_, first, end, used]) in download::<i64>(counters)?.as_chunks().0.iter().enumerate() {
                is_over &= first == end || !takes_part(pair);
                entries[pair] = used as usize;
            }
            if is_over {
                return Ok(());
            }
            if entries.iter().any(|used| used + warps > *capacity) {
                *lots = Tensor::cat(&[&*lots, &pairs.zeros(lots.shape(), DType::I64)?], 0)?.contiguous()?;
                *capacity *= 2;
            }
            starts = false;
        }
    }

    /// The indices in x and in y and the masses, `[B, capacity]`, with each pair's entries first and in order.
    fn write_plans(self, [x, y]: &mut [Option<Tensor>; 2]) -> Result<[Tensor; 3]> {
        let Self { pairs, side, counters, lots, capacity, .. } = self;
        let (table, grid) = (|dtype| pairs.dirty([pairs.count, capacity], dtype), Grid::cover(pairs.count * capacity));
        let mut keys = table(DType::I64)?;
        pairs.launch(pairs.kernel(&AUCTION, "rank_lots")?, grid, (&mut keys, &lots, side, pairs.count, capacity))?;
        let order = keys.sort(1, Order::Ascending)?.1;
        let mut tables = [table(DType::I64)?, table(DType::I64)?, table(DType::F64)?];
        let ([of_x, of_y, masses], x, y) = (&mut tables, x.as_mut(), y.as_mut());
        let arguments = (of_x, of_y, masses, x, y, &order, &counters, &lots, side, pairs.count, capacity);
        pairs.launch(pairs.kernel(&AUCTION, "write_plan")?, grid, arguments)?;
        Ok(tables)
    }
}
