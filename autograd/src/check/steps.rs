//! The steps of a leak check, between which the meters are read.
//!
//! If the heap or RSS rises, all steps so far count as warm-up and as many run again. Lazy set-up rises once, but a
//! leak or a `Vec` that doubles rises every time, so three failed rounds are a leak. No tolerance is added and no slope
//! is fitted. Readings go into memory that was reserved beforehand.

use tensor_core::call::Line;
use tensor_core::memory::{self, Account, MIB};
use tensor_core::{Device, Result, cuda, ensure};

use super::{LeakCheck, LeakReport, Meter, Reading, heap, lines};

pub(super) type Progress = fn(usize, usize);

const FLOOR_READINGS: usize = 8;
const ROUNDS: usize = 3;
const RSS_ALLOWANCE: i64 = 4 * MIB as i64;
const CHART_POINTS: usize = 200;

/// One turn of a checked loop.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Step {
    /// Counts from 0, through warm-up and on.
    pub index: usize,
    /// Whether the reading after this step is compared with others. A loop over varying shapes should use one fixed
    /// shape in these steps, so that a layer may keep its last plan.
    pub gives_floor: bool,
}

/// The least readings at the end of a stretch of steps. The ledger is exact, so its last reading serves.
#[derive(Clone, Copy, Debug, Default)]
struct Floor {
    ledger: usize,
    heap: Option<usize>,
    rss: Option<usize>,
    pool: Option<usize>,
}

/// The steps of a round after which the ledger stood higher than ever since its start.
#[derive(Clone, Copy, Debug, Default)]
struct Rises {
    highest: usize,
    count: usize,
    /// The index of the first such step, and the bytes by which it rose.
    first: Option<(usize, usize)>,
}

impl Rises {
    fn record(&mut self, index: usize, ledger: usize) {
        if ledger > self.highest {
            self.first.get_or_insert((index, ledger - self.highest));
            (self.highest, self.count) = (ledger, self.count + 1);
        }
    }

    /// A rate says little about growth that comes in only some of the steps.
    fn clue(&self, steps: usize) -> String {
        match (self.count, self.first) {
            (1, Some((index, bytes))) if steps > 1 => {
                format!(". It rose only in step {index}, by {bytes} bytes; if that is set-up, lengthen the warm-up")
            }
            (count, Some((index, bytes))) if count < steps => {
                format!(". It rose in {count} of them, first in step {index}, by {bytes} bytes")
            }
            _ => String::new(),
        }
    }
}

#[derive(Debug)]
enum Phase {
    WarmUp,
    /// Measured steps after `start` earlier ones, whose floor was `base`.
    Round {
        number: usize,
        start: usize,
        base: Floor,
    },
    /// One more step with the cache off, for the heap's peak.
    Peak {
        most_bytes: usize,
        cache_limit: usize,
    },
    Done,
}

/// Yields the steps of a [`LeakCheck`] and reads the meters between them. The loop must take them all; there may be
/// more than were asked for.
#[derive(Debug)]
pub struct Steps {
    check: LeakCheck,
    account: Account,
    phase: Phase,
    /// The steps that have been handed out, and their number at the end of this phase.
    taken: usize,
    phase_end: usize,
    floor: Floor,
    rises: Rises,
    /// The ledger by line at the start of this round.
    lines: Vec<(Line, usize)>,
    report: LeakReport,
}

impl Steps {
    pub(super) fn new(check: LeakCheck, account: Account) -> Self {
        let readings = Vec::with_capacity(CHART_POINTS + 1);
        let report = LeakReport { steps: check.steps, readings, ..LeakReport::default() };
        let mut lines = Vec::new();
        account.read_lines(&mut lines);
        Self {
            lines,
            phase_end: check.warm_up,
            check,
            account,
            phase: Phase::WarmUp,
            taken: 0,
            floor: Floor::default(),
            rises: Rises::default(),
            report,
        }
    }

    pub(super) fn into_report(mut self) -> Result<LeakReport> {
        let (taken, needed) = (self.taken, self.phase_end);
        ensure!(
            matches!(self.phase, Phase::Done),
            Argument,
            "leak check: the loop must take every step, but stopped after taking {taken} of at least {needed}. \
             The check adds steps when the heap rises, so give the loop data that does not run out"
        );
        Ok(std::mem::take(&mut self.report))
    }

    fn gives_floor(&self, index: usize) -> bool {
        index + FLOOR_READINGS.min(self.check.warm_up).min(self.check.steps) >= self.phase_end
    }

    /// Reads the meters after the step that was handed out last.
    fn read(&mut self) {
        let planned = self.check.warm_up.saturating_add(self.check.steps);
        if let Some(progress) = self.check.progress {
            progress(self.taken, planned.max(self.phase_end));
        }
        let is_floor = self.gives_floor(self.taken - 1);
        if is_floor && heap::live_bytes().is_some() {
            memory::empty_cache();
        }
        let usage = self.account.usage();
        self.rises.record(self.taken - 1, usage.live);
        let heap = heap::live_bytes().map(|bytes| bytes.saturating_sub(Account::process(Device::CPU).usage().cached));
        if self.taken <= planned && self.taken.is_multiple_of(planned.div_ceil(CHART_POINTS)) {
            self.report.readings.push(Reading { step: self.taken, ledger: usage.live, heap });
        }
        if is_floor {
            let least = |old: Option<usize>, new: Option<usize>| old.into_iter().chain(new).min();
            // These two are the whole process's. Counting the heap shows that the check has that to itself.
            let (device, old) = (self.check.device, self.floor);
            let (rss, pool) = match heap {
                None => (None, None),
                Some(_) if device.is_cuda() => (None, cuda::pool(device).ok().map(|pool| pool.used)),
                Some(_) => (heap::resident_bytes(), None),
            };
            let [heap, rss, pool] = [least(old.heap, heap), least(old.rss, rss), least(old.pool, pool)];
            self.floor = Floor { ledger: usage.live, heap, rss, pool };
        }
    }

    fn next_phase(&mut self) -> Phase {
        let (floor, start) = (std::mem::take(&mut self.floor), self.taken);
        let rises = std::mem::replace(&mut self.rises, Rises { highest: floor.ledger, ..Rises::default() });
        match self.phase {
            Phase::WarmUp => {
                self.account.read_lines(&mut self.lines);
                self.phase_end = start.saturating_add(self.check.steps);
                Phase::Round { number: 1, start, base: floor }
            }
            Phase::Round { number, start: earlier, base } => {
                if self.judge(base, floor, rises, start - earlier, number == ROUNDS) {
                    self.account.read_lines(&mut self.lines);
                    self.phase_end = 2 * start;
                    return Phase::Round { number: number + 1, start, base: floor };
                }
                let Some((floor, bound)) = floor.heap.zip(self.check.peak_bound) else { return Phase::Done };
                let cache_limit = memory::cache_limit();
                memory::set_cache_limit(0);
                heap::take_peak();
                self.phase_end = start + 1;
                Phase::Peak {
                    most_bytes: floor.saturating_add(bound).saturating_add(self.check.heap_allowance),
                    cache_limit,
                }
            }
            Phase::Peak { most_bytes, cache_limit } => {
                memory::set_cache_limit(cache_limit);
                let peak = heap::take_peak();
                if peak > most_bytes {
                    self.report
                        .fail(Meter::HeapPeak, format!("a step took the heap to {peak} bytes, past {most_bytes}"));
                }
                Phase::Done
            }
            Phase::Done => Phase::Done,
        }
    }

    /// Reports a round of `count` steps, and tells whether another must follow.
    fn judge(&mut self, base: Floor, floor: Floor, rises: Rises, count: usize, is_last: bool) -> bool {
        let rise = |from: usize, to: usize| to as i64 - from as i64;
        let report = &mut self.report;
        report.growth_bytes = rise(base.ledger, floor.ledger);
        report.heap_growth_bytes = base.heap.zip(floor.heap).map(|(from, to)| rise(from, to));
        report.rss_growth_bytes = base.rss.zip(floor.rss).map(|(from, to)| rise(from, to));
        report.pool_growth_bytes = base.pool.zip(floor.pool).map(|(from, to)| rise(from, to));

        let ledger = Some(report.growth_bytes).filter(|&bytes| bytes != 0);
        if ledger.is_some() {
            report.holders = lines::grown_since(&self.lines, &self.account);
        }
        let heap = report.heap_growth_bytes.filter(|&bytes| bytes > 0);
        let rss = report.rss_growth_bytes.filter(|&bytes| bytes > RSS_ALLOWANCE);
        let pool = report.pool_growth_bytes.filter(|&bytes| bytes > 0);
        if ledger.is_none() && !is_last {
            return pool.or(heap).or(rss).is_some();
        }
        // Tensors are on the heap and the heap is resident, so the most exact meter that saw the growth names it.
        let findings = [(Meter::Ledger, ledger), (Meter::Pool, pool), (Meter::Heap, heap), (Meter::Rss, rss)];
        if let Some((meter, bytes)) = findings.into_iter().find_map(|(meter, bytes)| Some((meter, bytes?))) {
            let rate = bytes as f64 / count as f64;
            let clue = if meter == Meter::Ledger { rises.clue(count) } else { String::new() };
            report
                .fail(meter, format!("grew by {bytes} bytes in {count} steps, which is {rate:.1} bytes a step{clue}"));
        }
        false
    }
}

impl Iterator for Steps {
    type Item = Step;

    fn next(&mut self) -> Option<Step> {
        if self.taken > 0 && !matches!(self.phase, Phase::Done) {
            self.read();
            if self.taken == self.phase_end {
                self.phase = self.next_phase();
            }
        }
        if matches!(self.phase, Phase::Done) {
            return None;
        }
        self.taken += 1;
        Some(Step { index: self.taken - 1, gives_floor: self.gives_floor(self.taken - 1) })
    }
}

impl Drop for Steps {
    /// The step with the cache off may have failed.
    fn drop(&mut self) {
        if let Phase::Peak { cache_limit, .. } = self.phase {
            memory::set_cache_limit(cache_limit);
        }
    }
}
