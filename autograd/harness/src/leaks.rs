//! Leak scenarios.

use std::fmt;
use std::process::ExitCode;
use std::sync::Mutex;

use autograd::check::{LeakCheck, LeakReport, Steps};
use tensor_core::cpu::parallel;
use tensor_core::memory::{self, Account, MIB};
use tensor_core::{Device, Error, ErrorKind, Result, bail, cuda, ensure};

use crate::place;
use crate::protocol::{Entry, LeakFigures, LeakOutcome, Message, Request};
use crate::serve::{find, serve};

const WORKERS: usize = 2;
const CACHE_LIMIT: usize = 64 * MIB;

/// The first time that the stand-in and the ledger counted different bytes.
static DISAGREEMENT: Mutex<Option<String>> = Mutex::new(None);

type Variant = Box<dyn Fn(&mut Steps) -> Result<()>>;

/// Makes a `leaks` target from [`Scenario`]s: its `main`, and the allocator that the heap meter needs.
/// The [front page](crate) has an example.
#[macro_export]
macro_rules! leak_scenarios {
    ($($scenario:expr),+ $(,)?) => {
        #[global_allocator]
        static ALLOCATOR: $crate::__CountingAllocator = $crate::__CountingAllocator;

        fn main() -> ::std::process::ExitCode {
            $crate::run_scenarios(&[$($scenario),+])
        }
    };
}

/// A loop that must not leak. It should also check a value or a gradient, so that doing nothing cannot pass.
#[must_use]
pub struct Scenario {
    entry: Entry,
    check: LeakCheck,
    peak_bound: usize,
    shrinkage: Option<&'static str>,
    variants: Vec<(String, Variant)>,
}

impl Scenario {
    /// A scenario with [`LeakCheck`]'s default steps. It needs a [bound](Scenario::peak_mib) and a [loop](Scenario::run).
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            entry: Entry::new(name.into()),
            check: LeakCheck::new(),
            peak_bound: 0,
            shrinkage: None,
            variants: Vec::new(),
        }
    }

    /// Sets the steps of warm-up and the measured steps.
    pub fn steps(self, warm_up: usize, measured: usize) -> Self {
        Self { check: self.check.warm_up(warm_up).steps(measured), ..self }
    }

    /// Sets the bound on the ledger's peak. Derive it by counting tensors, with 2 MiB for scratch, and say how.
    pub fn peak_mib(self, mebibytes: usize) -> Self {
        self.peak_bytes(mebibytes.saturating_mul(MIB))
    }

    /// Sets the same bound in bytes, for a scenario that has shrunk.
    pub fn peak_bytes(self, peak_bound: usize) -> Self {
        Self { peak_bound, ..self }
    }

    /// See [`LeakCheck::heap_allowance`].
    pub fn heap_allowance(self, bytes: usize) -> Self {
        Self { check: self.check.heap_allowance(bytes), ..self }
    }

    /// Leaves the scenario out of lists and of runs that name none.
    pub fn only_by_name(self) -> Self {
        Self { entry: Entry { only_by_name: true, ..self.entry }, ..self }
    }

    /// Says that the loops put their tensors on [`device()`](crate::device), so that they can run on CUDA.
    pub fn on_cuda(self) -> Self {
        Self { entry: Entry { runs_on_cuda: true, ..self.entry }, ..self }
    }

    /// On the stand-in, `adjust` sets fewer steps or another bound, and `shrinkage` tells the user what is smaller.
    pub fn when_emulated(self, shrinkage: &'static str, adjust: impl FnOnce(Self) -> Self) -> Self {
        if place::is_emulated() { adjust(Self { shrinkage: Some(shrinkage), ..self }) } else { self }
    }

    /// Gives the set-up and the loop.
    pub fn run(self, work: impl Fn(&mut Steps) -> Result<()> + 'static) -> Self {
        self.variant("", work)
    }

    /// Gives one of several loops. Each runs in full, and the worst figures are reported.
    pub fn variant(mut self, name: impl Into<String>, work: impl Fn(&mut Steps) -> Result<()> + 'static) -> Self {
        self.variants.push((name.into(), Box::new(work)));
        self
    }

    /// Like [`Scenario::variant`], for a loop whose op has no kernel. It is left out on other devices.
    pub fn cpu_variant(self, name: impl Into<String>, work: impl Fn(&mut Steps) -> Result<()> + 'static) -> Self {
        if place::requested().is_cpu() { self.variant(name, work) } else { self }
    }

    fn measure(&self, check: &LeakCheck, device: Device) -> LeakOutcome {
        let figures = LeakFigures { name: self.entry.name.clone(), ..LeakFigures::default() };
        let mut outcome = LeakOutcome { figures, peak_bound: self.peak_bound, ..LeakOutcome::default() };
        let check = check.clone().peak_bound(self.peak_bound).device(device);
        for (variant, work) in &self.variants {
            let mut failures = match check.measure(work) {
                Ok(report) => outcome.absorb(&report),
                Err(error) => vec![error.to_string()],
            };
            compare_counts("at the end");
            failures.extend(DISAGREEMENT.lock().expect("nothing panics under it").take());
            let label = if variant.is_empty() { String::new() } else { format!(" (variant {variant})") };
            outcome.failures.extend(failures.iter().map(|failure| format!("{failure}{label}")));
        }
        // The limit is that of the host's cache. A GPU's pool keeps what its peak has needed.
        let cached = Account::process(Device::CPU).usage().cached;
        outcome
            .failures
            .extend((cached > CACHE_LIMIT).then(|| format!("ledger: the cache holds {cached} bytes, past its limit")));
        outcome.failures.extend(self.variants.is_empty().then(|| "the scenario has no loop".to_owned()));
        let is_idle = outcome.failures.is_empty() && device.is_cuda() && outcome.figures.peak_bytes == 0;
        outcome.failures.extend(is_idle.then(|| format!("the scenario put nothing on {device}")));
        outcome.figures.passed = outcome.failures.is_empty();
        outcome
    }
}

impl fmt::Debug for Scenario {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scenario").field("name", &self.entry.name).finish_non_exhaustive()
    }
}

impl LeakOutcome {
    /// Keeps the worse of each figure, and gives the report's failures.
    fn absorb(&mut self, report: &LeakReport) -> Vec<String> {
        let figures = &mut self.figures;
        figures.steps = report.steps;
        figures.growth_bytes = std::cmp::max_by_key(figures.growth_bytes, report.growth_bytes, |bytes| bytes.abs());
        figures.end_bytes = figures.end_bytes.max(report.end_bytes);
        figures.peak_bytes = figures.peak_bytes.max(report.peak_bytes);
        figures.heap_growth_bytes = figures.heap_growth_bytes.max(report.heap_growth_bytes);
        figures.rss_growth_bytes = figures.rss_growth_bytes.max(report.rss_growth_bytes);
        if self.readings.is_empty() || (self.failures.is_empty() && !report.passed()) {
            self.readings = report.readings.iter().map(|at| [at.step, at.ledger, at.heap.unwrap_or(0)]).collect();
        }
        report.failures.iter().map(ToString::to_string).collect()
    }
}

/// The `main` of a `leaks` target whose list is computed, so that [`leak_scenarios!`] does not serve. The target must
/// install [`CountingAllocator`](autograd::check::CountingAllocator) itself.
pub fn run_scenarios(scenarios: &[Scenario]) -> ExitCode {
    let answer = |request| match request {
        Request::List => {
            scenarios.iter().for_each(|scenario| Message::Entry(scenario.entry.clone()).send());
            Ok(())
        }
        Request::Run { name, steps, device, .. } => {
            let scenario = find(scenarios, |scenario| &scenario.entry, &name)?;
            let check = steps.into_iter().fold(scenario.check.clone(), LeakCheck::steps).on_progress(between_steps);
            ensure!(
                scenario.entry.runs_on_cuda || device.is_cpu(),
                Device,
                "the scenario `{name}` runs only on the CPU"
            );
            scenario.shrinkage.into_iter().for_each(|shrinkage| Message::Shrunk(shrinkage.to_owned()).send());
            prepare_process()?;
            Message::Leak(scenario.measure(&check, device.open()?)).send();
            Ok(())
        }
        Request::Compare { .. } => bail!(Argument, "a `leaks` target has no reference cases"),
    };
    serve(answer, || {
        prepare_process()?;
        let mut counts = [0, 0];
        for scenario in scenarios.iter().filter(|scenario| scenario.entry.is_chosen()) {
            let LeakOutcome { figures, failures, .. } = scenario.measure(&scenario.check, Device::CPU);
            let verdict = if figures.passed { "ok".to_owned() } else { format!("FAILED: {}", failures.join("; ")) };
            println!("leak scenario {}, with a peak of {} bytes: {verdict}", figures.name, figures.peak_bytes);
            counts[usize::from(!figures.passed)] += 1;
        }
        Ok(counts)
    })
}

/// The stand-in counts the bytes that were asked for, so it must agree with the ledger to the byte. A real pool rounds.
fn compare_counts(when: impl fmt::Display) {
    if !place::is_emulated() {
        return;
    }
    let ledger = Account::process(place::device()).usage().live;
    let finding = match cuda::pool(place::device()) {
        Ok(pool) if pool.used == ledger => return,
        Ok(pool) => format!("stand-in: {when} it counts {} bytes, and the ledger {ledger}", pool.used),
        Err(error) => error.to_string(),
    };
    DISAGREEMENT.lock().expect("nothing panics under it").get_or_insert(finding);
}

fn between_steps(done: usize, planned: usize) {
    compare_counts(format_args!("after step {done}"));
    // The first message also makes standard output allocate its buffer during warm-up.
    if done == 1 || done.is_multiple_of(planned.div_ceil(100)) {
        Message::Progress(done, planned).send();
    }
}

/// Fixes what the bounds assume, and has every worker set itself up before anything is measured.
fn prepare_process() -> Result<()> {
    memory::set_cache_limit(CACHE_LIMIT);
    let pool = rayon::ThreadPoolBuilder::new().num_threads(WORKERS).build_global();
    pool.map_err(|error| Error::new(ErrorKind::Io, error))?;
    rayon::broadcast(|_| ());
    parallel::for_each(0..WORKERS, drop);
    Ok(())
}
