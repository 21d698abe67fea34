//! A tensor with its place on a tape.

use std::fmt;

use tensor_core::{Axis, Context, DType, Device, Element, Result, Shape, Tensor, ensure, located};

use crate::tape::{Edge, Link};
use crate::{Leaf, Tape};

/// A tensor with its history. It borrows its [`Tape`], so it cannot outlive the step.
///
/// Methods take a `Var` by value, so that `let x = x.tanh()?` frees the old value or reuses its buffer. A clone is
/// cheap, and operators take references too. They give a `Result` and take one on one side: `(a * b + c)?`.
///
/// A method that has a namesake on [`Tensor`] gives the same values.
#[derive(Clone)]
pub struct Var<'t> {
    pub(crate) tape: &'t Tape,
    pub(crate) value: Tensor,
    pub(crate) edge: Option<Edge>,
}

#[located]
impl<'t> Var<'t> {
    #[inline]
    pub(crate) fn new(tape: &'t Tape, value: Tensor, edge: Option<Edge>) -> Self {
        Self { tape, value, edge }
    }

    /// The tape that this belongs to.
    #[inline]
    pub fn tape(&self) -> &'t Tape {
        self.tape
    }

    /// The value, to look at. What is computed from it has no history.
    #[inline]
    pub fn value(&self) -> &Tensor {
        &self.value
    }

    /// The value as a tensor that may go anywhere. A view that uses under half of its storage is copied, so that
    /// keeping it does not keep the rest.
    pub fn detach(&self) -> Result<Tensor> {
        ensure!(!self.value.is_placeholder(), Argument, "detach: the value is not there while its block is traced");
        self.value.clone().compact().context("detach")
    }

    /// The same value, as a constant through which no gradient flows.
    #[must_use]
    pub fn stop_gradient(self) -> Self {
        Self { edge: None, ..self }
    }

    /// The only element as a plain number, converted from any dtype.
    pub fn item<T: Element>(&self) -> Result<T> {
        self.tape.tracer.ensure_values_are_real()?;
        self.value.item()
    }

    /// The elements in row-major order. `T` must be the dtype.
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        self.tape.tracer.ensure_values_are_real()?;
        self.value.to_vec()
    }

    /// Whether this depends on something that wants a gradient.
    #[inline]
    pub fn wants_gradient(&self) -> bool {
        self.edge.is_some()
    }

    /// The name of a [watched](Tape::watch) `Var`, to ask for its gradient after the `Var` has been given away.
    pub fn leaf(&self) -> Option<Leaf> {
        self.tape.graph.borrow().leaf(self.link()?.node())
    }

    /// The lengths of the axes.
    #[inline]
    pub fn shape(&self) -> &Shape {
        self.value.shape()
    }

    /// The length of one axis.
    pub fn length(&self, axis: impl Axis) -> Result<usize> {
        self.value.length(axis)
    }

    /// The number of axes.
    pub fn rank(&self) -> usize {
        self.value.rank()
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.value.dtype()
    }

    /// Where the elements live.
    pub fn device(&self) -> Device {
        self.value.device()
    }

    #[inline]
    pub(crate) fn link(&self) -> Option<Link> {
        self.edge.as_ref().map(Edge::link)
    }
}

/// Always names the type, so that a loss is not taken for a float: `Var(14., dtype=f32)`.
impl fmt::Display for Var<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.value.fmt_as("Var", f)
    }
}

impl fmt::Debug for Var<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
