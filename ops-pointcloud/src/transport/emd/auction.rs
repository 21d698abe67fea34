//! Bertsekas's auction with ε-scaling, for masses of any size.
//!
//! A source with mass to place sends all of it to its cheapest sink, and names a *level*: the value up to which it will
//! stay, which is at most ε above any other sink's. Its bid at a sink is its level less its cost. An overfull sink
//! sends back the mass of the lowest bids, and the price of a full sink is the lowest bid that it holds.
//!
//! When no mass is left, every lot lies within ε of its source's best value, and so the plan within ε of the optimum.
//! Each phase cuts ε, and starts from the prices of the one before. Masses are integers, so none is lost to rounding.

use tensor_core::cpu::parallel;
use tensor_core::cpu::simd::prelude::*;
use tensor_core::memory::Buffer;
use tensor_core::{Result, with_simd};

use super::list::List;
use super::market::{Market, Shortlist};
use super::phases::Review;
use crate::Distance;
use crate::batch::Points;
use crate::search::row::{greater, lesser};

/// Ends a list of lots.
const NONE: u32 = u32::MAX;
/// The sources in one job of a review.
const JOB: usize = 256;
/// The most bids in a round. In longer ones, prices would outrun the shortlists that were renewed at the start.
const ROUND: usize = 512;
/// After a round with this many searches, those of the next are worth sharing among threads.
const SHARED_SEARCHES: usize = 32;

/// Mass that goes from a source to a sink, both given by their indices.
#[derive(Clone, Copy)]
pub(super) struct Flow {
    pub(super) ends: [u32; 2],
    pub(super) mass: u64,
    pub(super) cost: f64,
}

struct Source {
    /// The mass that it has yet to place. A source with any is waiting.
    excess: u64,
    level: f64,
    lot_count: u32,
}

struct Sink {
    /// Its capacity less the mass of its lots.
    room: i64,
    first_lot: u32,
}

/// The mass of one source at one sink.
#[derive(Clone, Copy)]
struct Lot {
    mass: u64,
    cost: f64,
    source: u32,
    /// The sink's next lot, or the next unused one.
    next: u32,
}

pub(super) struct Auction<'a> {
    points: Points<'a, f64>,
    market: Market,
    sources: List<Source>,
    shortlists: List<Shortlist>,
    sinks: List<Sink>,
    lots: List<Lot>,
    first_unused_lot: u32,
    waiting: Queue,
    /// The most by which one bid may raise a price.
    range: f64,
    /// The share of all mass that one unit is.
    unit: f64,
}

impl<'a> Auction<'a> {
    /// The masses are positive, and those of both sides have one total.
    pub(super) fn new(
        [sources, sinks]: [Points<'a, f64>; 2],
        [supplies, capacities]: [&[u64]; 2],
        distance: Distance,
        range: f64,
    ) -> Result<Self> {
        let market = Market::new(sinks, distance)?;
        let sink = |slot| Sink { room: capacities[market.tree.view().index(slot)].cast_signed(), first_lot: NONE };
        let mut waiting = Queue { sources: Buffer::dirty(sources.len())?, first: 0, len: 0 };
        (0..sources.len()).for_each(|source| waiting.push(source));
        let source = |index: usize| Source { excess: supplies[index], level: 0.0, lot_count: 0 };
        Ok(Self {
            points: sources,
            sources: List::from_fn(sources.len(), source)?,
            shortlists: List::from_fn(sources.len(), |_| Shortlist::EMPTY)?,
            sinks: List::from_fn(sinks.len(), sink)?,
            lots: List::with_capacity(sources.len() + sinks.len())?,
            first_unused_lot: NONE,
            market,
            waiting,
            range,
            unit: 1.0 / supplies.iter().sum::<u64>() as f64,
        })
    }

    /// Sets each source's level to its best value over all sinks, and measures the plan against those.
    pub(super) fn review(&mut self) -> Review {
        self.market.survey();
        let (market, points) = (&self.market, self.points);
        let jobs = self.sources.chunks_mut(JOB).zip(self.shortlists.chunks_mut(JOB)).enumerate();
        parallel::for_each(jobs, |(job, (sources, shortlists))| {
            with_simd!(simd => for (index, (source, shortlist)) in (job * JOB..).zip(sources.iter_mut().zip(shortlists)) {
                source.level = market.offer(simd, points.point(index), shortlist, 0.0).0.best;
            });
        });
        let unplaced = self.sources.iter().map(|source| source.excess as f64 * source.level).sum();
        let mut review = Review { unplaced, ..Review::default() };
        for (sink, lot) in self.placed_lots() {
            let value = lot.cost + self.market.price(sink);
            review.cost += lot.mass as f64 * lot.cost;
            let gap = value - self.sources[lot.source as usize].level;
            review.gap += lot.mass as f64 * gap;
            review.widest_gap = review.widest_gap.max(gap);
            review.scale = review.scale.max(value);
            review.longest = review.longest.max(lot.cost);
            review.moved += if lot.cost > 0.0 { lot.mass as f64 } else { 0.0 };
        }
        let sums = [review.cost, review.unplaced, review.gap, review.moved];
        let [cost, unplaced, gap, moved] = sums.map(|sum| sum * self.unit);
        Review { cost, unplaced, gap, moved, ..review }
    }

    /// Keeps the plan, sets all prices to 0, and reviews it.
    pub(super) fn restart(&mut self, range: f64) {
        self.range = range;
        self.market.clear_prices();
        self.shortlists.fill(Shortlist::EMPTY);
        self.review();
    }

    /// Places all mass to within `epsilon`, and counts the bids. A [review](Auction::review) must come first.
    pub(super) fn run_phase(&mut self, epsilon: f64) -> Result<usize> {
        self.sources.iter_mut().for_each(|source| source.level += epsilon);
        for sink in 0..self.sinks.len() {
            let (mut previous, mut place) = (NONE, self.sinks[sink].first_lot);
            while let Some(&lot) = self.lots.get(place as usize) {
                if self.bid_of(lot) < self.market.price(sink) {
                    self.send_back(sink, previous, place, lot.mass);
                } else {
                    previous = place;
                }
                place = lot.next;
            }
        }
        with_simd!(simd => self.take_bids(simd, epsilon))
    }

    #[inline(always)]
    fn take_bids<S: Simd>(&mut self, simd: S, epsilon: f64) -> Result<usize> {
        // A survey costs about as much as this many searches gain by it.
        let (survey_period, mut unsurveyed, mut searches, mut bids) = (self.sinks.len().div_ceil(32), 0, 0, 0);
        while self.waiting.len > 0 {
            parallel::ensure_not_interrupted()?;
            let count = self.waiting.len.min(ROUND.min(self.sinks.len() / 16).max(1));
            searches = if searches >= SHARED_SEARCHES { self.renew_shortlists(count, epsilon)? } else { 0 };
            for _ in 0..count {
                let source = self.waiting.pop().expect("so many are waiting");
                searches += usize::from(self.bid(simd, source, epsilon)?);
            }
            (bids, unsurveyed) = (bids + count, unsurveyed + searches);
            if unsurveyed >= survey_period {
                self.market.survey();
                unsurveyed = 0;
            }
        }
        Ok(bids)
    }

    /// Searches on all threads for those of the next `count` bidders who would have to, and counts them. The bids still come one
    /// after another, so no result depends on the threads.
    fn renew_shortlists(&mut self, count: usize, epsilon: f64) -> Result<usize> {
        let mut renewed = List::from_fn(count, |_| None)?;
        parallel::for_each(renewed.chunks_mut(SHARED_SEARCHES / 4).enumerate(), |(job, renewed)| {
            with_simd!(simd => for (place, renewed) in (job * (SHARED_SEARCHES / 4)..).zip(renewed) {
                let source = self.waiting.get(place);
                let mut shortlist = self.shortlists[source];
                *renewed = self.market.offer(simd, self.points.point(source), &mut shortlist, epsilon / 2.0).1.then_some((source, shortlist));
            });
        });
        renewed.iter().flatten().for_each(|&(source, shortlist)| self.shortlists[source] = shortlist);
        Ok(renewed.iter().flatten().count())
    }

    /// Keeps the plan, and raises the price of each sink that a source prefers to one of its own by more than `slack`.
    ///
    /// This is Bellman and Ford's method. For an optimal plan it comes to rest at prices that prove it so, which spares
    /// the remaining phases. Otherwise it stops after `steps`.
    pub(super) fn prove(&mut self, slack: f64, mut steps: usize) -> Result<()> {
        // Here a source's level is the greatest value of its lots.
        let mut is_waiting = Buffer::<bool>::zeroed(self.sources.len())?;
        (0..self.sinks.len()).for_each(|sink| self.wake_holders(sink, &mut is_waiting));
        while let Some(source) = self.waiting.pop() {
            let Some(steps_left) = steps.checked_sub(1) else { continue };
            (steps, is_waiting[source]) = (steps_left, false);
            let level = self.sources[source].level;
            for (sink, cost) in self.shortlists[source].entries() {
                if cost + self.market.price(sink) < level - slack {
                    self.market.raise(sink, level - cost);
                    self.wake_holders(sink, &mut is_waiting);
                }
            }
        }
        Ok(())
    }

    /// Lifts the levels of a sink's sources to their lots' values, and has those that rose wait.
    fn wake_holders(&mut self, sink: usize, is_waiting: &mut [bool]) {
        let mut place = self.sinks[sink].first_lot;
        while let Some(lot) = self.lots.get(place as usize) {
            let (source, value) = (lot.source as usize, lot.cost + self.market.price(sink));
            if value > self.sources[source].level {
                self.sources[source].level = value;
                if !std::mem::replace(&mut is_waiting[source], true) {
                    self.waiting.push(source);
                }
            }
            place = lot.next;
        }
    }

    pub(super) fn flows(&self) -> Result<List<Flow>> {
        let mut flows = List::with_capacity(self.placed_lots().count())?;
        for (sink, Lot { mass, cost, source, .. }) in self.placed_lots() {
            flows.push(Flow { ends: [source, self.market.tree.view().index(sink) as u32], mass, cost })?;
        }
        Ok(flows)
    }

    /// Gives whether the source had to search the market.
    #[inline(always)]
    fn bid<S: Simd>(&mut self, simd: S, index: usize, epsilon: f64) -> Result<bool> {
        let (offer, has_searched) =
            self.market.offer(simd, self.points.point(index), &mut self.shortlists[index], epsilon / 2.0);
        let own = self.lots_of(offer.sink).find(|(_, lot)| lot.source as usize == index).map(|(place, _)| place);
        let (source, sink) = (&mut self.sources[index], &mut self.sinks[offer.sink]);
        // The level holds for all of a source's lots, and to those at other sinks this one is the rival.
        let has_other_lots = source.lot_count > u32::from(own.is_some());
        let rival = if has_other_lots { offer.best } else { lesser(offer.second, offer.best + self.range) };
        source.level = greater(source.level, rival + epsilon);
        let mass = std::mem::take(&mut source.excess);
        sink.room -= mass.cast_signed();
        if let Some(place) = own {
            self.lots[place as usize].mass += mass;
        } else {
            let lot = Lot { mass, cost: offer.cost, source: index as u32, next: sink.first_lot };
            source.lot_count += 1;
            if let Some(unused) = self.lots.get_mut(self.first_unused_lot as usize) {
                sink.first_lot = self.first_unused_lot;
                self.first_unused_lot = std::mem::replace(unused, lot).next;
            } else {
                sink.first_lot = self.lots.len() as u32;
                self.lots.push(lot)?;
            }
        }
        self.settle(offer.sink);
        Ok(has_searched)
    }

    /// Sends back what a sink has too much, and sets its price if it is full.
    fn settle(&mut self, sink: usize) {
        while let Ok(surplus) = u64::try_from(-self.sinks[sink].room) {
            let (mut lowest, mut previous) = ((f64::INFINITY, NONE, NONE), NONE);
            for (place, lot) in self.lots_of(sink) {
                lowest = if self.bid_of(lot) <= lowest.0 { (self.bid_of(lot), previous, place) } else { lowest };
                previous = place;
            }
            let (bid, previous, place) = lowest;
            if surplus == 0 {
                return self.market.raise(sink, bid);
            }
            self.send_back(sink, previous, place, surplus.min(self.lots[place as usize].mass));
        }
    }

    /// Returns `mass` from the lot at `place`, which follows `previous` in the sink's list, to its source.
    fn send_back(&mut self, sink: usize, previous: u32, place: u32, mass: u64) {
        let (lot, sink) = (&mut self.lots[place as usize], &mut self.sinks[sink]);
        let source = &mut self.sources[lot.source as usize];
        if source.excess == 0 {
            self.waiting.push(lot.source as usize);
        }
        source.excess += mass;
        sink.room += mass.cast_signed();
        lot.mass -= mass;
        if lot.mass == 0 {
            source.lot_count -= 1;
            let next = std::mem::replace(&mut lot.next, self.first_unused_lot);
            self.first_unused_lot = place;
            *self.lots.get_mut(previous as usize).map_or(&mut sink.first_lot, |lot| &mut lot.next) = next;
        }
    }

    fn bid_of(&self, lot: Lot) -> f64 {
        self.sources[lot.source as usize].level - lot.cost
    }

    /// A sink's lots, with their places.
    fn lots_of(&self, sink: usize) -> impl Iterator<Item = (u32, Lot)> {
        let at = |place: u32| Some((place, *self.lots.get(place as usize)?));
        std::iter::successors(at(self.sinks[sink].first_lot), move |(_, lot)| at(lot.next))
    }

    /// Every lot, with its sink.
    fn placed_lots(&self) -> impl Iterator<Item = (usize, Lot)> {
        (0..self.sinks.len()).flat_map(|sink| self.lots_of(sink).map(move |(_, lot)| (sink, lot)))
    }
}

/// A ring with room for every source. Taking turns lets small masses gather before they move on.
struct Queue {
    sources: Buffer<u32>,
    first: usize,
    len: usize,
}

impl Queue {
    fn push(&mut self, source: usize) {
        let place = self.wrap(self.first + self.len);
        self.sources[place] = source as u32;
        self.len += 1;
    }

    fn pop(&mut self) -> Option<usize> {
        self.len = self.len.checked_sub(1)?;
        let source = self.sources[self.first];
        self.first = self.wrap(self.first + 1);
        Some(source as usize)
    }

    /// The source that has so many before it.
    fn get(&self, place: usize) -> usize {
        self.sources[self.wrap(self.first + place)] as usize
    }

    fn wrap(&self, place: usize) -> usize {
        place.checked_sub(self.sources.len()).unwrap_or(place)
    }
}
