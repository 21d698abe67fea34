//! Marking the blocks of a model, and choosing how each call of one runs.

use std::fmt;
use std::sync::Arc;

use tensor_core::{Result, bail, call, ensure, located};

use super::effects::refusing_writes;
use super::shortfall::Site;
use super::stash;
use super::step::Step;
use crate::recompute::recipe::withdraw_recipe;
use crate::recompute::repeat::Function;
use crate::tiles::{rehearse, run_in_tiles};
use crate::{Layer, Module, Var};

/// Gives `function(inputs)`, as a block that a [`Budget`](crate::Budget) may run again or cut into tiles.
///
/// Without a budget it only calls the function. With one, the function runs up to three times, first on placeholders
/// whose elements cannot be read. So it must pass its errors on, have no side effects, and get its random numbers from
/// the tape. One that writes a buffer without [`Tape::update`](crate::Tape::update) keeps all that it saves.
/// The closure cannot capture a `Var`: pass each as an input.
///
/// Of blocks within blocks, the innermost count. Within a checkpoint or a reversible layer, none does.
#[located]
pub fn budgeted<'t, const N: usize, F>(inputs: [Var<'t>; N], function: F) -> Result<Var<'t>>
where
    F: for<'r> Fn([Var<'r>; N]) -> Result<Var<'r>> + Send + Sync + 'static,
{
    let outputs = budgeted_many(inputs.into(), move |inputs| {
        Ok(vec![function(inputs.try_into().expect("a block gets as many inputs as it was given"))?])
    });
    Ok(outputs?.swap_remove(0))
}

/// [`budgeted`] for any number of inputs and outputs.
#[located]
pub fn budgeted_many<'t, F>(inputs: Vec<Var<'t>>, function: F) -> Result<Vec<Var<'t>>>
where
    F: for<'r> Fn(Vec<Var<'r>>) -> Result<Vec<Var<'r>>> + Send + Sync + 'static,
{
    let Some(leader) = inputs.iter().find(|input| input.dtype().is_float()).or(inputs.first()) else {
        bail!(Argument, "budgeted: there must be an input")
    };
    let tape = leader.tape;
    match tape.budget.join(tape, leader.device()) {
        Some(step) => run_within(step, inputs, Arc::new(function)),
        None => function(inputs),
    }
}

fn run_within<'t>(step: &Step, inputs: Vec<Var<'t>>, function: Arc<Function>) -> Result<Vec<Var<'t>>> {
    let tape = inputs[0].tape;
    inputs.iter().try_for_each(|input| tape.ensure_is(input.tape))?;
    ensure!(!tape.tracer.is_active(), Argument, "it holds another block");
    step.blocks_begun.update(|count| count + 1);
    tape.state.constants.abandon();
    // The inputs are kept as they are, so that the block depends on nothing that another one has saved.
    inputs.iter().for_each(|input| withdraw_recipe(&input.value));

    let (count, obstacle) = match refusing_writes(|| rehearse(tape, &inputs, &*function)) {
        Ok(estimate) if step.is_negligible(estimate.whole_bytes()) => (None, None),
        Ok(estimate) => (estimate.tiles_for(step.room(tape, &inputs))?, None),
        Err(obstacle) => (None, Some(obstacle)),
    };
    let site = Arc::new(Site { line: call::line(), obstacle });
    let outer = step.budget.lock().running.replace(Arc::clone(&site));
    let outputs = match count {
        Some(count) => run_in_tiles(tape, inputs, &*function, count),
        None if tape.is_recording() => stash::record(step, site, inputs, function),
        None => function(inputs),
    };
    step.budget.lock().running = outer;
    outputs
}

/// A layer or any other module as a block: see [`budgeted`]. Its params keep their names.
#[derive(Debug, Module)]
pub struct Budgeted<M>(#[module(flatten)] Arc<M>);

#[located]
impl<M: Module + 'static> Budgeted<M> {
    /// Wraps `module`.
    pub fn new(module: M) -> Self {
        Self(Arc::new(module))
    }

    /// The module itself. A call that goes through this is not a block.
    pub fn inner(&self) -> &M {
        &self.0
    }

    /// Runs `function` on the module and the inputs as one block. Use it for several inputs, or to take in what
    /// follows a layer, such as its loss.
    pub fn run<'t, const N: usize, F>(&self, inputs: [Var<'t>; N], function: F) -> Result<Var<'t>>
    where
        F: for<'r> Fn(&M, [Var<'r>; N]) -> Result<Var<'r>> + Send + Sync + 'static,
    {
        let module = Arc::clone(&self.0);
        budgeted(inputs, move |inputs| function(&module, inputs))
    }
}

#[located]
impl<L: Layer + 'static> Layer for Budgeted<L> {
    fn forward<'t>(&self, x: Var<'t>) -> Result<Var<'t>> {
        self.forward_with(x, &[])
    }

    fn forward_with<'t>(&self, x: Var<'t>, extras: &[Var<'t>]) -> Result<Var<'t>> {
        let (layer, inputs) = (Arc::clone(&self.0), [x].into_iter().chain(extras.iter().cloned()).collect());
        let outputs = budgeted_many(inputs, move |mut inputs| Ok(vec![layer.forward_with(inputs.remove(0), &inputs)?]));
        Ok(outputs?.swap_remove(0))
    }

    fn describe(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Budgeted").field(&(&*self.0 as &dyn Layer)).finish()
    }
}
