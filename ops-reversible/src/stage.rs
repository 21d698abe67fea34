//! The smallest steps that can be undone: half a coupling, or a layer that is known only by its trait.

use std::fmt;
use std::sync::Arc;

use autograd::Var;
use tensor_core::{Context, Result, Tensor, ensure};

use crate::Invertible;
use crate::layers::Half;
use crate::state::{Split, State};

/// Which map of a layer is asked for.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Call {
    pub is_inverse: bool,
    pub wants_log_determinant: bool,
}

impl Call {
    pub(crate) const FORWARD: Self = Self { is_inverse: false, wants_log_determinant: false };
    pub(crate) const INVERSE: Self = Self { is_inverse: true, wants_log_determinant: false };

    pub(crate) const fn measuring(self) -> Self {
        Self { wants_log_determinant: true, ..self }
    }

    /// The call that gives this one's input back.
    pub(crate) fn undoing(self) -> Self {
        if self.is_inverse { Self::FORWARD } else { Self::INVERSE }
    }
}

/// A result, with its log-determinant if that was asked for and is not zero by construction.
pub(crate) type Mapped<'t> = (Var<'t>, Option<Var<'t>>);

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
    Whole(Arc<dyn Invertible>),
}

impl Stage {
    pub(crate) fn new(step: Step) -> Self {
        Self { step, path: Vec::new(), keeps_input: false }
    }

    /// How the step wants its state cut.
    pub(crate) fn split(&self) -> Option<Split> {
        if let Step::Half(half) = &self.step { Some(half.split) } else { None }
    }

    /// Runs the step as ordinary ops, on a state that is [cut for it](Stage::split).
    pub(crate) fn run<'t>(
        &self,
        mut state: State<Var<'t>>,
        conditions: &[Var<'t>],
        call: Call,
    ) -> Result<Advanced<Var<'t>>> {
        let (index, (result, log_determinant)) = match &self.step {
            Step::Half(half) => {
                let target = state.parts.remove(half.target);
                let change = half.change(state.parts[0].clone(), target.value(), state.axis, conditions)?;
                (half.target, change.apply(target, call)?)
            }
            Step::Whole(layer) => (0, run_whole(layer, state.parts.remove(0), conditions, call)?),
        };
        state.parts.insert(index, result);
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
        let (next, term) = stage.run(arranged, conditions, call).context(&stage)?;
        state = next;
        add_to(&mut total, term).context(&stage)?;
    }
    Ok((state.into_whole()?, total))
}

/// Calls a layer through its trait, and checks what comes back.
pub(crate) fn run_whole<'t>(
    layer: &dyn Invertible,
    x: Var<'t>,
    conditions: &[Var<'t>],
    call: Call,
) -> Result<Mapped<'t>> {
    let (shape, with_some) = (x.shape().clone(), |(y, log_determinant)| (y, Some(log_determinant)));
    let (y, log_determinant): Mapped = match (call.is_inverse, call.wants_log_determinant) {
        (false, false) => (layer.forward_with(x, conditions)?, None),
        (true, false) => (layer.inverse(x, conditions)?, None),
        (false, true) => with_some(layer.forward_with_log_determinant(x, conditions)?),
        (true, true) => with_some(layer.inverse_with_log_determinant(x, conditions)?),
    };
    ensure_float(y.value())?;
    if let Some(got) = log_determinant.as_ref().map(Var::shape) {
        ensure!(
            got.len() == 1 && shape.first() == got.first(),
            Shape,
            "the log-determinant must have one value for each sample of the shape {shape}, got the shape {got}"
        );
    }
    Ok((y, log_determinant))
}

pub(crate) fn ensure_float(state: &Tensor) -> Result<()> {
    let (dtype, shape) = (state.dtype(), state.shape());
    ensure!(dtype.is_float(), DType, "the state must be f32 or f64, got {dtype} with the shape {shape}");
    Ok(())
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
