//! A vector of records that the ledger counts.

use std::ops::{Deref, DerefMut};

use tensor_core::memory::Reservation;
use tensor_core::{Error, ErrorKind, Result};

/// Unlike a `Buffer`, this can grow and hold any type.
pub(super) struct List<T> {
    items: Vec<T>,
    reservation: Reservation,
}

impl<T> List<T> {
    pub(super) fn with_capacity(capacity: usize) -> Result<Self> {
        let (reservation, mut items) = (Reservation::new(capacity * size_of::<T>())?, Vec::new());
        items.try_reserve_exact(capacity).map_err(|error| Error::new(ErrorKind::OutOfMemory, error))?;
        Ok(Self { items, reservation })
    }

    pub(super) fn from_fn(len: usize, item: impl FnMut(usize) -> T) -> Result<Self> {
        let mut list = Self::with_capacity(len)?;
        list.items.extend((0..len).map(item));
        Ok(list)
    }

    pub(super) fn push(&mut self, item: T) -> Result<()> {
        if self.items.len() * size_of::<T>() == self.reservation.bytes() {
            let mut larger = Self::with_capacity(self.items.len() * 3 / 2 + 1)?;
            larger.items.append(&mut self.items);
            *self = larger;
        }
        self.items.push(item);
        Ok(())
    }

    pub(super) fn retain(&mut self, keep: impl FnMut(&T) -> bool) {
        self.items.retain(keep);
    }
}

impl<T> Deref for List<T> {
    type Target = [T];

    #[inline(always)]
    fn deref(&self) -> &[T] {
        &self.items
    }
}

impl<T> DerefMut for List<T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [T] {
        &mut self.items
    }
}
