//! Couplings, which are invertible whatever their inner functions are.

use std::fmt;
use std::sync::Arc;

use autograd::{Layer, Module, Var};
use tensor_core::Result;

use crate::by_run::invertible_by_run;
use crate::call::{Call, Mapped};
use crate::half::{Half, LogScale};
use crate::stage::{Stage, Step, run_plain};
use crate::state::Split;

/// The reversible block of RevNet (Gomez et al., 2017). It cuts x into a and b, and then
///
/// ```text
/// a ← a + F(b, c)
/// b ← b + G(a, c)
/// ```
///
/// where c are the conditions. F and G must give exactly the shape of the part that they change. The
/// log-determinant is 0. Params are named `f.…` and `g.…`.
///
/// On its own a block is made of ordinary ops. It saves memory within a
/// [`ReversibleSequence`](crate::ReversibleSequence).
#[derive(Module)]
pub struct AdditiveCoupling(#[module(flatten)] Coupling);

/// The affine coupling of Real NVP (Dinh et al., 2017). It cuts x into a and b, and then
///
/// ```text
/// (s, t) = F(b, c)    a ← a·exp(ŝ) + t
/// (s, t) = G(a, c)    b ← b·exp(ŝ) + t
/// ```
///
/// where c are the conditions and ŝ = 2·tanh(s/2). So F and G give twice the length of the part that they change, s
/// first. The log-determinant is the sum of all ŝ of a sample. Params are named `f.…` and `g.…`.
///
/// Start the last layers of F and G at zero. The coupling then starts as the identity, and stays well conditioned.
#[derive(Module)]
pub struct AffineCoupling(#[module(flatten)] Coupling);

#[derive(Module)]
struct Coupling {
    f: Arc<dyn Layer>,
    g: Option<Arc<dyn Layer>>,
    #[module(skip)]
    split: Split,
    #[module(skip)]
    log_scale: Option<LogScale>,
}

impl Coupling {
    fn stages(&self) -> Vec<Stage> {
        let half = |(target, function): (usize, &Arc<dyn Layer>)| Half {
            split: self.split,
            target,
            function: Arc::clone(function),
            log_scale: self.log_scale.clone(),
        };
        [&self.f].into_iter().chain(&self.g).enumerate().map(half).map(Step::Half).map(Stage::new).collect()
    }
}

impl AffineCoupling {
    /// Replaces ŝ = 2·tanh(s/2) by another elementwise function of s. An unbounded one makes inversion less stable.
    #[must_use]
    pub fn log_scale<F>(self, function: F) -> Self
    where
        F: for<'t> Fn(Var<'t>) -> Result<Var<'t>> + Send + Sync + 'static,
    {
        Self(Coupling { log_scale: Some(Arc::new(function)), ..self.0 })
    }
}

fn soft_clamp(s: Var<'_>) -> Result<Var<'_>> {
    (s * 0.5)?.tanh()? * 2.0
}

macro_rules! coupling {
    ($type:ident, $name:literal, $log_scale:expr) => {
        impl $type {
            /// A coupling that cuts axis 1 in halves, and changes both.
            pub fn new(f: impl Layer + 'static, g: impl Layer + 'static) -> Self {
                Self(Coupling { g: Some(Arc::new(g)), ..Self::without_g(f).0 })
            }

            /// A coupling that leaves b as it is.
            pub fn without_g(f: impl Layer + 'static) -> Self {
                let split = Split { axis: 1, index: None };
                Self(Coupling { f: Arc::new(f), g: None, split, log_scale: $log_scale })
            }

            /// Cuts along another axis. A negative one counts from the end.
            #[must_use]
            pub fn axis(mut self, axis: isize) -> Self {
                self.0.split.axis = axis;
                self
            }

            /// Makes a the first `index` entries of the axis and b the rest, instead of halves.
            #[must_use]
            pub fn split_at(mut self, index: usize) -> Self {
                self.0.split.index = Some(index);
                self
            }

            fn run<'t>(&self, x: Var<'t>, conditions: &[Var<'t>], call: Call) -> Result<Mapped<'t>> {
                run_plain(self.0.stages(), x, conditions, call)
            }
        }

        impl fmt::Debug for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_struct(stringify!($type)).field("split", &self.0.split).finish_non_exhaustive()
            }
        }

        invertible_by_run!($type, $name, stages: |coupling: &$type| coupling.0.stages());
    };
}

coupling!(AdditiveCoupling, "additive coupling", None);
coupling!(AffineCoupling, "affine coupling", Some(Arc::new(soft_clamp)));
