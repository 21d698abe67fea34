//! What is asked of an invertible layer, and what it answers.

use autograd::Var;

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
