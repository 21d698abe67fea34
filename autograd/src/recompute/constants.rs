//! A hash of the constants that a function brings onto its tape.
//!
//! Random numbers that bypass the tape need not show in the outputs: a gate of zeros hides them, and so does a huge offset.
//! They still change the gradients, so a checkpoint compares them where they come in.

use std::cell::RefCell;
use std::hash::{DefaultHasher, Hash, Hasher};

use tensor_core::{Result, Tensor};

use super::Fingerprint;

/// The hash so far, or the first failure to read a constant. It is `None` while nothing is hashed.
#[derive(Default)]
pub(crate) struct Constants(RefCell<Option<Result<DefaultHasher>>>);

impl Constants {
    /// Runs `work`, and gives the hash of what it has added as a scalar.
    pub(super) fn hash_during<R>(&self, work: impl FnOnce() -> Result<R>) -> Result<(R, Tensor)> {
        self.0.replace(Some(Ok(DefaultHasher::new())));
        let (result, hasher) = (work(), self.0.take().unwrap_or_else(|| Ok(DefaultHasher::new())));
        Ok((result?, Tensor::scalar(hasher?.finish() as u32)?))
    }

    /// Gives up the hash that is being taken.
    pub(crate) fn abandon(&self) {
        self.0.take();
    }

    #[inline]
    pub(crate) fn add(&self, constant: &Tensor) {
        if let Some(hasher) = &mut *self.0.borrow_mut()
            && let Ok(state) = hasher
            && let Err(error) = hash(constant, state)
        {
            *hasher = Err(error);
        }
    }
}

/// What a GPU has computed is left out, since reading it would wait, and its last bits need not repeat.
#[inline(never)]
fn hash(constant: &Tensor, state: &mut DefaultHasher) -> Result<()> {
    match constant.uniform_value() {
        Some(value) => value.to_bits().hash(state),
        None if constant.is_cuda() => {}
        None => Fingerprint::of(constant)?.hash(state),
    }
    Ok(())
}
