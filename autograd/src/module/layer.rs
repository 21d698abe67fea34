//! Modules that map one `Var` to another.

use std::sync::Arc;

use tensor_core::Result;

use crate::{Module, Param, Var};

/// A [`Module`] with one input and one output. Others, such as losses and attention, have methods of their own.
///
/// A layer reaches its state through the input's tape: [`param`](crate::Tape::param), [`read`](crate::Tape::read),
/// [`update`](crate::Tape::update) and [`random`](crate::Tape::random). Only that is replayed in a recomputation.
pub trait Layer: Module {
    /// Runs the layer.
    fn forward<'t>(&self, x: Var<'t>) -> Result<Var<'t>>;

    /// Runs the layer with conditions or masks, which it ignores unless it overrides this. A container must pass them on.
    fn forward_with<'t>(&self, x: Var<'t>, extras: &[Var<'t>]) -> Result<Var<'t>> {
        let _ = extras;
        self.forward(x)
    }
}

macro_rules! pointers {
    ($($pointer:ty),+) => {$(
        impl<L: Layer + ?Sized> Layer for $pointer {
            fn forward<'t>(&self, x: Var<'t>) -> Result<Var<'t>> {
                L::forward(self, x)
            }

            fn forward_with<'t>(&self, x: Var<'t>, extras: &[Var<'t>]) -> Result<Var<'t>> {
                L::forward_with(self, x, extras)
            }
        }
    )+};
}

pointers!(&L, Box<L>, Arc<L>);

/// The layer that [`from_fn`] makes.
#[derive(Clone, Copy, Debug)]
pub struct FromFn<F>(F);

/// A layer without params, from a closure: `from_fn(|x| x.tanh())`.
pub fn from_fn<F>(function: F) -> FromFn<F>
where
    F: for<'t> Fn(Var<'t>) -> Result<Var<'t>> + Send + Sync,
{
    FromFn(function)
}

impl<F: Send + Sync> Module for FromFn<F> {
    fn visit(&self, _: &mut dyn FnMut(&str, &Param)) {}
}

impl<F> Layer for FromFn<F>
where
    F: for<'t> Fn(Var<'t>) -> Result<Var<'t>> + Send + Sync,
{
    fn forward<'t>(&self, x: Var<'t>) -> Result<Var<'t>> {
        self.0(x)
    }
}

/// Holds a layer in evaluation mode whatever the tape's mode, as a frozen backbone's batch norms need. Its params keep
/// their names.
#[derive(Debug, Module)]
pub struct Evaluating<L>(#[module(flatten)] pub L);

impl<L: Layer> Layer for Evaluating<L> {
    fn forward<'t>(&self, x: Var<'t>) -> Result<Var<'t>> {
        self.forward_with(x, &[])
    }

    fn forward_with<'t>(&self, x: Var<'t>, extras: &[Var<'t>]) -> Result<Var<'t>> {
        x.tape().with_training(false, || self.0.forward_with(x, extras))
    }
}
