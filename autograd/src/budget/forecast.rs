//! Memory that a step will need, though nothing holds it when the step begins.

use std::collections::HashSet;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use tensor_core::Device;
use tensor_core::memory::Account;

use crate::tape::Signature;
use crate::{Param, WeakParam};

static FORECASTS: Mutex<Vec<Weak<Mutex<Needs>>>> = Mutex::new(Vec::new());

/// Tells [budgets](crate::Budget) what an optimiser or a loader is going to take, for as long as this value lives.
///
/// The optimisers and `prefetch` of `ops-nn` have one. An optimiser of your own works without, but the first step may
/// then fit where the second does not.
#[derive(Debug)]
pub struct Forecast(Arc<Mutex<Needs>>);

#[derive(Clone, Debug, Default)]
struct Needs {
    params: Vec<WeakParam>,
    moments: usize,
    loaded: Option<(Account, usize)>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Forecast {
    /// Nothing, so far.
    pub fn new() -> Self {
        let (needs, mut forecasts) = (Arc::default(), lock(&FORECASTS));
        forecasts.retain(|other| other.strong_count() > 0);
        forecasts.push(Arc::downgrade(&needs));
        Self(needs)
    }

    /// Says that this param gets a gradient in each step in which it is trainable.
    pub fn add_param(&self, param: &Param) {
        let params = &mut lock(&self.0).params;
        if params.len() == params.capacity() {
            params.retain(|param| param.upgrade().is_some());
            params.reserve(params.len());
        }
        params.push(param.downgrade());
    }

    /// Says how many tensors of each trainable param's size are yet to be made.
    pub fn set_missing_moments(&self, count: usize) {
        lock(&self.0).moments = count;
    }

    /// Says how many host bytes a loader holds at its fullest, under an [`Account::background`] made on this thread.
    pub fn set_loaded(&self, bytes: usize) {
        lock(&self.0).loaded = Some((Account::running(Device::CPU), bytes));
    }
}

impl Default for Forecast {
    fn default() -> Self {
        Self::new()
    }
}

/// The bytes that all forecasts expect within one account.
#[derive(Default)]
pub(super) struct Expected {
    pub gradients: usize,
    pub optimizer_state: usize,
    pub loaded: usize,
}

impl Expected {
    pub(super) fn within(account: &Account) -> Self {
        let forecasts: Vec<_> = lock(&FORECASTS).iter().filter_map(Weak::upgrade).collect();
        let (mut expected, mut seen) = (Self::default(), HashSet::new());
        for forecast in forecasts {
            // An optimiser updates its forecast while it holds its params, so no param is read under this lock.
            let needs = lock(&forecast).clone();
            expected.loaded +=
                needs.loaded.iter().filter(|(own, _)| account.includes(own)).map(|(_, bytes)| bytes).sum::<usize>();
            for param in needs.params.iter().filter_map(WeakParam::upgrade).filter(Param::is_trainable) {
                let Ok(value) = param.try_value() else { continue };
                if value.account().is_some_and(|own| account.includes(own)) {
                    let bytes = Signature::of(&value).bytes();
                    expected.gradients += if seen.insert(param.id()) { bytes } else { 0 };
                    expected.optimizer_state += needs.moments * bytes;
                }
            }
        }
        expected
    }
}
