//! The sinks' prices, and the search for the sinks that are cheapest to a source.
//!
//! To a source, a sink's *value* is the cost of getting there plus its price. Sinks are named by their slots.

mod branches;
mod shortlist;

use tensor_core::cpu::simd::prelude::*;
use tensor_core::memory::Buffer;
use tensor_core::{Result, with_simd};

pub(super) use shortlist::Shortlist;

use crate::Distance;
use crate::batch::Points;
use crate::search::packet::Vector;
use crate::search::row::{LEAF, Row, greater, lesser};
use crate::search::tree::{Tree, View};
use branches::{Branches, MOST_LEVELS};
use shortlist::Contest;

/// A good sink for a source.
pub(super) struct Offer {
    pub(super) sink: usize,
    pub(super) cost: f64,
    /// No sink's value is lower.
    pub(super) best: f64,
    /// No other sink's value is lower.
    pub(super) second: f64,
}

pub(super) struct Market {
    pub(super) tree: Tree<f64>,
    distance: Distance,
    /// For each slot. Those past the last sink are infinite.
    prices: Buffer<f64>,
    branches: Branches,
}

impl Market {
    pub(super) fn new(sinks: Points<f64>, distance: Distance) -> Result<Self> {
        let tree = Tree::new(sinks, true)?;
        let leaf_count = tree.view().leaf_count();
        let mut prices = Buffer::zeroed(leaf_count * LEAF)?;
        prices[sinks.len()..].fill(f64::INFINITY);
        Ok(Self { branches: Branches::new(tree.view())?, tree, distance, prices })
    }

    #[inline(always)]
    pub(super) fn price(&self, sink: usize) -> f64 {
        self.prices[sink]
    }

    #[inline(always)]
    pub(super) fn raise(&mut self, sink: usize, price: f64) {
        self.prices[sink] = greater(self.prices[sink], price);
    }

    /// Shortlists from before are then void.
    pub(super) fn clear_prices(&mut self) {
        self.prices[..self.tree.view().len].fill(0.0);
    }

    /// An offer whose value is within `slack` of the best. The shortlist is renewed only if it has none.
    ///
    /// Searches pass over more of the tree after [`Market::survey`], but are right without it.
    #[inline(always)]
    pub(super) fn offer<S: Simd>(
        &self,
        simd: S,
        source: &[f64],
        shortlist: &mut Shortlist,
        slack: f64,
    ) -> (Offer, bool) {
        let mut was_renewed = false;
        loop {
            let mut values = shortlist.costs;
            for (values, sinks) in
                values.chunks_exact_mut(Vector::<S, f64>::LEN).zip(shortlist.sinks.chunks_exact(Vector::<S, f64>::LEN))
            {
                let prices = Vector::<S, f64>::from_fn(
                    simd,
                    #[inline(always)]
                    |lane| self.prices[sinks[lane] as usize],
                );
                (Vector::<S, f64>::from_slice(simd, values) + prices).store_slice(values);
            }
            let (best, place) = take_least(simd, &mut values);
            if was_renewed || best <= shortlist.threshold + slack {
                let (best, second) =
                    (lesser(best, shortlist.threshold), lesser(least(simd, &values), shortlist.threshold));
                let (sink, cost) = (shortlist.sinks[place] as usize, shortlist.costs[place]);
                return (Offer { sink, cost, best, second }, was_renewed);
            }
            *shortlist = self.shortlist(source);
            was_renewed = true;
        }
    }

    /// Brings the nodes' lowest prices up to date.
    pub(super) fn survey(&mut self) {
        with_simd!(_ => self.branches.survey(self.prices.as_chunks().0));
    }

    #[inline(never)]
    fn shortlist(&self, source: &[f64]) -> Shortlist {
        let view = self.tree.view();
        with_simd!(simd => match view.in_space().filter(|_| self.distance == Distance::Euclidean) {
            Some(view) => self.search(simd, view, &source[..3], Distance::Euclidean),
            None => self.search(simd, view, source, self.distance),
        })
    }

    /// Goes depth first, to the most promising child that is left.
    #[inline(always)]
    fn search<S: Simd>(&self, simd: S, view: View<f64>, source: &[f64], distance: Distance) -> Shortlist {
        let (prices, mut contest) = (self.prices.as_chunks().0, Contest::START);
        if view.is_flat() {
            for (leaf, prices) in prices.iter().enumerate() {
                contest.enter(simd, leaf, &costs(simd, view.axes(leaf), source, distance), prices);
            }
            return contest.finish();
        }
        let (mut path, mut depth) = ([(0, self.branches.bounds(simd, 0, source, distance)); MOST_LEVELS], 0usize);
        while let Some((branch, bounds)) = path.get_mut(depth) {
            let (branch, (bound, lane)) = (&self.branches.all[*branch], take_least(simd, bounds));
            let child = branch.children[lane] as usize;
            if bound >= contest.threshold {
                depth = depth.wrapping_sub(1);
            } else if branch.is_leaf(lane) {
                contest.enter(simd, child, &costs(simd, view.axes(child), source, distance), &prices[child]);
            } else {
                depth += 1;
                path[depth] = (child, self.branches.bounds(simd, child, source, distance));
            }
        }
        contest.finish()
    }
}

/// From a source to each sink of a leaf.
#[inline(always)]
fn costs<S: Simd>(simd: S, axes: &[Row<f64>], source: &[f64], distance: Distance) -> Row<f64> {
    let mut costs = [0.0; LEAF];
    for (costs, first_lane) in costs.chunks_exact_mut(Vector::<S, f64>::LEN).zip((0..).step_by(Vector::<S, f64>::LEN)) {
        let mut sums = Vector::<S, f64>::splat(simd, 0.0);
        for (row, &value) in axes.iter().zip(source) {
            let gaps = Vector::<S, f64>::from_slice(simd, &row[first_lane..][..costs.len()]) - value;
            sums += if distance == Distance::Manhattan { gaps.abs() } else { gaps * gaps };
        }
        (if distance == Distance::Euclidean { sums.sqrt() } else { sums }).store_slice(costs);
    }
    costs
}

#[inline(always)]
fn least<S: Simd>(simd: S, row: &Row<f64>) -> f64 {
    let mut least = Vector::<S, f64>::splat(simd, f64::INFINITY);
    for values in row.chunks_exact(Vector::<S, f64>::LEN) {
        least = least.min(Vector::<S, f64>::from_slice(simd, values));
    }
    least.reduce_min()
}

/// The least value of a row and its first lane, where it leaves infinity.
#[inline(always)]
fn take_least<S: Simd>(simd: S, row: &mut Row<f64>) -> (f64, usize) {
    let (none, least, mut bits) = (Vector::<S, f64>::splat(simd, f64::INFINITY), least(simd, row), 0);
    for (index, values) in row.chunks_exact(Vector::<S, f64>::LEN).enumerate() {
        bits |=
            Vector::<S, f64>::from_slice(simd, values).simd_eq(least).to_bitmask() << (index * Vector::<S, f64>::LEN);
    }
    let lane = bits.trailing_zeros() as usize % LEAF;
    // Writing the one lane would stall the next load of its vector.
    for (index, values) in row.chunks_exact_mut(Vector::<S, f64>::LEN).enumerate() {
        let lanes = Vector::<S, f64>::from_fn(simd, |lane| (index * Vector::<S, f64>::LEN + lane) as f64);
        lanes.simd_eq(lane as f64).select(none, Vector::<S, f64>::from_slice(simd, values)).store_slice(values);
    }
    (least, lane)
}
