//! What an op may keep for its backward pass.

use std::sync::Arc;

use tensor_core::{DType, Device, RandomStream, Reduction, Shape, SliceItem, Tensor};

/// State that the tape keeps between an op's two passes. Derive it.
///
/// The bounds keep a [`Var`](crate::Var) out, so saved state cannot hold history. It is cloned only when a pass keeps
/// the graph.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be saved for a backward pass",
    note = "save a `Tensor` and never a `Var`; derive `Saved` for a struct, and mark plain fields `#[saved(skip)]`"
)]
pub trait Saved: Clone + Send + Sync + 'static {
    /// Shows every tensor that this holds, so that [`Tape::report`](crate::Tape::report) can count it.
    fn visit(&self, visitor: &mut dyn FnMut(&Tensor));

    /// Lends out tensors, so that the tape can drop the [recomputable](crate::Forward::recomputable) ones until the
    /// backward pass. One that is not lent is kept.
    fn visit_mut(&mut self, visitor: &mut dyn FnMut(&mut Tensor)) {
        let _ = visitor;
    }
}

impl Saved for Tensor {
    fn visit(&self, visitor: &mut dyn FnMut(&Tensor)) {
        visitor(self);
    }

    fn visit_mut(&mut self, visitor: &mut dyn FnMut(&mut Tensor)) {
        visitor(self);
    }
}

impl<T: Saved> Saved for Option<T> {
    fn visit(&self, visitor: &mut dyn FnMut(&Tensor)) {
        self.iter().for_each(|item| item.visit(visitor));
    }

    fn visit_mut(&mut self, visitor: &mut dyn FnMut(&mut Tensor)) {
        self.iter_mut().for_each(|item| item.visit_mut(visitor));
    }
}

impl<T: Saved> Saved for Vec<T> {
    fn visit(&self, visitor: &mut dyn FnMut(&Tensor)) {
        self.iter().for_each(|item| item.visit(visitor));
    }

    fn visit_mut(&mut self, visitor: &mut dyn FnMut(&mut Tensor)) {
        self.iter_mut().for_each(|item| item.visit_mut(visitor));
    }
}

impl<T: Saved, const N: usize> Saved for [T; N] {
    fn visit(&self, visitor: &mut dyn FnMut(&Tensor)) {
        self.iter().for_each(|item| item.visit(visitor));
    }

    fn visit_mut(&mut self, visitor: &mut dyn FnMut(&mut Tensor)) {
        self.iter_mut().for_each(|item| item.visit_mut(visitor));
    }
}

impl<T: Saved> Saved for Box<T> {
    fn visit(&self, visitor: &mut dyn FnMut(&Tensor)) {
        T::visit(self, visitor);
    }

    fn visit_mut(&mut self, visitor: &mut dyn FnMut(&mut Tensor)) {
        T::visit_mut(self, visitor);
    }
}

impl<A: Saved, B: Saved> Saved for (A, B) {
    fn visit(&self, visitor: &mut dyn FnMut(&Tensor)) {
        self.0.visit(visitor);
        self.1.visit(visitor);
    }

    fn visit_mut(&mut self, visitor: &mut dyn FnMut(&mut Tensor)) {
        self.0.visit_mut(visitor);
        self.1.visit_mut(visitor);
    }
}

/// Something with another owner, such as a layer or a plan. What it holds is not counted as the tape's.
impl<T: ?Sized + Send + Sync + 'static> Saved for Arc<T> {
    fn visit(&self, _: &mut dyn FnMut(&Tensor)) {}
}

macro_rules! without_tensors {
    ($($type:ty),+) => {$(
        impl Saved for $type {
            fn visit(&self, _: &mut dyn FnMut(&Tensor)) {}
        }
    )+};
}

without_tensors!((), bool, u8, u32, u64, usize, i32, i64, isize, f32, f64, &'static str, String);
without_tensors!(DType, Device, RandomStream, Reduction, Shape, SliceItem);
