//! A chain of invertible layers as one node of the tape.

mod drift;
mod forecast;
mod op;
mod record;
mod rewind;
mod snapshots;

use std::fmt;
use std::num::NonZeroUsize;
use std::sync::Arc;

use autograd::{Module, Var, apply};
use tensor_core::{Result, bail, located};

use crate::Invertible;
use crate::by_run::invertible_by_run;
use crate::call::{Call, Mapped};
use crate::stage::{Stage, Step, in_order, run_plain};
use drift::DriftCheck;
use op::Reversible;

/// Invertible layers in a row, which train in the same memory however many they are.
///
/// The forward pass keeps its input, its output and the conditions. The backward pass undoes one layer after another,
/// and runs each inner function again, with the params, buffers, mode and random numbers of its first run.
/// [`Invertible::inverse`] is differentiable in the same way.
///
/// Undoing is inexact in floats, so the backward pass checks every rebuilt input. One that has drifted far enough to
/// change a gradient is recomputed exactly, by running forward from the sequence's input.
///
/// Params are named by their layer's index, as in `3.f.weight`. To use a layer twice, add
/// clones of an [`Arc`] of it.
#[derive(Module)]
pub struct ReversibleSequence {
    #[module(flatten)]
    layers: Vec<Arc<dyn Invertible>>,
    #[module(skip)]
    keep_every: Option<NonZeroUsize>,
    #[module(skip)]
    drift: Option<Arc<DriftCheck>>,
    is_plain: bool,
}

#[located]
impl ReversibleSequence {
    /// A sequence without layers, which is the identity.
    pub fn new() -> Self {
        Self { layers: Vec::new(), keep_every: None, drift: Some(Arc::default()), is_plain: false }
    }

    /// Adds a layer at the end.
    ///
    /// It may be another sequence, whose layers then run as this one's: its `keep_every` still holds, and this one's
    /// drift limits and mode apply.
    #[must_use]
    pub fn then(mut self, layer: impl Invertible + 'static) -> Self {
        self.push(layer);
        self
    }

    /// Like [`then`](Self::then), for loops.
    pub fn push(&mut self, layer: impl Invertible + 'static) {
        self.layers.push(Arc::new(layer));
    }

    /// Keeps the input of every `layers`-th layer. Each one costs the size of the state, and saves time: drift does not
    /// build up past it, and recomputing starts from it.
    ///
    /// # Errors
    /// If `layers` is 0.
    pub fn keep_every(self, layers: usize) -> Result<Self> {
        let Some(layers) = NonZeroUsize::new(layers) else {
            bail!(Argument, "keep_every: the number of layers must be positive, got 0")
        };
        Ok(Self { keep_every: Some(layers), ..self })
    }

    /// Sets how wrong a layer's inverse may be, as the relative error of the output that its result maps back to. Above
    /// the first limit the backward pass [warns](autograd::warn) once, and above the second it fails. The defaults
    /// are 10⁻⁴ and 10⁻². They do not change the gradients.
    ///
    /// # Errors
    /// Unless 0 ≤ `warn_above` ≤ `fail_above`.
    pub fn drift_limits(self, warn_above: f64, fail_above: f64) -> Result<Self> {
        Ok(Self { drift: Some(Arc::new(DriftCheck::new(warn_above, fail_above)?)), ..self })
    }

    /// Trusts every rebuilt input, so that the sequence's input is not kept and nothing is recomputed. Nothing then
    /// tells a wrong gradient from a right one.
    #[must_use]
    pub fn without_drift_check(self) -> Self {
        Self { drift: None, ..self }
    }

    /// Sets whether the layers run as ordinary ops. That gives the same results in memory that grows with the depth,
    /// without drift, and with second derivatives.
    #[must_use]
    pub fn plain(self, is_plain: bool) -> Self {
        Self { is_plain, ..self }
    }

    /// The layers, in order. A nested sequence is one of them.
    pub fn layers(&self) -> &[Arc<dyn Invertible>] {
        &self.layers
    }

    fn flatten(&self) -> Vec<Stage> {
        let (mut stages, mut keeps_next) = (Vec::new(), false);
        for (index, layer) in self.layers.iter().enumerate() {
            keeps_next |= index > 0 && self.keep_every.is_some_and(|period| index % period == 0);
            for mut stage in
                layer.stages().unwrap_or_else(|| vec![Stage::new(Step::Whole(Arc::new(Arc::clone(layer))))])
            {
                stage.path.insert(0, index);
                stage.keeps_input |= std::mem::take(&mut keeps_next);
                stages.push(stage);
            }
        }
        stages
    }

    fn run<'t>(&self, x: Var<'t>, conditions: &[Var<'t>], call: Call) -> Result<Mapped<'t>> {
        let stages = self.flatten();
        if self.is_plain || stages.is_empty() {
            return run_plain(stages, x, conditions, call);
        }
        let (drift, keeps_input) = (self.drift.clone(), self.keep_every.is_some());
        let op = Reversible { stages: in_order(stages, call), call, drift, keeps_input };
        let mut outputs = apply(op, [x].into_iter().chain(conditions.iter().cloned()).collect())?;
        Ok((outputs.remove(0), outputs.pop()))
    }
}

invertible_by_run!(ReversibleSequence, "reversible sequence", stages: ReversibleSequence::flatten);

impl Default for ReversibleSequence {
    fn default() -> Self {
        Self::new()
    }
}

impl<L: Invertible + 'static> FromIterator<L> for ReversibleSequence {
    fn from_iter<I: IntoIterator<Item = L>>(layers: I) -> Self {
        layers.into_iter().fold(Self::new(), Self::then)
    }
}

impl fmt::Debug for ReversibleSequence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ReversibleSequence")
            .field("layers", &self.layers.len())
            .field("keep_every", &self.keep_every)
            .field("drift", &self.drift)
            .field("is_plain", &self.is_plain)
            .finish()
    }
}
