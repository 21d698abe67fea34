//! Who an account turns to when a request would pass its budget.

use std::cell::Cell;
use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};

use crate::Result;

/// Makes room within an [account's](super::Account::set_keeper) budget. Autograd's `Budget` is one.
///
/// It is called within the allocation, on whichever thread that runs, by one thread at a time.
pub trait Keeper: Send + Sync {
    /// Frees something that can be had again, and says whether there was anything.
    fn release(&self) -> bool;

    /// Decides on a request that takes the account to `needed` bytes, after all has been released.
    ///
    /// If it passes, large host memory is backed by a temporary file on Linux, so that the system can page it out
    /// instead of killing the process.
    fn overdraw(&self, needed: usize) -> Result<()>;
}

/// The place of an account's keeper.
#[derive(Default)]
pub(super) struct Post(Mutex<Option<Arc<dyn Keeper>>>);

impl Post {
    pub(super) fn appoint(&self, keeper: Option<Arc<dyn Keeper>>) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = keeper;
    }

    /// The lock keeps a thread from giving up while another is still freeing. A destructor that allocates within
    /// `release` gets no keeper, since it would wait for its own thread.
    pub(super) fn consult<R>(&self, work: impl FnOnce(Option<&dyn Keeper>) -> R) -> R {
        thread_local!(static IS_CONSULTING: Cell<bool> = const { Cell::new(false) });
        struct Done;
        impl Drop for Done {
            fn drop(&mut self) {
                IS_CONSULTING.set(false);
            }
        }
        if IS_CONSULTING.replace(true) {
            return work(None);
        }
        let _done = Done;
        work(self.0.lock().unwrap_or_else(PoisonError::into_inner).as_deref())
    }
}

impl fmt::Debug for Post {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Post")
    }
}
