//! Lean steps: the tape keeps a recipe in place of a tensor that is cheap to compute again.
//!
//! An op offers a recipe as a tag on its output. When a later op saves that storage, its record gets a placeholder that
//! holds the recipe, and is refilled just before it runs. An offer lasts while both the output and its op's node live, and
//! a write to the storage ends it.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use tensor_core::{Result, Tensor};

use crate::op::Record;
use crate::{Backward, Forward, Rearrangement, Saved, Var};

/// A smaller tensor is kept, since the bookkeeping would cost more than its memory.
pub(crate) const LEAST_BYTES: usize = 64 << 10;

/// The same in a replay. Its backward pass follows at once, so a small tensor is held only briefly, and is still in the cache.
pub(super) const LEAST_BYTES_IN_REPLAY: usize = 8 << 20;

/// The most ops that one refill runs. It keeps a long chain of cheap ops from taking quadratic time.
const MOST_OPS: usize = 6;

struct Recipe {
    /// A placeholder for the op's output, which tells its layout.
    output: Tensor,
    ops: usize,
    call: Box<dyn Recall>,
}

/// A function with its inputs, some of which may be placeholders with recipes of their own.
trait Recall: Send + Sync {
    fn run(&self) -> Result<Tensor>;

    fn visit(&self, visitor: &mut dyn FnMut(&Tensor));
}

impl<S: Saved, F: Fn(S) -> Result<Tensor> + Send + Sync> Recall for (S, F) {
    fn run(&self) -> Result<Tensor> {
        let mut inputs = self.0.clone();
        refill(|visitor| inputs.visit_mut(visitor))?;
        self.1(inputs)
    }

    fn visit(&self, visitor: &mut dyn FnMut(&Tensor)) {
        self.0.visit(&mut |tensor| visit_through(tensor, visitor));
    }
}

/// The tag of a tensor that has a recipe.
struct Offer(Mutex<Option<Arc<Recipe>>>);

impl Offer {
    fn lock(&self) -> MutexGuard<'_, Option<Arc<Recipe>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Ends an offer when it is dropped, so that a tensor that outlives its node keeps nothing else alive.
pub(crate) struct OfferGuard(Weak<Offer>);

impl Drop for OfferGuard {
    fn drop(&mut self) {
        drop(self.0.upgrade().map(|offer| offer.lock().take()));
    }
}

impl Forward<'_> {
    /// Gives `function(inputs)`, and lets the tape call it again in the backward pass instead of keeping the result.
    ///
    /// Use it for an op that takes about one pass over memory. `function` must give the same bits each time. The tape
    /// takes the offer if an input is shared or is recomputable itself, and the inputs are no larger than the result.
    /// So save an input before you pass it here, and let the closure capture small tensors such as params.
    ///
    /// ```
    /// # use autograd::{Forward, Result, Tensor};
    /// fn forward(x: Tensor, cx: &mut Forward) -> Result<(Tensor, Tensor)> {
    ///     let y = cx.recomputable(x.clone(), |x: Tensor| x.map(|x| x * x.tanh()))?;
    ///     Ok((y, x))
    /// }
    /// ```
    pub fn recomputable<S, F>(&mut self, inputs: S, function: F) -> Result<Tensor>
    where
        S: Saved,
        F: Fn(S) -> Result<Tensor> + Send + Sync + 'static,
    {
        let mut is_at_hand = false;
        if self.needs_any() {
            inputs.visit(&mut |input| is_at_hand |= input.is_shared() || recipe_of(input).is_some());
        }
        if !is_at_hand {
            return function(inputs);
        }
        let (mut kept, mut ops) = (inputs.clone(), 1);
        kept.visit_mut(&mut |input| ops += replace_by_recipe(input, MOST_OPS - ops));
        let output = function(inputs)?;
        let (mut kept_bytes, mut is_alias) = (0usize, false);
        kept.visit(&mut |input| {
            kept_bytes += input.storage_bytes();
            is_alias |= input.storage_id() == output.storage_id();
        });
        let least_bytes = kept_bytes.max(self.tape.modes.get().least_for_recipe);
        if output.storage_bytes() >= least_bytes && output.is_view_of_all() && !is_alias {
            let recipe = Recipe { output: output.to_placeholder(), ops, call: Box::new((kept, function)) };
            let offer = Arc::new(Offer(Some(Arc::new(recipe)).into()));
            self.notes().offers.push(OfferGuard(Arc::downgrade(&offer)));
            output.set_tag(offer);
        }
        Ok(output)
    }

    /// Whether saving `tensor` would cost a recomputation and no memory.
    pub fn is_recomputable(&self, tensor: &Tensor) -> bool {
        recipe_of(tensor).is_some()
    }
}

/// Makes later ops keep `tensor` itself.
pub(crate) fn withdraw_recipe(tensor: &Tensor) {
    drop(tensor.tag::<Offer>().map(|offer| offer.lock().take()));
}

#[inline]
fn recipe_of(tensor: &Tensor) -> Option<Arc<Recipe>> {
    tensor.tag::<Offer>()?.lock().clone()
}

/// Replaces a tensor by a placeholder if its recipe has at most `most_ops`. It gives their number, or 0.
fn replace_by_recipe(tensor: &mut Tensor, most_ops: usize) -> usize {
    let Some(recipe) = recipe_of(tensor).filter(|recipe| recipe.ops <= most_ops) else { return 0 };
    let ops = recipe.ops;
    *tensor = tensor.to_placeholder();
    tensor.set_tag(recipe);
    ops
}

fn refill(visit_mut: impl FnOnce(&mut dyn FnMut(&mut Tensor))) -> Result<()> {
    let mut outcome = Ok(());
    visit_mut(&mut |tensor| {
        if let (Ok(()), Some(Recipe { output, call, .. })) = (&outcome, tensor.tag()) {
            outcome = call.run().and_then(|values| tensor.refill(output, values)).map(|filled| *tensor = filled);
        }
    });
    outcome
}

/// Shows a tensor, or what its recipe holds.
fn visit_through(tensor: &Tensor, visitor: &mut dyn FnMut(&Tensor)) {
    match tensor.tag::<Recipe>() {
        Some(recipe) => recipe.call.visit(visitor),
        None => visitor(tensor),
    }
}

/// Drops what is recomputable from an op's state, and ties the op's own offers to it.
#[inline(never)]
pub(crate) fn make_lean(mut record: Box<dyn Record>, offers: Vec<OfferGuard>) -> Box<dyn Record> {
    let mut ops = 0;
    record.visit_mut(&mut |tensor| ops += replace_by_recipe(tensor, MOST_OPS));
    if ops == 0 && offers.is_empty() { record } else { Box::new(Lean { record, offers }) }
}

struct Lean {
    record: Box<dyn Record>,
    offers: Vec<OfferGuard>,
}

impl Record for Lean {
    fn name(&self) -> &'static str {
        self.record.name()
    }

    fn visit(&self, visitor: &mut dyn FnMut(&Tensor)) {
        self.record.visit(&mut |tensor| visit_through(tensor, visitor));
    }

    fn rearrangement(&self) -> Option<Rearrangement> {
        self.record.rearrangement()
    }

    fn duplicate(&self) -> Box<dyn Record> {
        Box::new(Self { record: self.record.duplicate(), offers: Vec::new() })
    }

    fn run<'t>(self: Box<Self>, cotangents: &mut [Option<Var<'t>>], cx: &mut Backward<'t>) -> Result<()> {
        let Self { mut record, offers } = *self;
        drop(offers);
        refill(|visitor| record.visit_mut(visitor))?;
        record.run(cotangents, cx)
    }
}
