//! The step that all first-order optimisers share.
//!
//! It first does all that can fail: checks, new moments, copies of whatever is shared, and a look at every gradient.
//! Then one threaded pass writes the params and moments in place. On a GPU, that is one launch for each param.

use autograd::{Gradients, Module, Param, ParamWriter};
use tensor_core::cpu::parallel;
use tensor_core::cuda::{ByValue, Grid, Kernel};
use tensor_core::{Context, Element, Float, Result, Tensor, bail, with_float, with_simd};

use super::optimizer::{describe, ensure_amount, not_finite};
use super::roster::{ParamGroup, Roster, ensure_wide};
use super::rule::{Job, Rule, Settings};
use super::screen::find_extreme;

/// Elements in one job. An update moves up to seven values for each.
const JOB: usize = parallel::GRAIN / 4;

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
    pub(super) fn new(module: &dyn Module, rule: &impl Rule, rate: f64) -> Self {
        let mut roster = Roster::default();
        roster.forecast.set_missing_moments(rule.moments().len());
        roster.add(module, ParamGroup::new());
        Self { rate, weight_decay: 0.0, roster }
    }

    pub(super) fn step(&mut self, rule: &impl Rule, mut gradients: Gradients) -> Result<()> {
        rule.validate()?;
        ensure_amount("rate", self.rate)?;
        self.roster.drop_dead();
        // They come in ascending order, which is the order to lock them in.
        let (params, gradients): (Vec<Param>, Vec<Tensor>) = gradients.drain_params().into_iter().unzip();
        params.iter().try_for_each(|param| self.roster.member(param).and_then(|_| ensure_wide(param)))?;
        let updates = params.iter().zip(gradients).map(|(param, gradient)| self.prepare(rule, param, gradient));
        let mut updates = updates.collect::<Result<Vec<_>>>()?;
        for index in find_extreme(&updates.iter().map(|update| &update.gradient).collect::<Vec<_>>())? {
            self.try_on_copies(rule, &params[index], &updates[index])?;
        }

        for (param, update) in params.iter().zip(&mut updates) {
            let kept = std::mem::take(&mut self.roster.member(param)?.moments);
            if update.moments.is_empty() {
                update.moments = kept;
            }
        }
        self.roster.forecast.set_missing_moments(0);
        let outcome = apply(rule, &mut updates);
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
        let kernel = kernel_for(rule, &values)?;
        // A lone number on a GPU may have no memory yet, and the launch must not need any.
        let gradient =
            if kernel.is_some() && gradient.len() == 1 { gradient.copy()? } else { gradient.contiguous()? };
        Ok(Update { settings, values, gradient, moments, kernel })
    }

    /// Refuses an update whose gradient is not finite, or that would overflow the param or a moment.
    fn try_on_copies(&mut self, rule: &impl Rule, param: &Param, update: &Update) -> Result<()> {
        let (member, gradient) = (self.roster.member(param)?, update.gradient.clone());
        let largest: f64 = gradient.clone().abs()?.max()?.item()?;
        if !largest.is_finite() {
            return Err(not_finite(&member.name, param, largest));
        }
        // A param may hold infinities on purpose, as a mask does, so only new ones count.
        let count_finite = |update: &Update| -> Result<i64> {
            update.moments.iter().chain([&*update.values]).map(|tensor| tensor.is_finite()?.sum()?.item::<i64>()).sum()
        };
        let moments = if update.moments.is_empty() { &member.moments } else { &update.moments };
        let (copy, moments) = (Param::new(update.values.copy()?), moments.iter().map(Tensor::copy));
        let mut trial = [Update {
            settings: update.settings,
            values: copy.write()?,
            kernel: kernel_for(rule, &gradient)?,
            gradient,
            moments: moments.collect::<Result<_>>()?,
        }];
        let before = count_finite(&trial[0])?;
        apply(rule, &mut trial)?;
        if count_finite(&trial[0])? < before {
            bail!(
                Numerical,
                "the gradient of {} reaches {largest:.1e}, which overflows {} in the update, so the step was not taken. \
                 Skip this batch, or limit the gradients with `clip_values`",
                describe(&member.name, param),
                update.gradient.dtype()
            )
        }
        Ok(())
    }
}

fn kernel_for(rule: &impl Rule, tensor: &Tensor) -> Result<Option<Kernel>> {
    tensor.is_cuda().then(|| rule.program().kernel("step", tensor)).transpose()
}

fn apply(rule: &impl Rule, updates: &mut [Update]) -> Result<()> {
    updates.iter_mut().try_for_each(|update| launch(rule, update))?;
    run::<f32>(rule, updates)?;
    run::<f64>(rule, updates)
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
