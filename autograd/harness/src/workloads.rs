//! Timed workloads.

use std::fmt;
use std::hint::black_box;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use autograd::{Budget, Gradients, Module};
use tensor_core::files::npy;
use tensor_core::memory::Account;
use tensor_core::{Context, Device, Result, Tensor, bail, ensure};

use crate::protocol::{Entry, Footprint, Message, Request, Timing};
use crate::serve::{find, serve};
use crate::{meter, place};

/// The peers are timed by the same rule.
const DURATION: Duration = Duration::from_secs(2);
const FEWEST_RUNS: usize = 3;

/// One step to time, with its set-up and a check of its result.
#[must_use]
pub struct Workload {
    entry: Entry,
    shrinkage: Option<&'static str>,
    counts_set_up: bool,
    work: Box<dyn Fn(&mut Timer) -> Result<()>>,
}

/// Times the step of a [`Workload`].
#[derive(Debug)]
pub struct Timer {
    device: Device,
    budget: Option<usize>,
    exchange: Option<PathBuf>,
    counts_set_up: bool,
    /// The median in milliseconds, and the peak.
    measured: Option<(f64, usize)>,
    resident_bytes: Option<usize>,
    footprint: Option<Footprint>,
}

impl Workload {
    /// `work` sets up, calls [`Timer::time`] once, and checks what that gives.
    pub fn new(name: impl Into<String>, work: impl Fn(&mut Timer) -> Result<()> + 'static) -> Self {
        Self { entry: Entry::new(name.into()), shrinkage: None, counts_set_up: false, work: Box::new(work) }
    }

    /// Leaves the workload out of runs that name none.
    pub fn only_by_name(self) -> Self {
        Self { entry: Entry { only_by_name: true, ..self.entry }, ..self }
    }

    /// Says that the workload puts its tensors on [`device()`](crate::device), so that it can run on CUDA.
    pub fn on_cuda(self) -> Self {
        Self { entry: Entry { runs_on_cuda: true, ..self.entry }, ..self }
    }

    /// Takes the peak over the set-up and the first step too.
    pub fn counting_set_up(self) -> Self {
        Self { counts_set_up: true, ..self }
    }

    /// Tells the user what is [smaller](crate::sized) on the stand-in.
    pub fn when_emulated(self, shrinkage: &'static str) -> Self {
        Self { shrinkage: place::is_emulated().then_some(shrinkage), ..self }
    }

    fn measure(&self, device: Device, budget: Option<usize>, exchange: Option<PathBuf>) -> Result<Timing> {
        let Self { counts_set_up, .. } = *self;
        let mut timer =
            Timer { device, budget, exchange, counts_set_up, measured: None, resident_bytes: None, footprint: None };
        let name = &self.entry.name;
        Account::process(device).reset_peak();
        (self.work)(&mut timer).context(name)?;
        let Some((ms, peak_bytes)) = timer.measured else { bail!(Argument, "{name}: nothing was timed") };
        let (resident_bytes, emulated) = (meter::peak_resident_bytes().max(timer.resident_bytes), place::is_emulated());
        Ok(Timing { workload: name.clone(), ms, peak_bytes, resident_bytes, footprint: timer.footprint, emulated })
    }
}

impl fmt::Debug for Workload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Workload").field("name", &self.entry.name).finish_non_exhaustive()
    }
}

impl Timer {
    /// Runs `step` once to warm up, then for two seconds and at least three times, and notes the median. It gives the
    /// last result. Dropping the others is part of the time, and so is waiting for the device. The stand-in runs it once.
    pub fn time<R>(&mut self, mut step: impl FnMut() -> Result<R>) -> Result<R> {
        if place::is_emulated() {
            return self.time_once(step);
        }
        let _budget = self.state_budget()?;
        step()?;
        let result = self.record(FEWEST_RUNS, DURATION, &mut step)?;
        if self.exchange.is_none() {
            return Ok(result);
        }
        drop(result);
        self.resident_bytes = meter::peak_resident_bytes();
        let mut result = None;
        self.footprint = meter::footprint(self.device, || step().map(|value| result = Some(value)))?;
        Ok(result.expect("the step has run"))
    }

    /// Runs `step` just once, for a long workload whose point is its peak.
    pub fn time_once<R>(&mut self, step: impl FnMut() -> Result<R>) -> Result<R> {
        let _budget = self.state_budget()?;
        self.record(1, Duration::ZERO, step)
    }

    /// Gives the peers the inputs of the step, if there are peers.
    pub fn show_inputs<'a>(&self, inputs: impl IntoIterator<Item = &'a Tensor>) -> Result<()> {
        self.show("input", inputs)
    }

    /// Gives the peers the results that theirs must match. One that has fewer is held to the first ones.
    pub fn show_results<'a>(&self, results: impl IntoIterator<Item = &'a Tensor>) -> Result<()> {
        self.show("result", results)
    }

    /// Gives the peers a batch and a model's params as the inputs, and the first gradient that is not zero as the result.
    pub fn show_training(
        &self,
        batch: &[&Tensor],
        model: &impl Module,
        backward: impl FnOnce() -> Result<Gradients>,
    ) -> Result<()> {
        if self.exchange.is_none() {
            return Ok(());
        }
        let params = model.params();
        let values: Vec<Tensor> = params.iter().map(|param| param.value()).collect();
        self.show_inputs(batch.iter().copied().chain(&values))?;
        let _budget = self.state_budget()?;
        let gradients = backward()?;
        let is_telling = |gradient: &&Tensor| gradient.norm().and_then(|norm| norm.item()).unwrap_or(true);
        self.show_results(params.iter().filter_map(|param| gradients.get(param)).find(is_telling))
    }

    fn show<'a>(&self, kind: &str, tensors: impl IntoIterator<Item = &'a Tensor>) -> Result<()> {
        let Some(folder) = &self.exchange else { return Ok(()) };
        tensors.into_iter().enumerate().try_for_each(|(index, tensor)| {
            npy::write(folder.join(format!("{kind}-{index}.npy")), &tensor.to_device(Device::CPU)?.widened()?)
        })
    }

    fn state_budget(&self) -> Result<Option<Budget>> {
        self.budget.map(|bytes| Budget::on(self.device, bytes)).transpose()
    }

    fn record<R>(&mut self, fewest: usize, duration: Duration, mut step: impl FnMut() -> Result<R>) -> Result<R> {
        let account = Account::process(self.device);
        if !self.counts_set_up {
            account.reset_peak();
        }
        self.device.synchronize()?;
        let (first, mut times, mut last) = (Instant::now(), Vec::new(), None);
        loop {
            let start = Instant::now();
            drop(last.take());
            let result = black_box(step()?);
            self.device.synchronize()?;
            times.push(start.elapsed());
            if times.len() >= fewest && first.elapsed() >= duration {
                times.sort();
                let median = (times[(times.len() - 1) / 2] + times[times.len() / 2]) / 2;
                self.measured = Some((1e3 * median.as_secs_f64(), account.usage().peak));
                return Ok(result);
            }
            last = Some(result);
        }
    }
}

/// The `main` of a `workloads` target.
///
/// ```no_run
/// use harness::{Timer, Workload};
/// use tensor_core::{DType, Result, Tensor};
///
/// fn main() -> std::process::ExitCode {
///     harness::run_workloads(&[Workload::new("sum", sum).on_cuda()])
/// }
///
/// fn sum(timer: &mut Timer) -> Result<()> {
///     let x = Tensor::full_on([1 << 20], 1.0, DType::F32, harness::device())?;
///     assert_eq!(timer.time(|| x.sum())?.item::<f32>()?, 1048576.0);
///     Ok(())
/// }
/// ```
pub fn run_workloads(workloads: &[Workload]) -> ExitCode {
    let answer = |request| match request {
        Request::List => {
            workloads.iter().for_each(|workload| Message::Entry(workload.entry.clone()).send());
            Ok(())
        }
        Request::Run { name, device, budget, exchange, .. } => {
            let workload = find(workloads, |workload| &workload.entry, &name)?;
            ensure!(
                workload.entry.runs_on_cuda || device.is_cpu(),
                Device,
                "the workload `{name}` runs only on the CPU"
            );
            workload.shrinkage.into_iter().for_each(|shrinkage| Message::Shrunk(shrinkage.to_owned()).send());
            Message::Timing(workload.measure(device.open()?, budget, exchange)?).send();
            Ok(())
        }
        Request::Compare { .. } => bail!(Argument, "a `workloads` target has no reference cases"),
    };
    serve(answer, || {
        let mut count = 0;
        for workload in workloads.iter().filter(|workload| workload.entry.is_chosen()) {
            let Timing { workload, ms, peak_bytes, .. } = workload.measure(Device::CPU, None, None)?;
            println!("{workload}: {ms:.3} ms, with a peak of {peak_bytes} bytes");
            count += 1;
        }
        Ok([count, 0])
    })
}
