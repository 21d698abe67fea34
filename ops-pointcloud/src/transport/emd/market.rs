//! The sinks' prices, and the search for the sinks that are cheapest to a source.
//!
//! To a source, a sink's *value* is the cost of getting there plus its price. Sinks are named by their slots.

use tensor_core::memory::Buffer;
use tensor_core::{Result, with_simd};

use crate::Distance;
use crate::batch::Points;
use crate::search::row::{LEAF, Lanes, Row, fold, greater, lesser};
use crate::search::tree::{Node, Search, Tree, View};

/// The sinks that a source remembers.
const SHORTLIST: usize = LEAF;

/// A source's cheapest sinks at some time. Prices only rise, so it stays useful for many bids.
#[derive(Clone, Copy)]
pub(super) struct Shortlist {
    sinks: [u32; SHORTLIST],
    /// Infinite in places without a sink.
    costs: [f64; SHORTLIST],
    /// No other sink's value is lower.
    threshold: f64,
}

impl Shortlist {
    pub(super) const EMPTY: Self =
        Self { sinks: [0; SHORTLIST], costs: [f64::INFINITY; SHORTLIST], threshold: f64::NEG_INFINITY };

    /// Each sink, with its cost.
    pub(super) fn entries(self) -> impl Iterator<Item = (usize, f64)> {
        self.sinks.into_iter().map(|sink| sink as usize).zip(self.costs)
    }
}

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
    /// The lowest price in each node.
    lowest: Buffer<f64>,
}

impl Market {
    pub(super) fn new(sinks: Points<f64>, distance: Distance) -> Result<Self> {
        let tree = Tree::new(sinks, true)?;
        let leaf_count = tree.view().leaf_count();
        let mut prices = Buffer::zeroed(leaf_count * LEAF)?;
        prices[sinks.len()..].fill(f64::INFINITY);
        Ok(Self { tree, distance, prices, lowest: Buffer::zeroed(2 * leaf_count - 1)? })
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
    pub(super) fn offer(&self, source: &[f64], shortlist: &mut Shortlist, slack: f64) -> (Offer, bool) {
        let mut was_renewed = false;
        loop {
            let (mut place, mut best, mut second) = (0, f64::INFINITY, f64::INFINITY);
            for (index, (&sink, &cost)) in shortlist.sinks.iter().zip(&shortlist.costs).enumerate() {
                let value = cost + self.prices[sink as usize];
                place = std::hint::select_unpredictable(value < best, index, place);
                (best, second) = (lesser(best, value), lesser(second, greater(best, value)));
            }
            if was_renewed || best <= shortlist.threshold + slack {
                let [best, second] = [best, second].map(|value| lesser(value, shortlist.threshold));
                let (sink, cost) = (shortlist.sinks[place] as usize, shortlist.costs[place]);
                return (Offer { sink, cost, best, second }, was_renewed);
            }
            *shortlist = self.shortlist(source);
            was_renewed = true;
        }
    }

    /// Brings the nodes' lowest prices up to date.
    pub(super) fn survey(&mut self) {
        self.survey_node(self.tree.view().root());
    }

    fn survey_node(&mut self, node: Node) -> f64 {
        let lowest = match node.children() {
            Some([left, right]) => lesser(self.survey_node(left), self.survey_node(right)),
            None => fold(self.prices.as_chunks().0[node.leaves().start], lesser),
        };
        self.lowest[node.id()] = lowest;
        lowest
    }

    #[inline(never)]
    fn shortlist(&self, source: &[f64]) -> Shortlist {
        let view = self.tree.view();
        with_simd!(_ => match view.in_space().filter(|_| self.distance == Distance::Euclidean) {
            Some(view) => self.search(view, source, Distance::Euclidean),
            None => self.search(view, source, self.distance),
        })
    }

    #[inline(always)]
    fn search(&self, view: View<f64>, source: &[f64], distance: Distance) -> Shortlist {
        let (prices, values) = (self.prices.as_chunks().0, [f64::INFINITY; SHORTLIST]);
        let list = Shortlist { threshold: f64::INFINITY, ..Shortlist::EMPTY };
        let mut search = Cheapest { view, source, distance, prices, lowest: &self.lowest, list, values };
        view.search(&mut search);
        search.list
    }
}

struct Cheapest<'a> {
    view: View<'a, f64>,
    source: &'a [f64],
    distance: Distance,
    prices: &'a [Row<f64>],
    lowest: &'a [f64],
    /// Its threshold is the greatest of `values`.
    list: Shortlist,
    values: [f64; SHORTLIST],
}

impl Search for Cheapest<'_> {
    type Bound = f64;

    #[inline(always)]
    fn bound(&self, node: Node) -> f64 {
        self.distance.finish(self.view.sum_to_box(node, self.source, self.distance)) + self.lowest[node.id()]
    }

    #[inline(always)]
    fn matters(&self, value: f64) -> bool {
        value < self.list.threshold
    }

    #[inline(always)]
    fn is_more_promising(first: f64, second: f64) -> bool {
        first < second
    }

    #[inline(always)]
    fn scan(&mut self, leaf: usize) {
        let (sums, prices) = (self.view.sums_to_leaf(leaf, self.source, self.distance), &self.prices[leaf]);
        // Comparing sums spares the roots of the many that fail.
        let may_enter = |lane: usize| {
            let room = self.list.threshold - prices[lane];
            sums[lane] <= if self.distance == Distance::Euclidean { room * room.abs() } else { room }
        };
        for lane in self.view.lanes_where(leaf, may_enter) {
            let cost = self.distance.finish(sums[lane]);
            if cost + prices[lane] < self.list.threshold {
                let place = Lanes::where_true(|place| self.values[place] == self.list.threshold).next().unwrap_or(0);
                (self.list.sinks[place], self.list.costs[place]) = ((leaf * LEAF + lane) as u32, cost);
                for (index, value) in self.values.iter_mut().enumerate() {
                    *value = if index == place { cost + prices[lane] } else { *value };
                }
                self.list.threshold = fold(self.values, greater);
            }
        }
    }
}
