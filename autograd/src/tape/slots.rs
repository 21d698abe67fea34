//! A slab with stable indices, which shrinks after a spike.

use std::collections::BTreeMap;
use std::mem;

/// A list of up to this many slots is not worth shrinking.
const SMALL: usize = 4096;

/// Each value keeps its index for as long as it lives, and vacant slots are reused.
pub(super) struct Slots<T> {
    list: Vec<Option<T>>,
    vacant: Vec<u32>,
    /// The values that outlived the last shrink. Each moves back into `list` when that has grown to its index.
    overflow: BTreeMap<u32, T>,
}

impl<T> Default for Slots<T> {
    fn default() -> Self {
        Self { list: Vec::new(), vacant: Vec::new(), overflow: BTreeMap::new() }
    }
}

impl<T> Slots<T> {
    /// Takes a vacant slot, and makes its value in place.
    #[inline(always)]
    pub(super) fn insert_with(&mut self, make: impl FnOnce() -> T) -> u32 {
        let index = self.vacant.pop().unwrap_or_else(|| self.grow());
        // The slot is vacant, so there is nothing to drop.
        mem::forget(self.list[index as usize].replace(make()));
        index
    }

    /// Adds a vacant slot.
    #[inline(always)]
    fn grow(&mut self) -> u32 {
        if !self.overflow.is_empty() {
            self.take_back_next();
        }
        self.list.push(None);
        (self.list.len() - 1).try_into().expect("memory runs out long before 2³² nodes")
    }

    #[cold]
    fn take_back_next(&mut self) {
        while let Some(next) = self.overflow.first_entry().filter(|first| *first.key() as usize == self.list.len()) {
            self.list.push(Some(next.remove()));
        }
    }

    #[inline]
    pub(super) fn get(&self, index: u32) -> Option<&T> {
        self.list.get(index as usize).map_or_else(|| self.get_overflow(index), Option::as_ref)
    }

    #[inline]
    pub(super) fn get_mut(&mut self, index: u32) -> Option<&mut T> {
        if (index as usize) < self.list.len() {
            self.list[index as usize].as_mut()
        } else {
            self.get_overflow_mut(index)
        }
    }

    #[cold]
    fn get_overflow(&self, index: u32) -> Option<&T> {
        self.overflow.get(&index)
    }

    #[cold]
    fn get_overflow_mut(&mut self, index: u32) -> Option<&mut T> {
        self.overflow.get_mut(&index)
    }

    #[inline]
    pub(super) fn remove(&mut self, index: u32) -> Option<T> {
        let Some(slot) = self.list.get_mut(index as usize) else { return self.overflow.remove(&index) };
        self.vacant.push(index);
        slot.take()
    }

    /// Frees the list if under an eighth of it is in use.
    #[inline]
    pub(super) fn shrink_if_sparse(&mut self) {
        if self.list.len() > SMALL && 8 * (self.list.len() - self.vacant.len()) < self.list.len() {
            *self = Self { overflow: mem::take(self).into_entries().collect(), ..Self::default() };
        }
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.list.len() - self.vacant.len() + self.overflow.len()
    }

    pub(super) fn entries(&self) -> impl Iterator<Item = (u32, &T)> {
        let listed = (0..).zip(&self.list).filter_map(|(index, slot)| Some((index, slot.as_ref()?)));
        listed.chain(self.overflow.iter().map(|(&index, value)| (index, value)))
    }

    pub(super) fn entries_mut(&mut self) -> impl Iterator<Item = (u32, &mut T)> {
        let listed = (0..).zip(&mut self.list).filter_map(|(index, slot)| Some((index, slot.as_mut()?)));
        listed.chain(self.overflow.iter_mut().map(|(&index, value)| (index, value)))
    }

    fn into_entries(self) -> impl Iterator<Item = (u32, T)> {
        (0..).zip(self.list).filter_map(|(index, slot)| Some((index, slot?))).chain(self.overflow)
    }
}
