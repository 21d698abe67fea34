//! The step that all first-order optimisers share.
//!
//! It first does all that can fail: checks, new moments, and copies of whatever is shared. Then one threaded pass reads
//! each gradient once and writes the params and moments in place. On a GPU, that is one launch for each param.

use autograd::{Gradients, Module, Param, ParamWriter};
use tensor_core::cpu::parallel;
use tensor_core::cuda::{ByValue, Grid, Kernel, Program};
use tensor_core::{Context, Element, Float, Result, Tensor, ensure, with_float, with_simd};

use super::roster::Roster;
use super::state::Reader;
use super::{OptimizerState, ParamGroup, ensure_amount};

/// Elements in one job. An update moves up to seven values for each.
const JOB: usize = parallel::GRAIN / 4;

/// How an optimiser updates one element.
pub(super) trait Rule: Sync {
    type Coefficients: AsRef<[f64]>;

    /// The names of the tensors that it keeps for each param, at most two.
    fn moments(&self) -> &'static [&'static str];

    /// What they start from.
    fn initial_moment(&self) -> f64 {
        0.0
    }

    fn validate(&self) -> Result<()>;

    /// The numbers that the update takes, on any device.
    fn coefficients(&self, settings: Settings) -> Self::Coefficients;

    /// The update for a GPU, from [`texts`].
    fn program(&self) -> &'static Program;

    /// It must be `#[inline(always)]`, to be vectorised.
    fn update<T: Float>(&self, job: Job<T>);
}

/// A stretch of one param. Moments that the rule does not keep are empty.
pub(super) struct Job<'a, T> {
    pub settings: Settings,
    pub values: &'a mut [T],
    pub gradient: &'a [T],
    pub moments: [&'a mut [T]; 2],
}

#[derive(Clone, Copy)]
pub(super) struct Settings {
    pub rate: f64,
    pub weight_decay: f64,
    /// Which of this param's updates this is, from 1.
    pub step: u64,
}

/// g + decay·p, which leaves g alone without decay even if p is infinite.
#[inline(always)]
pub(super) fn with_decay<T: Float>(gradient: T, decay: T, value: T) -> T {
    if decay == T::zero() { gradient } else { gradient + decay * value }
}

/// The texts of a rule's program, from one that defines its `COEFFICIENTS` and `update`.
pub(super) const fn texts(rule: &'static str) -> [&'static str; 3] {
    const WITH_DECAY: &str =
        "__device__ inline T with_decay(T g, T decay, T p) { return decay == 0 ? g : g + decay * p; }";
    [WITH_DECAY, rule, include_str!("descent.cu")]
}

#[derive(Debug)]
pub(super) struct Descent {
    pub rate: f64,
    pub weight_decay: f64,
    pub roster: Roster,
}

/// All that one param's update needs, ready to be written.
struct Update<'a> {
    settings: Settings,
    values: ParamWriter<'a>,
    gradient: Tensor,
    moments: Vec<Tensor>,
    /// Present for a param on a GPU.
    kernel: Option<Kernel>,
}

impl Descent {
    pub(super) fn new(module: &dyn Module, rate: f64) -> Self {
        let mut roster = Roster::default();
        roster.add(module, ParamGroup::new());
        Self { rate, weight_decay: 0.0, roster }
    }

    pub(super) fn step(&mut self, rule: &impl Rule, mut gradients: Gradients) -> Result<()> {
        rule.validate()?;
        ensure_amount("rate", self.rate)?;
        self.roster.drop_dead();
        // They come in ascending order, which is the order to lock them in.
        let (params, gradients): (Vec<Param>, Vec<Tensor>) = gradients.drain_params().into_iter().unzip();
        params.iter().try_for_each(|param| self.roster.member(param).map(drop))?;
        let updates = params.iter().zip(gradients).map(|(param, gradient)| self.prepare(rule, param, gradient));
        let mut updates = updates.collect::<Result<Vec<_>>>()?;

        for (param, update) in params.iter().zip(&mut updates) {
            let kept = std::mem::take(&mut self.roster.member(param)?.moments);
            if update.moments.is_empty() {
                update.moments = kept;
            }
        }
        let outcome = (updates.iter_mut().try_for_each(|update| launch(rule, update)))
            .and_then(|()| run::<f32>(rule, &mut updates))
            .and_then(|()| run::<f64>(rule, &mut updates));
        for (param, update) in params.iter().zip(updates) {
            let member = self.roster.member(param)?;
            (member.moments, member.steps) = (update.moments, update.settings.step);
        }
        outcome
    }

    /// Changes no value. The update has moments only if they are new; otherwise the member's are ready for writing.
    fn prepare<'a>(&mut self, rule: &impl Rule, param: &'a Param, gradient: Tensor) -> Result<Update<'a>> {
        let member = self.roster.member(param)?;
        let ParamGroup { rate_factor, weight_decay } = member.group;
        let weight_decay = weight_decay.unwrap_or(self.weight_decay);
        ensure_amount("rate factor", rate_factor)?;
        ensure_amount("weight decay", weight_decay)?;
        let values = param.write()?;
        values.ensure_like(&gradient).context(format_args!("the gradient of the param made at {}", param.origin()))?;

        let (count, dtype, device) = (rule.moments().len(), values.dtype(), values.device());
        let (moments, steps) = if member.moments.len() != count {
            let fresh = (0..count).map(|_| Tensor::full_on(values.shape(), rule.initial_moment(), dtype, device));
            (fresh.collect::<Result<_>>()?, 0)
        } else if member.moments.iter().any(|moment| moment.ensure_like(&values).is_err()) {
            let converted = member.moments.iter().map(|moment| moment.to_device(device)?.to_dtype(dtype)?.copy());
            (converted.collect::<Result<_>>()?, member.steps)
        } else {
            member.moments.iter_mut().try_for_each(Tensor::make_unique)?;
            (Vec::new(), member.steps)
        };
        let settings = Settings { rate: self.rate * rate_factor, weight_decay, step: steps + 1 };
        let kernel = values.is_cuda().then(|| rule.program().kernel("step", &values)).transpose()?;
        // A lone number on a GPU may have no memory yet, and the launch must not need any.
        let gradient =
            if kernel.is_some() && gradient.len() == 1 { gradient.copy()? } else { gradient.contiguous()? };
        Ok(Update { settings, values, gradient, moments, kernel })
    }

    pub(super) fn state(&self, kind: &str, moments: &[&str]) -> Result<OptimizerState> {
        let mut state = OptimizerState::from([(format!("{kind}.rate"), Tensor::scalar(self.rate)?)]);
        for member in self.roster.members.values() {
            if member.steps > 0 && member.param.upgrade().is_some() {
                let key = |part: &str| format!("{kind}.{}.{part}", member.name);
                state.insert(key("steps"), Tensor::scalar(member.steps as i64)?);
                state.extend(moments.iter().map(|name| key(name)).zip(member.moments.iter().cloned()));
            }
        }
        Ok(state)
    }

    pub(super) fn set_state(&mut self, kind: &str, moments: &[&str], state: &OptimizerState) -> Result<()> {
        let mut reader = Reader::new(kind, state)?;
        let rate = reader.take(&format!("{kind}.rate"), &[])?.item()?;
        ensure_amount("rate", rate)?;
        let mut progress = Vec::new();
        for member in self.roster.members.values() {
            let key = |part: &str| format!("{kind}.{}.{part}", member.name);
            let Some(param) = member.param.upgrade().filter(|_| reader.has(&key("steps"))) else {
                progress.push((0, Vec::new()));
                continue;
            };
            let (value, steps) = (param.value(), reader.take(&key("steps"), &[])?.item::<i64>()?);
            ensure!(steps > 0, Format, "`{}` must be positive, got {steps}", key("steps"));
            let moments = moments.iter().map(|name| reader.take(&key(name), value.shape())?.to_device(value.device()));
            progress.push((steps as u64, moments.collect::<Result<_>>()?));
        }
        reader.finish()?;
        self.rate = rate;
        for (member, progress) in self.roster.members.values_mut().zip(progress) {
            (member.steps, member.moments) = progress;
        }
        Ok(())
    }
}

/// Queues an update if it is on a GPU. Its kernel is loaded and nothing is allocated, so only a broken device can fail.
fn launch(rule: &impl Rule, Update { settings, values, gradient, moments, kernel }: &mut Update) -> Result<()> {
    let (Some(kernel), count, mut moments) = (kernel, gradient.len(), moments.iter_mut()) else { return Ok(()) };
    with_float!(gradient.dtype(), T => {
        let given: Vec<T> = rule.coefficients(*settings).as_ref().iter().copied().map(T::from_f64).collect();
        kernel.launch(Grid::cover(count), (values, &*gradient, moments.next(), moments.next(), count, ByValue(&given[..])))
    })
}

/// Applies the CPU's updates of one dtype. Their tensors are contiguous and not shared, so nothing is allocated.
fn run<T: Float>(rule: &impl Rule, updates: &mut [Update]) -> Result<()> {
    let mut jobs = Vec::new();
    for update in updates.iter_mut().filter(|update| update.kernel.is_none() && update.gradient.dtype() == T::DTYPE) {
        let moments = update.moments.iter_mut().map(|moment| Ok(moment.as_slice_mut::<T>()?.chunks_mut(JOB)));
        let mut moments = moments.collect::<Result<Vec<_>>>()?;
        let values = update.values.as_slice_mut::<T>()?.chunks_mut(JOB);
        for (values, gradient) in values.zip(update.gradient.as_slice::<T>()?.chunks(JOB)) {
            let moments = [0, 1].map(|index| moments.get_mut(index).and_then(Iterator::next).unwrap_or_default());
            jobs.push(Job { settings: update.settings, values, gradient, moments });
        }
    }
    let elements: usize = jobs.iter().map(|job| job.values.len()).sum();
    parallel::with_threads(parallel::threads().min(elements.div_ceil(JOB)), || {
        parallel::for_each(jobs.into_iter(), |job| with_simd!(_ => rule.update(job)));
    });
    Ok(())
}
