//! Loading ahead of the loop.

use std::panic::resume_unwind;
use std::sync::mpsc::sync_channel;
use std::thread::{self, JoinHandle};
use std::{fmt, iter};

use autograd::Forecast;
use autograd::check::LeakCheck;
use tensor_core::memory::Account;
use tensor_core::{Context, Device, Result, ensure, located};

const MOST_AHEAD: usize = 1024;

/// The iterator that [`prefetch`] gives. Dropping it stops its thread and frees what was loaded.
pub struct Prefetch<T> {
    items: Option<Box<dyn Iterator<Item = T> + Send>>,
    worker: Option<JoinHandle<()>>,
}

/// Runs `items` on a thread of its own, at most `ahead` items ahead, which is from 1 to 1024.
///
/// The items come in order, their tensors are charged to the caller's account, and a panic reaches the caller.
///
/// Within a [`LeakCheck`] each item is loaded when it is asked for. The check compares exact readings between steps, to
/// which items that are loading or waiting would look like growth.
#[located]
pub fn prefetch<I>(items: I, ahead: usize) -> Result<Prefetch<I::Item>>
where
    I: IntoIterator<Item: Send + 'static, IntoIter: Send + 'static>,
{
    ensure!(
        (1..=MOST_AHEAD).contains(&ahead),
        Argument,
        "prefetch: it runs 1 to {MOST_AHEAD} items ahead, got {ahead}"
    );
    let mut items = items.into_iter();
    if LeakCheck::is_running() {
        return Ok(Prefetch { items: Some(Box::new(items)), worker: None });
    }
    // The thread holds one more item while it waits for room.
    let ((sender, receiver), account, forecast) = (sync_channel(ahead - 1), Account::background(), Forecast::new());
    let mut load_next = move || {
        let own = Account::new(Device::CPU);
        own.run(|| items.next()).map(|item| (item, own.usage().live))
    };
    let load = move || _ = iter::from_fn(&mut load_next).try_for_each(|item| sender.send(item));
    let worker = thread::Builder::new().name("prefetch".to_owned()).spawn(move || account.run(load));
    // How far the thread has come depends on timing, so a budget counts it at its fullest: the item that is handed
    // over, those that wait, and as much again as one of them for loading.
    let items = receiver.into_iter().map(move |(item, bytes): (_, usize)| {
        forecast.set_loaded(bytes.saturating_mul(ahead + 2));
        item
    });
    Ok(Prefetch { items: Some(Box::new(items)), worker: Some(worker.context("prefetch")?) })
}

impl<T> Prefetch<T> {
    fn stop(&mut self) -> thread::Result<()> {
        // Without a receiver, the thread ends at its next item.
        self.items = None;
        self.worker.take().map_or(Ok(()), JoinHandle::join)
    }
}

impl<T> Iterator for Prefetch<T> {
    type Item = T;

    fn next(&mut self) -> Option<T> {
        let item = self.items.as_mut()?.next();
        if item.is_none() {
            self.stop().unwrap_or_else(|panic| resume_unwind(panic));
        }
        item
    }
}

impl<T> fmt::Debug for Prefetch<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Prefetch").field("worker", &self.worker).finish_non_exhaustive()
    }
}

impl<T> Drop for Prefetch<T> {
    fn drop(&mut self) {
        // A panic in an item that nobody asked for does not concern the loop.
        _ = self.stop();
    }
}
