//! A step within a stated number of bytes.
//!
//! Two things make it fit. What a [block](wrap) saves is [dropped](stash) when an allocation needs the room, and comes
//! back by running the block again. That changes no bit of a result, so it needs no plan and may happen on any thread. A
//! block that would not fit even alone runs in [tiles](crate::tiles). That changes the order of sums, so the [step]
//! decides it from numbers that do not depend on timing.

mod effects;
mod forecast;
mod keeper;
mod shortfall;
mod stash;
mod step;
mod wrap;

use std::fmt;
use std::sync::Arc;

use tensor_core::memory::Account;
use tensor_core::{Device, Result, located};

pub(crate) use effects::note_write;
pub use forecast::Forecast;
use keeper::{Allotment, Portion};
pub(crate) use stash::Block;
pub(crate) use step::Membership;
pub use wrap::{Budgeted, budgeted, budgeted_many};

/// The most memory that training may take, for as long as this value lives.
///
/// It bounds all that the ledger counts, which is params, optimiser state, batches, activations, gradients and scratch,
/// together with the cache. To stay within it, steps run their [`Budgeted`] blocks again or in tiles. If a step cannot
/// fit, `backward` gives an error with the least budget that would do.
///
/// ```
/// use autograd::tensor_core::memory::MIB;
/// use autograd::{Budget, Tape, Tensor, budgeted, tensor_core::DType};
///
/// let x = Tensor::ones([2048, 1], DType::F32)?;
/// let _budget = Budget::new(4 * MIB)?;
/// let tape = Tape::new();
/// // The table of all pairs would take 16 MiB.
/// let loss = budgeted([tape.watch(x)], |[x]| (&x - x.clone().transpose(0, 1))?.cos()?.mean())?;
/// assert_eq!(loss.item::<f32>()?, 1.0);
/// let gradients = loss.backward()?;
/// # Ok::<(), autograd::Error>(())
/// ```
#[must_use = "the budget ends when this is dropped; write `let _budget = …`"]
pub struct Budget(Arc<Allotment>);

#[located]
impl Budget {
    /// Bounds the host's memory. Within an [`Account::run`] it bounds that account, and otherwise the whole process.
    pub fn new(bytes: usize) -> Result<Self> {
        Self::on(Device::CPU, bytes)
    }

    /// Like [`Budget::new`], for the memory of `device`. A step follows the budget of the device that its params are on.
    pub fn on(device: Device, bytes: usize) -> Result<Self> {
        Allotment::state(Account::running(device), bytes, None).map(Self)
    }
}

impl Drop for Budget {
    fn drop(&mut self) {
        self.0.end();
    }
}

impl fmt::Debug for Budget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Budget").field("bytes", &self.0.bytes).field("device", &self.0.account.device()).finish()
    }
}

/// An equal part of the budgets that are in force, for one of several threads that take steps at the same time.
#[derive(Debug)]
pub struct Share(Vec<(Device, usize, Portion)>);

#[located]
impl Share {
    /// Divides what is left of each budget now among `threads`. Make it before they start.
    pub fn among(threads: usize) -> Self {
        let part = |budget: Arc<Allotment>| {
            let portion = Portion { taken: budget.held_for_long(), among: threads.max(1) };
            (budget.account.device(), budget.bytes.saturating_sub(portion.taken) / portion.among, portion)
        };
        Self(Allotment::all_in_force().into_iter().map(part).collect())
    }

    /// Runs one thread's work within its part. Without a budget, the work may state one of its own.
    pub fn run<R>(&self, work: impl FnOnce() -> Result<R>) -> Result<R> {
        Account::new(Device::CPU).run(|| Self::within(&self.0, work))
    }

    fn within<R>(parts: &[(Device, usize, Portion)], work: impl FnOnce() -> Result<R>) -> Result<R> {
        let Some((&(device, bytes, portion), others)) = parts.split_first() else { return work() };
        let account = if device == Device::CPU { Account::running(device) } else { Account::new(device) };
        let _budget = Budget(Allotment::state(account.clone(), bytes, Some(portion))?);
        account.run(|| Self::within(others, work))
    }
}
