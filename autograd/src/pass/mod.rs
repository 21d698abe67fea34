//! The backward pass.

mod context;
mod engine;
mod gradients;
mod queue;
mod route;
mod sparse;

use std::collections::HashSet;

use tensor_core::{Context, Result, Tensor, ensure, located};

pub use context::Backward;
use engine::{GraphUse, Pass};
pub use gradients::{GradientKey, Gradients};
pub(crate) use route::Route;

use crate::tape::Link;
use crate::{Module, Operand, ParamId, Tape, Var};

#[located]
impl<'t> Var<'t> {
    /// The gradients of this one-element loss, for every watched `Var` and trainable param that it depends on.
    ///
    /// **This ends the tape.** Saved state is freed as it is used, and the rest of the graph afterwards, even if the
    /// pass fails. Later ops only compute values, and a second call is an error.
    pub fn backward(&self) -> Result<Gradients> {
        self.gradients(GraphUse::Consume, None).context("backward")
    }

    /// Like [`Var::backward`], for the params of `module` alone. Work that leads only elsewhere is not done.
    pub fn backward_for(&self, module: &(impl Module + ?Sized)) -> Result<Gradients> {
        let mut chosen = HashSet::new();
        module.visit(&mut |_, param| _ = chosen.insert(param.id()));
        self.gradients(GraphUse::Consume, Some(&chosen)).context("backward_for")
    }

    /// Like [`Var::backward`], but the graph stays and can be run backward again.
    pub fn backward_keeping_graph(&self) -> Result<Gradients> {
        self.gradients(GraphUse::Retain, None).context("backward_keeping_graph")
    }

    /// The gradient of Σ cotangent·self for each of `inputs`, which may be any `Var`s of this tape. It is zero for one
    /// that this does not depend on. A plain number as the cotangent stands for every element.
    ///
    /// The graph stays, and the results can be differentiated again, as a gradient penalty needs. Within
    /// [`Tape::unrecorded`] they are constants and cost less.
    pub fn vjp(&self, cotangent: impl Operand<'t>, inputs: &[&Var<'t>]) -> Result<Vec<Var<'t>>> {
        let run = || {
            self.tape.ensure_not_ended()?;
            let mut cotangent = cotangent.into_var(self)?;
            if cotangent.rank() == 0 {
                cotangent = cotangent.expand(self.shape())?;
            }
            for (index, input) in inputs.iter().enumerate() {
                self.tape.ensure_is(input.tape)?;
                ensure!(input.wants_gradient(), Gradient, "input {index} wants no gradient; make it with `tape.watch`");
            }
            let targets: Vec<Link> = inputs.iter().filter_map(|input| input.link()).collect();
            let route = Route::to_links(&self.tape.graph.borrow(), self.link(), &targets);
            let graph_use = if self.tape.is_recording() { GraphUse::Extend } else { GraphUse::Retain };
            let found = Pass::new(self.tape, graph_use, Some(route)).cotangents_at(self, cotangent, &targets)?;
            let zeros = |input: &Var| input.value.full_like(0.0).map(|zeros| self.tape.input(zeros));
            found.into_iter().zip(inputs).map(|(found, input)| found.map_or_else(|| zeros(input), Ok)).collect()
        };
        run().context("vjp")
    }

    fn gradients(&self, graph_use: GraphUse, chosen: Option<&HashSet<ParamId>>) -> Result<Gradients> {
        self.tape.ensure_not_ended()?;
        ensure!(
            self.value.len() == 1,
            Shape,
            "the loss must have one element, got the shape {}; reduce it, or give a cotangent to `Tape::backward_from`",
            self.shape()
        );
        ensure!(
            self.wants_gradient(),
            Gradient,
            "the loss depends on nothing that wants a gradient: no watched `Var` or trainable param, or the tape was \
             not recording"
        );
        let route = chosen.map(|chosen| Route::to_params(&self.tape.graph.borrow(), self.link(), chosen));
        let pass = Pass::new(self.tape, graph_use, route);
        pass.gradients(vec![(self.clone(), self.value.full_like(1.0)?)])
    }
}

#[located]
impl Tape {
    /// Like [`Var::backward`] for the sum of Σ cotangent·output over all pairs. It ends the tape.
    ///
    /// It takes the outputs by value, so that they are freed before the pass begins.
    pub fn backward_from<'t>(&'t self, seeds: impl IntoIterator<Item = (Var<'t>, Tensor)>) -> Result<Gradients> {
        let seeds = seeds.into_iter().collect();
        self.ensure_not_ended()
            .and_then(|()| Pass::new(self, GraphUse::Consume, None).gradients(seeds))
            .context("backward")
    }

    pub(crate) fn ensure_not_ended(&self) -> Result<()> {
        ensure!(!self.tracer.is_active(), Tape, "a block that takes derivatives cannot be traced");
        ensure!(
            !self.graph.borrow().has_ended,
            Tape,
            "this tape has ended, because `backward` has already run on it; make the tape inside the loop, a new one \
             for each step"
        );
        Ok(())
    }
}
