//! Loading ahead of the loop.

use std::panic::resume_unwind;
use std::sync::mpsc::{Receiver, sync_channel};
use std::thread::{self, JoinHandle};

use tensor_core::memory::Account;
use tensor_core::{Context, Result, ensure};

const MOST_AHEAD: usize = 1024;

/// The iterator that [`prefetch`] gives. Dropping it stops its thread and frees what was loaded.
#[derive(Debug)]
pub struct Prefetch<T>(Option<(Receiver<T>, JoinHandle<()>)>);

/// Runs `items` on a thread of its own, at most `ahead` items ahead, which is from 1 to 1024.
///
/// The items come in order, their tensors are charged to the caller's account, and a panic reaches the caller.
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
    // The thread holds one more item while it waits for room.
    let ((sender, receiver), account) = (sync_channel(ahead - 1), Account::current());
    let mut load = move || _ = items.try_for_each(|item| sender.send(item));
    let worker = thread::Builder::new().name("prefetch".to_owned()).spawn(move || match account {
        Some(account) => account.run(load),
        None => load(),
    });
    Ok(Prefetch(Some((receiver, worker.context("prefetch")?))))
}

impl<T> Prefetch<T> {
    fn stop(&mut self) -> thread::Result<()> {
        let Some((receiver, worker)) = self.0.take() else { return Ok(()) };
        drop(receiver);
        worker.join()
    }
}

impl<T> Iterator for Prefetch<T> {
    type Item = T;

    fn next(&mut self) -> Option<T> {
        let item = self.0.as_ref()?.0.recv().ok();
        if item.is_none() {
            self.stop().unwrap_or_else(|panic| resume_unwind(panic));
        }
        item
    }
}

impl<T> Drop for Prefetch<T> {
    fn drop(&mut self) {
        // A panic in an item that nobody asked for does not concern the loop.
        _ = self.stop();
    }
}
