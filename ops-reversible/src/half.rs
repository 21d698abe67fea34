//! Half a coupling: one part of the state is changed by a function of the other.

use std::sync::Arc;

use autograd::{Layer, Var};
use tensor_core::{Context, Result, Tensor, ensure};

use crate::call::{Call, Mapped};
use crate::state::Split;

pub(crate) type LogScale = Arc<dyn for<'t> Fn(Var<'t>) -> Result<Var<'t>> + Send + Sync>;

#[derive(Clone)]
pub(crate) struct Half {
    pub split: Split,
    /// The part that changes: 0 for F, which changes a, and 1 for G.
    pub target: usize,
    pub function: Arc<dyn Layer>,
    /// Turns s into ŝ, if the coupling is affine.
    pub log_scale: Option<LogScale>,
}

/// The map target ↦ target·exp(ŝ) + shift. It does not depend on the target, which is why it can be undone.
pub(crate) struct Change<'t> {
    /// All that F or G gave.
    pub output: Tensor,
    pub shift: Var<'t>,
    pub log_scale: Option<Var<'t>>,
    axis: usize,
}

impl Half {
    /// Runs F or G on the part that stays.
    pub(crate) fn change<'t>(
        &self,
        source: Var<'t>,
        target: &Tensor,
        axis: usize,
        conditions: &[Var<'t>],
    ) -> Result<Change<'t>> {
        let (given, length) = (source.shape().clone(), target.shape()[axis]);
        let output = self.function.forward_with(source, conditions).context(format_args!("on the shape {given}"))?;
        let expected = target.shape().replace_axis(axis, &[if self.log_scale.is_some() { 2 * length } else { length }]);
        ensure!(
            *output.shape() == expected,
            Shape,
            "the output for the shape {given} must have exactly the shape {expected}, got {}",
            output.shape()
        );
        target.ensure_like(output.value())?;
        let value = output.value().clone();
        let Some(log_scale) = &self.log_scale else {
            return Ok(Change { output: value, shift: output, log_scale: None, axis });
        };
        let (log_scale, shift) = (log_scale(output.clone().narrow(axis, ..length)?)?, output.narrow(axis, length..)?);
        let (expected, got) = (target.shape(), log_scale.shape());
        ensure!(expected == got, Shape, "the log-scale must keep the shape {expected}, got {got}");
        Ok(Change { output: value, shift, log_scale: Some(log_scale), axis })
    }
}

impl<'t> Change<'t> {
    pub(crate) fn apply(self, target: Var<'t>, call: Call) -> Result<Mapped<'t>> {
        ensure!(
            self.axis != 0 || !call.wants_log_determinant,
            Argument,
            "a split on axis 0 mixes the samples, so they have no log-determinants; got a part of the shape {}",
            target.shape()
        );
        drop(self.output);
        // With the shift first, the sum takes over its buffer and its order of axes, whoever shares the target. That
        // suits the next function, and makes it round in the same way in every run.
        let shift = if call.is_inverse { (-self.shift)? } else { self.shift };
        let Some(log_scale) = self.log_scale else { return Ok(((shift + target)?, None)) };
        let log_scale = if call.is_inverse { (-log_scale)? } else { log_scale };
        let log_determinant =
            call.wants_log_determinant.then(|| log_scale.clone().sum_over(1..log_scale.rank())).transpose()?;
        let scale = log_scale.exp()?;
        let result = if call.is_inverse { (shift + target) * scale } else { scale * target + shift };
        Ok((result?, log_determinant))
    }

    /// The target from which `call` gave `result`, up to rounding. It is written over `result`.
    pub(crate) fn undo(&self, result: Tensor, call: Call) -> Result<Tensor> {
        let shift = self.shift.value();
        match (self.log_scale.as_ref().map(Var::value), call.is_inverse) {
            (None, false) => result - shift,
            (None, true) => result + shift,
            (Some(log_scale), false) => (result - shift)? * (-log_scale)?.exp()?,
            (Some(log_scale), true) => (result * log_scale.clone().exp()?)? + shift,
        }
    }
}
