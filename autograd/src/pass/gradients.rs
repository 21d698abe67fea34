//! The result of a backward pass.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ops::Add;

use tensor_core::{Context, Result, Tensor, bail, ensure, located};

use crate::tape::Signature;
use crate::{Leaf, Module, Param, Tape, Var};

/// Whose gradient an entry is. It is not exported, which seals [`GradientKey`].
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Owner {
    /// A trainable param.
    Param(Param),
    /// A watched `Var`.
    Watched(Leaf),
}

/// What [`Gradients`] can be asked about: a `&Param`, a watched `&Var`, or its [`Leaf`].
pub trait GradientKey {
    #[doc(hidden)]
    fn owner(self) -> Option<Owner>;
}

impl GradientKey for &Param {
    fn owner(self) -> Option<Owner> {
        Some(Owner::Param(self.clone()))
    }
}

impl GradientKey for &Var<'_> {
    fn owner(self) -> Option<Owner> {
        self.leaf().owner()
    }
}

impl GradientKey for Leaf {
    fn owner(self) -> Option<Owner> {
        Some(Owner::Watched(self))
    }
}

impl GradientKey for Option<Leaf> {
    fn owner(self) -> Option<Owner> {
        self.map(Owner::Watched)
    }
}

/// The gradients of params and watched `Var`s: a plain value without history, which an optimiser consumes.
///
/// Whatever the loss did not depend on has no entry. Params come in the order in which they were made.
#[derive(Clone, Debug, Default)]
#[must_use = "gradients do nothing until they are given to an optimiser or read"]
pub struct Gradients {
    entries: BTreeMap<Owner, Tensor>,
    tapes: Tapes,
}

/// The tapes that the gradients came from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Tapes {
    #[default]
    None,
    One(u64),
    Several,
}

#[located]
impl Gradients {
    /// No gradients, to add others to.
    pub fn new() -> Self {
        Self::default()
    }

    /// The gradient of a param or a watched `Var`, or an error that says why there is none.
    pub fn of(&self, key: impl GradientKey) -> Result<Tensor> {
        let Some(owner) = key.owner() else {
            bail!(
                Gradient,
                "only a float `Var` from `tape.watch` on a recording tape has a gradient; ask for a param's by the `Param`, and for any other with `vjp`"
            );
        };
        match (self.entries.get(&owner), owner) {
            (Some(gradient), _) => Ok(gradient.clone()),
            (None, Owner::Watched(_)) if self.tapes == Tapes::Several => bail!(
                Gradient,
                "a sum of several tapes' gradients keeps only those of params; read a watched `Var`'s before you add"
            ),
            (None, Owner::Watched(_)) => {
                bail!(Gradient, "the loss does not depend on this `Var`; `get` gives an `Option`")
            }
            (None, Owner::Param(param)) => bail!(
                Gradient,
                "the param made at {} has no gradient: it is frozen, or the loss does not depend on it; `get` gives an `Option`",
                param.origin()
            ),
        }
    }

    /// The gradient of a param or a watched `Var`, if it has one.
    pub fn get(&self, key: impl GradientKey) -> Option<&Tensor> {
        self.entries.get(&key.owner()?)
    }

    /// Takes a gradient out.
    pub fn remove(&mut self, key: impl GradientKey) -> Option<Tensor> {
        self.entries.remove(&key.owner()?)
    }

    /// Sets the gradient of a param. It must have the param's shape, dtype and device.
    pub fn insert(&mut self, param: &Param, gradient: Tensor) -> Result<()> {
        let (expected, got) = (Signature::of(&param.value()), Signature::of(&gradient));
        ensure!(
            expected == got,
            Gradient,
            "the param made at {} is {expected}, got a gradient that is {got}",
            param.origin()
        );
        self.entries.insert(Owner::Param(param.clone()), gradient);
        Ok(())
    }

    /// The number of gradients.
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// Whether there is no gradient.
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// Each param that has a gradient, with it.
    pub fn params(&self) -> impl Iterator<Item = (&Param, &Tensor)> {
        self.entries.iter().filter_map(
            |(owner, gradient)| if let Owner::Param(param) = owner { Some((param, gradient)) } else { None },
        )
    }

    /// Takes out the gradient of each param, and leaves those of watched `Var`s.
    pub fn drain_params(&mut self) -> Vec<(Param, Tensor)> {
        let entries = self.entries.extract_if(.., |owner, _| matches!(owner, Owner::Param(_)));
        entries
            .filter_map(
                |(owner, gradient)| {
                    if let Owner::Param(param) = owner { Some((param, gradient)) } else { None }
                },
            )
            .collect()
    }

    /// Takes out the gradients of a module's params, to give them to an optimiser of their own.
    pub fn split_off(&mut self, module: &(impl Module + ?Sized)) -> Gradients {
        let mut taken = BTreeMap::new();
        module.visit(&mut |_, param| taken.extend(self.entries.remove_entry(&Owner::Param(param.clone()))));
        Self { entries: taken, tapes: self.tapes }
    }

    /// Multiplies every gradient by `factor`.
    pub fn scale(self, factor: f64) -> Result<Gradients> {
        self.map(|_| true, |gradient| gradient * factor)
    }

    /// The Euclidean norm of the params' gradients together.
    ///
    /// This and the clipping leave watched `Var`s out, so that watching an input does not change a step. If there is no
    /// param, the watched `Var`s are what is being trained, and they count.
    pub fn norm(&self) -> Result<f64> {
        let is_trained = self.trained();
        let trained = self.entries.iter().filter(|(owner, _)| is_trained(owner));
        // On a GPU all are queued before the first is read.
        let norms = trained.map(|(_, gradient)| gradient.norm()).collect::<Result<Vec<_>>>()?;
        norms.iter().try_fold(0.0, |total: f64, norm| Ok(total.hypot(norm.item()?)))
    }

    /// Scales by min(1, most/(norm + 10⁻⁶)), as PyTorch does. A norm that is not finite is an error.
    pub fn clip_norm(self, most: f64) -> Result<Gradients> {
        ensure!(most >= 0.0, Argument, "clip_norm: the largest norm must not be negative, got {most}");
        let norm = self.norm()?;
        ensure!(norm.is_finite(), Numerical, "clip_norm: the norm is {norm}; `Tape::detect_nan` finds the op at fault");
        let (factor, is_trained) = (most / (norm + 1e-6), self.trained());
        if factor < 1.0 { self.map(is_trained, |gradient| gradient * factor) } else { Ok(self) }
    }

    /// Limits each element to `-most..=most`.
    pub fn clip_values(self, most: f64) -> Result<Gradients> {
        let is_trained = self.trained();
        self.map(is_trained, |gradient| gradient.clamp(-most, most)).context("clip_values")
    }

    pub(super) fn collect(tape: &Tape, leaves: Vec<(Owner, Tensor)>) -> Result<Self> {
        let mut gradients = Self { entries: BTreeMap::new(), tapes: Tapes::One(tape.id) };
        leaves.into_iter().try_for_each(|(owner, gradient)| gradients.add_entry(owner, gradient.compact()?))?;
        Ok(gradients)
    }

    fn add_entry(&mut self, owner: Owner, gradient: Tensor) -> Result<()> {
        match self.entries.entry(owner) {
            Entry::Vacant(entry) => _ = entry.insert(gradient),
            Entry::Occupied(mut entry) => entry.get_mut().add_scaled(&gradient, 1.0)?,
        }
        Ok(())
    }

    /// Selects the params, or the watched `Var`s if there are no params.
    fn trained(&self) -> impl Fn(&Owner) -> bool + use<> {
        let has_params = self.params().next().is_some();
        move |owner| !has_params || matches!(owner, Owner::Param(_))
    }

    fn map(self, is_chosen: impl Fn(&Owner) -> bool, function: impl Fn(Tensor) -> Result<Tensor>) -> Result<Self> {
        let entries = self.entries.into_iter().map(|(owner, gradient)| {
            let gradient = if is_chosen(&owner) { function(gradient)? } else { gradient };
            Ok((owner, gradient))
        });
        Ok(Self { entries: entries.collect::<Result<_>>()?, ..self })
    }
}

/// The sum, in place where it can be. A gradient that only one side has is kept.
///
/// A watched `Var` belongs to one tape, so a sum over several tapes drops the gradients of those. It would otherwise grow
/// by each step's inputs.
#[located]
impl Add for Gradients {
    type Output = Result<Gradients>;

    fn add(mut self, other: Gradients) -> Result<Gradients> {
        self.tapes = match (self.tapes, other.tapes) {
            (Tapes::None, tapes) | (tapes, Tapes::None) => tapes,
            (own, other) if own == other => own,
            _ => Tapes::Several,
        };
        other.entries.into_iter().try_for_each(|(owner, gradient)| self.add_entry(owner, gradient))?;
        if self.tapes == Tapes::Several {
            self.entries.retain(|owner, _| matches!(owner, Owner::Param(_)));
        }
        Ok(self)
    }
}
