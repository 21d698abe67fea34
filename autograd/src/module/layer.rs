//! Modules that map one `Var` to another.

use std::sync::Arc;
use std::{any, fmt};

use tensor_core::{Result, located};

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

    /// Writes what `Debug` shows for this layer in a container. By default that is its type and its params' shapes.
    fn describe(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // The type without the paths of modules.
        let words = any::type_name::<Self>()
            .split_inclusive(|letter: char| !letter.is_alphanumeric() && !"_:".contains(letter));
        let mut fields = f.debug_struct(&words.filter_map(|word| word.rsplit("::").next()).collect::<String>());
        self.visit(&mut |name, param| _ = fields.field(name, &format_args!("{}", param.value().shape())));
        fields.finish()
    }
}

impl fmt::Debug for dyn Layer + '_ {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.describe(f)
    }
}

macro_rules! pointers {
    ($($pointer:ty),+) => {$(
        #[located]
        impl<L: Layer + ?Sized> Layer for $pointer {
            fn forward<'t>(&self, x: Var<'t>) -> Result<Var<'t>> {
                L::forward(self, x)
            }

            fn forward_with<'t>(&self, x: Var<'t>, extras: &[Var<'t>]) -> Result<Var<'t>> {
                L::forward_with(self, x, extras)
            }

            fn describe(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                L::describe(self, f)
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

#[located]
impl<F> Layer for FromFn<F>
where
    F: for<'t> Fn(Var<'t>) -> Result<Var<'t>> + Send + Sync,
{
    fn forward<'t>(&self, x: Var<'t>) -> Result<Var<'t>> {
        self.0(x)
    }

    fn describe(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("FromFn")
    }
}

/// Holds a layer in evaluation mode whatever the tape's mode, as a frozen backbone's batch norms need. Its params keep
/// their names.
#[derive(Debug, Module)]
pub struct Evaluating<L>(#[module(flatten)] pub L);

#[located]
impl<L: Layer> Layer for Evaluating<L> {
    fn forward<'t>(&self, x: Var<'t>) -> Result<Var<'t>> {
        self.forward_with(x, &[])
    }

    fn forward_with<'t>(&self, x: Var<'t>, extras: &[Var<'t>]) -> Result<Var<'t>> {
        x.tape().with_training(false, || self.0.forward_with(x, extras))
    }
}
