//! The leak check and its report.

use std::cell::Cell;
use std::fmt;

use tensor_core::memory::{Account, MIB};
use tensor_core::{Device, Error, ErrorKind, Result, ensure, located};

use super::lines::{self, Holder};
use super::steps::{Progress, Steps};

/// Runs a loop and finds out whether its memory grows.
///
/// Put the set-up and the loop in the closure, and take the loop's steps from [`Steps`]:
///
/// ```
/// use autograd::check::LeakCheck;
/// use autograd::{Param, Tape, Tensor};
///
/// LeakCheck::new().run(|steps| {
///     let weight = Param::new(Tensor::scalar(1.0f32)?);
///     for _ in steps {
///         let tape = Tape::new();
///         let gradients = tape.param(&weight)?.square()?.backward()?;
///         weight.add_scaled(&gradients.of(&weight)?, -0.1)?;
///     }
///     Ok(())
/// })?;
/// # Ok::<(), autograd::Error>(())
/// ```
///
/// The ledger is read through an account of its own, so checks can run side by side. The other [`Meter`]s need the
/// [`CountingAllocator`](super::CountingAllocator).
#[derive(Clone, Debug)]
#[must_use]
pub struct LeakCheck {
    pub(super) warm_up: usize,
    pub(super) steps: usize,
    pub(super) peak_bound: Option<usize>,
    pub(super) heap_allowance: usize,
    pub(super) progress: Option<Progress>,
    pub(super) device: Device,
}

/// A way to measure memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Meter {
    /// The bytes of tensors and scratch. They must not grow at all, must end at 0, and must peak within the bound.
    Ledger,
    /// All that the global allocator holds. Its floor, the least of eight readings, must not rise at all.
    Heap,
    /// The most that the global allocator holds in one more step. It must stay under floor + bound + allowance.
    HeapPeak,
    /// Anonymous resident memory, where the system reports it. Its floor may rise by 4 MiB.
    Rss,
    /// What the driver counts as used in a GPU's memory pool. It takes the place of RSS there, and must not rise at all.
    Pool,
}

/// What one meter found.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Failure {
    /// The meter.
    pub meter: Meter,
    /// What it read, for people.
    pub finding: String,
}

/// The meters after one step, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Reading {
    /// How many steps had run.
    pub step: usize,
    /// The ledger's live bytes.
    pub ledger: usize,
    /// The heap without the buffer cache, if it is counted.
    pub heap: Option<usize>,
}

/// The result of a [`LeakCheck`]. Growth runs from the end of warm-up to the last step.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
#[must_use = "a report may hold failures"]
pub struct LeakReport {
    /// The measured steps that were asked for.
    pub steps: usize,
    /// The ledger's growth.
    pub growth_bytes: i64,
    /// The ledger once everything was dropped.
    pub end_bytes: usize,
    /// The ledger's peak, set-up included.
    pub peak_bytes: usize,
    /// The rise of the heap's floor, if it was read.
    pub heap_growth_bytes: Option<i64>,
    /// The rise of the floor of resident memory, if it was read.
    pub rss_growth_bytes: Option<i64>,
    /// The rise of the floor of a GPU's pool, if it was read.
    pub pool_growth_bytes: Option<i64>,
    /// Empty if the check passed.
    pub failures: Vec<Failure>,
    /// The lines that allocated what the ledger grew by, or else what it ended with. The largest comes first.
    pub holders: Vec<Holder>,
    /// Evenly spaced readings, for a chart.
    pub readings: Vec<Reading>,
}

thread_local! {
    static IS_RUNNING: Cell<bool> = const { Cell::new(false) };
}

/// Puts back the earlier value of [`IS_RUNNING`], also after a panic.
struct Running(bool);

impl Drop for Running {
    fn drop(&mut self) {
        IS_RUNNING.set(self.0);
    }
}

impl Default for LeakCheck {
    fn default() -> Self {
        Self { warm_up: 10, steps: 100, peak_bound: None, heap_allowance: 4 * MIB, progress: None, device: Device::CPU }
    }
}

#[located]
impl LeakCheck {
    /// 10 steps of warm-up, 100 measured steps, and no bound on the peak.
    pub fn new() -> Self {
        Self::default()
    }

    /// Whether this thread is within a check. A loader should then not work ahead, which would blur the readings.
    pub fn is_running() -> bool {
        IS_RUNNING.get()
    }

    /// Sets the steps in which memory may still grow. They must cover all that happens once, such as the optimiser's
    /// first step or the first copy of the best weights.
    pub fn warm_up(self, warm_up: usize) -> Self {
        Self { warm_up, ..self }
    }

    /// Sets the measured steps.
    pub fn steps(self, steps: usize) -> Self {
        Self { steps, ..self }
    }

    /// Sets the most bytes that the ledger may show at once, params and inputs included.
    pub fn peak_bound(self, bytes: usize) -> Self {
        Self { peak_bound: Some(bytes), ..self }
    }

    /// Sets how far the heap may pass the bound on the peak. The default is 4 MiB. It allows no growth.
    pub fn heap_allowance(self, heap_allowance: usize) -> Self {
        Self { heap_allowance, ..self }
    }

    /// Sets the device whose ledger is read.
    pub fn device(self, device: Device) -> Self {
        Self { device, ..self }
    }

    /// Calls `progress` with the steps done and the steps planned, between steps.
    pub fn on_progress(self, progress: fn(usize, usize)) -> Self {
        Self { progress: Some(progress), ..self }
    }

    /// Runs `work`. A leak is an error that names the meter and the bytes a step, and whose `Debug` adds the lines
    /// that allocated them.
    pub fn run(&self, work: impl FnOnce(&mut Steps) -> Result<()>) -> Result<()> {
        let report = self.measure(work)?;
        if report.passed() {
            return Ok(());
        }
        let error = Error::new(ErrorKind::Check, format!("leak check: {}", report.findings()));
        Err(report.holders.iter().fold(error, Error::note))
    }

    /// Runs `work` and gives the figures, leak or not.
    pub fn measure(&self, work: impl FnOnce(&mut Steps) -> Result<()>) -> Result<LeakReport> {
        let (warm_up, steps) = (self.warm_up, self.steps);
        ensure!(
            warm_up > 0 && steps > 0,
            Argument,
            "leak check: it takes warm-up and measured steps, got {warm_up} and {steps}"
        );
        let account = Account::by_line(self.device);
        let mut steps = Steps::new(self.clone(), account.clone());
        let _running = Running(IS_RUNNING.replace(true));
        account.run(|| work(&mut steps))?;
        let mut report = steps.into_report()?;

        let usage = account.usage();
        (report.end_bytes, report.peak_bytes) = (usage.live, usage.peak);
        if usage.live > 0 && report.holders.is_empty() {
            report.holders = lines::grown_since(&[], &account);
        }
        if usage.live > 0 {
            report.fail(Meter::Ledger, format!("{} bytes were live after everything was dropped", usage.live));
        }
        if let Some(bound) = self.peak_bound.filter(|&bound| usage.peak > bound) {
            report.fail(Meter::Ledger, format!("the peak of {} bytes passes the bound of {bound}", usage.peak));
        }
        Ok(report)
    }
}

impl LeakReport {
    /// Whether no meter found anything.
    pub fn passed(&self) -> bool {
        self.failures.is_empty()
    }

    fn findings(&self) -> String {
        self.failures.iter().map(Failure::to_string).collect::<Vec<_>>().join("; ")
    }

    pub(super) fn fail(&mut self, meter: Meter, finding: String) {
        self.failures.push(Failure { meter, finding });
    }
}

impl fmt::Display for LeakReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.passed() {
            return write!(f, "no growth in {} steps, with a peak of {} bytes", self.steps, self.peak_bytes);
        }
        f.write_str(&self.findings())?;
        self.holders.iter().try_for_each(|holder| write!(f, "\n{holder}"))
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let meter = match self.meter {
            Meter::Ledger => "ledger",
            Meter::Heap => "heap",
            Meter::HeapPeak => "heap peak",
            Meter::Rss => "RSS",
            Meter::Pool => "device pool",
        };
        write!(f, "{meter}: {}", self.finding)
    }
}
