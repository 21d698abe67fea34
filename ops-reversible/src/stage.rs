//! The smallest steps that can be undone: half a coupling, or a layer that is known only by its trait.

use std::fmt;
use std::sync::Arc;

use autograd::{Module, Var};
use tensor_core::{Context, Result, Tensor};

use crate::call::{Call, Mapped};
use crate::half::Half;
use crate::state::{Split, State, ensure_float};

/// The state after a stage, with that stage's log-determinant as in [`Mapped`].
pub(crate) type Advanced<P> = (State<P>, Option<P>);

/// One step of a sequence, with its place there.
#[derive(Clone)]
#[expect(missing_debug_implementations, reason = "only a hidden method names it")]
pub struct Stage {
    pub(crate) step: Step,
    /// The index of its layer in each sequence around it, the outermost first.
    pub(crate) path: Vec<usize>,
    /// Whether its input is kept for the backward pass.
    pub(crate) keeps_input: bool,
}

#[derive(Clone)]
pub(crate) enum Step {
    Half(Half),
    Whole(Arc<dyn Whole>),
}

/// A layer that changes the whole state, and is known only by its maps.
pub(crate) trait Whole: Module {
    fn run<'t>(&self, x: Var<'t>, conditions: &[Var<'t>], call: Call) -> Result<Mapped<'t>>;
}

impl Stage {
    pub(crate) fn new(step: Step) -> Self {
        Self { step, path: Vec::new(), keeps_input: false }
    }

    /// How the step wants its state cut.
    pub(crate) fn split(&self) -> Option<Split> {
        if let Step::Half(half) = &self.step { Some(half.split) } else { None }
    }

    /// The index of the part of the state that the step overwrites.
    pub(crate) fn target(&self) -> usize {
        if let Step::Half(half) = &self.step { half.target } else { 0 }
    }

    /// Whether the step only adds to its target, so that its gradients do not depend on that.
    pub(crate) fn is_additive(&self) -> bool {
        matches!(&self.step, Step::Half(half) if half.log_scale.is_none())
    }

    /// Runs the step as ordinary ops, on a state that is [cut for it](Stage::split). `inspect` sees what F or G gave,
    /// or the output of a whole layer.
    pub(crate) fn run<'t>(
        &self,
        mut state: State<Var<'t>>,
        conditions: &[Var<'t>],
        call: Call,
        inspect: impl FnOnce(&Tensor) -> Result<()>,
    ) -> Result<Advanced<Var<'t>>> {
        let target = state.parts.remove(self.target());
        let (result, log_determinant) = match &self.step {
            Step::Half(half) => {
                let change = half.change(state.parts[0].clone(), target.value(), state.axis, conditions)?;
                inspect(&change.output)?;
                change.apply(target, call)?
            }
            Step::Whole(layer) => {
                // A shared input is not written over, so the result has one layout whether it is kept or not.
                let mapped = layer.run(target.clone(), conditions, call)?;
                inspect(mapped.0.value())?;
                mapped
            }
        };
        state.parts.insert(self.target(), result);
        Ok((state, log_determinant))
    }
}

/// Names the stage in an error, as in `layer 2.0: F`.
impl fmt::Display for Stage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let indices: Vec<String> = self.path.iter().map(usize::to_string).collect();
        let layer = (!indices.is_empty()).then(|| format!("layer {}", indices.join(".")));
        let half = if let Step::Half(half) = &self.step { Some(["F", "G"][half.target].to_owned()) } else { None };
        f.write_str(&layer.into_iter().chain(half).collect::<Vec<_>>().join(", "))
    }
}

/// Puts stages in the order in which `call` meets them. The states that are kept stay the same ones.
pub(crate) fn in_order(mut stages: Vec<Stage>, call: Call) -> Vec<Stage> {
    if call.is_inverse {
        stages.reverse();
        stages.iter_mut().fold(false, |kept, stage| std::mem::replace(&mut stage.keeps_input, kept));
    }
    stages
}

/// Runs stages as ordinary ops, which keep all that their gradients need.
pub(crate) fn run_plain<'t>(stages: Vec<Stage>, x: Var<'t>, conditions: &[Var<'t>], call: Call) -> Result<Mapped<'t>> {
    ensure_float(x.value())?;
    let (mut state, mut total) = (State::whole(x), None);
    for stage in in_order(stages, call) {
        let arranged = state.arrange(stage.split()).context(&stage)?;
        let (next, term) = stage.run(arranged, conditions, call, |_| Ok(())).context(&stage)?;
        state = next;
        add_to(&mut total, term).context(&stage)?;
    }
    Ok((state.into_whole()?, total))
}

/// Adds to a sum in which `None` stands for zero.
pub(crate) fn add_to<V>(total: &mut Option<V>, term: Option<V>) -> Result<()>
where
    V: std::ops::Add<Output = Result<V>>,
{
    *total = match (term, total.take()) {
        (Some(term), Some(total)) => Some((term + total)?),
        (term, total) => term.or(total),
    };
    Ok(())
}
