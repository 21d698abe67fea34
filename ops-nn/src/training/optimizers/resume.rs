//! The saved state of a first-order optimiser: its rate and options, and the steps and moments of each updated param.

use tensor_core::{Result, Tensor, ensure};

use super::descent::Descent;
use super::optimizer::ensure_amount;
use super::roster::ParamGroup;
use super::rule::Rule;
use super::state::{OptimizerState, Reader};

impl Descent {
    /// The options that hold for all params.
    fn options(&self, rule: &impl Rule) -> impl Iterator<Item = (&'static str, f64)> {
        rule.options().into_iter().chain([("weight_decay", self.weight_decay)])
    }

    /// A group's options, each with the value that it has without a group. A state holds only those that differ.
    fn group_options(&self, group: ParamGroup) -> [(&'static str, f64, f64); 2] {
        let weight_decay = group.weight_decay.unwrap_or(self.weight_decay);
        [("rate_factor", group.rate_factor, 1.0), ("weight_decay", weight_decay, self.weight_decay)]
    }

    pub(super) fn state(&self, kind: &str, rule: &impl Rule) -> Result<OptimizerState> {
        let mut state = OptimizerState::new();
        for (name, value) in self.options(rule).chain([("rate", self.rate)]) {
            state.insert(format!("{kind}.{name}"), Tensor::scalar(value)?);
        }
        for member in self.roster.members.values() {
            if member.steps > 0 && member.param.upgrade().is_some() {
                let key = |part: &str| format!("{kind}.{}.{part}", member.name);
                state.insert(key("steps"), Tensor::scalar(member.steps as i64)?);
                state.extend(rule.moments().iter().map(|name| key(name)).zip(member.moments.iter().cloned()));
                for (name, value, default) in self.group_options(member.group) {
                    if value != default {
                        state.insert(key(name), Tensor::scalar(value)?);
                    }
                }
            }
        }
        Ok(state)
    }

    pub(super) fn set_state(&mut self, kind: &str, rule: &impl Rule, state: &OptimizerState) -> Result<()> {
        let mut reader = Reader::new(kind, state)?;
        // A checkpoint of version 1 holds no options.
        let has_options = reader.has(&format!("{kind}.weight_decay"));
        for (name, value) in self.options(rule) {
            reader.ensure_option(&format!("{kind}.{name}"), value, value)?;
        }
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
            for (name, value, default) in self.group_options(member.group) {
                reader.ensure_option(&key(name), value, if has_options { default } else { value })?;
            }
            let moments =
                rule.moments().iter().map(|name| reader.take(&key(name), value.shape())?.to_device(value.device()));
            progress.push((steps as u64, moments.collect::<Result<_>>()?));
        }
        reader.finish()?;
        self.rate = rate;
        let has_stepped = progress.iter().any(|&(steps, _)| steps > 0);
        self.roster.forecast.set_missing_moments(if has_stepped { 0 } else { rule.moments().len() });
        for (member, progress) in self.roster.members.values_mut().zip(progress) {
            (member.steps, member.moments) = progress;
        }
        Ok(())
    }
}
