//! A source's cheapest sinks, and how they are picked from rows of candidates without a branch.

use tensor_core::cpu::simd::prelude::*;

use crate::search::packet::Vector;
use crate::search::row::{LEAF, Lanes, Row, lesser};

/// A source's cheapest sinks at some time. Prices only rise, so it stays useful for many bids.
#[derive(Clone, Copy)]
pub(in crate::transport::emd) struct Shortlist {
    pub(super) sinks: Row<u32>,
    /// Infinite in places without a sink.
    pub(super) costs: Row<f64>,
    /// No other sink's value is lower.
    pub(super) threshold: f64,
}

impl Shortlist {
    pub(crate) const EMPTY: Self =
        Self { sinks: [0; LEAF], costs: [f64::INFINITY; LEAF], threshold: f64::NEG_INFINITY };

    /// Each sink, with its cost.
    pub(crate) fn entries(self) -> impl Iterator<Item = (usize, f64)> {
        self.sinks.into_iter().map(|sink| sink as usize).zip(self.costs)
    }
}

/// The two cheapest sinks so far in each lane of the leaves.
///
/// Keeping the best 16 of all would take a search and a branch for each candidate. Neighbours lie in different lanes, so about
/// as many are below the first value that finds its lane full.
pub(super) struct Contest {
    /// The value, the cost and the leaf of the first and of the second.
    leaders: [[Row<f64>; 3]; 2],
    /// The least value that has been turned away.
    pub threshold: f64,
}

impl Contest {
    pub(super) const START: Self =
        Self { leaders: [[[f64::INFINITY; LEAF], [f64::INFINITY; LEAF], [0.0; LEAF]]; 2], threshold: f64::INFINITY };

    #[inline(always)]
    pub(super) fn enter<S: Simd>(&mut self, simd: S, leaf: usize, costs: &Row<f64>, prices: &Row<f64>) {
        let mut losers = Vector::<S, f64>::splat(simd, self.threshold);
        for first_lane in (0..LEAF).step_by(Vector::<S, f64>::LEN) {
            let lanes = first_lane..first_lane + Vector::<S, f64>::LEN;
            let cost = Vector::<S, f64>::from_slice(simd, &costs[lanes.clone()]);
            let value = cost + Vector::<S, f64>::from_slice(simd, &prices[lanes.clone()]);
            let mut entry = [value, cost, Vector::<S, f64>::splat(simd, leaf as f64)];
            for leader in &mut self.leaders {
                let wins = entry[0].simd_lt(Vector::<S, f64>::from_slice(simd, &leader[0][lanes.clone()]));
                for (new, row) in entry.iter_mut().zip(leader) {
                    let old = Vector::<S, f64>::from_slice(simd, &row[lanes.clone()]);
                    wins.select(*new, old).store_slice(&mut row[lanes.clone()]);
                    *new = wins.select(old, *new);
                }
            }
            losers = losers.min(entry[0]);
        }
        self.threshold = losers.reduce_min();
    }

    /// The firsts, with seconds that are below the threshold in place of those that are not.
    #[inline(always)]
    pub(super) fn finish(&self) -> Shortlist {
        let ([first, second], threshold) = (&self.leaders, self.threshold);
        let sink = |[_, _, leaves]: &[Row<f64>; 3], lane: usize| leaves[lane] as u32 * LEAF as u32 + lane as u32;
        let mut list = Shortlist { sinks: std::array::from_fn(|lane| sink(first, lane)), costs: first[1], threshold };
        let mut places = Lanes::where_true(|lane| first[0][lane] >= threshold);
        for lane in Lanes::where_true(|lane| second[0][lane] < threshold) {
            match places.next() {
                Some(place) => (list.sinks[place], list.costs[place]) = (sink(second, lane), second[1][lane]),
                None => list.threshold = lesser(list.threshold, second[0][lane]),
            }
        }
        list
    }
}
