//! Warnings that reach the user with or without a `tracing` subscriber.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::io::{Write, stderr};
use std::sync::{Mutex, PoisonError};

use tensor_core::call::{self, Line};
use tracing::subscriber::NoSubscriber;

/// Gives a warning, with the user's line, to the `tracing` subscriber. Without one, it goes to standard error.
///
/// A loop would repeat it in each step, and standard error has no filter. So each of the user's lines warns there only once.
#[cold]
#[track_caller]
pub fn warn(message: impl Display) {
    static WARNED: Mutex<BTreeSet<Line>> = Mutex::new(BTreeSet::new());
    let line = call::line();
    if !tracing::dispatcher::get_default(|dispatch| dispatch.is::<NoSubscriber>()) {
        tracing::warn!(%line, "{message}");
    } else if WARNED.lock().unwrap_or_else(PoisonError::into_inner).insert(line) {
        // A closed stream is no reason to stop training.
        _ = writeln!(stderr(), "warning: {line}: {message}");
    }
}
