//! Bytes that are charged to an account for as long as they are held.

use super::account::{Account, PROCESS, Room};
use super::block::LARGE;
use super::cache;
use crate::call::Line;
use crate::{Device, Result, located};

/// Host bytes that count as live until this is dropped.
///
/// Use one for large scratch that cannot be a [`Buffer`](super::Buffer), such as a library's own.
#[derive(Debug)]
#[must_use = "the bytes are released when the reservation is dropped"]
pub struct Reservation {
    /// `None` stands for the host's process account, which saves each tensor a reference count.
    account: Option<Account>,
    bytes: usize,
    /// Set if an account counts the bytes by line.
    line: Option<Line>,
    is_background: bool,
}

#[located]
impl Reservation {
    /// Charges `bytes` to the current account.
    pub fn new(bytes: usize) -> Result<Self> {
        let (reservation, ()) = Self::covering(bytes, |_| Ok(()))?;
        make_way_for(bytes);
        Ok(reservation)
    }

    /// Charges `bytes`, then calls `allocate`. A failure of either leaves the peak as it was.
    #[inline]
    pub(super) fn covering<R>(bytes: usize, allocate: impl FnOnce(Room) -> Result<R>) -> Result<(Self, R)> {
        let account = Account::current_on(Device::CPU);
        let is_background = account.as_ref().is_some_and(Account::is_background);
        Self::covering_in(account, is_background, bytes, allocate)
    }

    /// Like `covering`, for memory of a GPU.
    pub(crate) fn covering_on<R>(
        device: Device,
        bytes: usize,
        allocate: impl FnOnce() -> Result<R>,
    ) -> Result<(Self, R)> {
        let is_background = Account::current().as_ref().is_some_and(Account::is_background);
        Self::covering_in(Some(Account::running(device)), is_background, bytes, |_| allocate())
    }

    #[inline]
    fn covering_in<R>(
        account: Option<Account>,
        is_background: bool,
        bytes: usize,
        allocate: impl FnOnce(Room) -> Result<R>,
    ) -> Result<(Self, R)> {
        let room = match bytes {
            0 => Room::Unbounded,
            _ => account.as_ref().unwrap_or(&PROCESS).charge(bytes, is_background)?,
        };
        let mut reservation = Self { account, bytes, line: None, is_background };
        let allocation = allocate(room)?;
        reservation.line = reservation.account().confirm(bytes);
        Ok((reservation, allocation))
    }

    /// The bytes that are charged.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    #[inline]
    pub(crate) fn account(&self) -> &Account {
        self.account.as_ref().unwrap_or(&PROCESS)
    }
}

/// Shrinks the cache for `bytes` that have been charged, and that will not come from it.
#[inline]
pub(super) fn make_way_for(bytes: usize) {
    if bytes >= LARGE {
        cache::shrink_to(Account::running(Device::CPU).room_for_cache());
    }
}

impl Drop for Reservation {
    #[inline]
    fn drop(&mut self) {
        self.account().refund(self.bytes, self.is_background, self.line);
    }
}
