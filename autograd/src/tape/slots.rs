//! Numbered places for a graph's nodes, which are reused, and given back after a spike.

use std::collections::BTreeMap;
use std::mem;

/// A list of up to this many slots is not worth shrinking.
const SMALL: usize = 4096;

/// Values under numbers that stay the same for as long as each lives.
pub(super) struct Slots<T> {
    list: Vec<Option<T>>,
    vacant: Vec<u32>,
    /// The values that were alive when the list was given back. Each returns once the list has grown to its number.
    beyond: BTreeMap<u32, T>,
}

impl<T> Default for Slots<T> {
    fn default() -> Self {
        Self { list: Vec::new(), vacant: Vec::new(), beyond: BTreeMap::new() }
    }
}

impl<T> Slots<T> {
    /// Takes a vacant slot, and makes its value in place.
    #[inline(always)]
    pub(super) fn insert_with(&mut self, make: impl FnOnce() -> T) -> u32 {
        let number = self.vacant.pop().unwrap_or_else(|| self.grow());
        // The slot is vacant, so there is nothing to drop.
        mem::forget(self.list[number as usize].replace(make()));
        number
    }

    /// Adds a vacant slot.
    #[inline(always)]
    fn grow(&mut self) -> u32 {
        if !self.beyond.is_empty() {
            self.take_back_next();
        }
        self.list.push(None);
        (self.list.len() - 1).try_into().expect("memory runs out long before 2³² nodes")
    }

    #[cold]
    fn take_back_next(&mut self) {
        while let Some(next) = self.beyond.first_entry().filter(|first| *first.key() as usize == self.list.len()) {
            self.list.push(Some(next.remove()));
        }
    }

    #[inline]
    pub(super) fn get(&self, number: u32) -> Option<&T> {
        self.list.get(number as usize).map_or_else(|| self.get_beyond(number), Option::as_ref)
    }

    #[inline]
    pub(super) fn get_mut(&mut self, number: u32) -> Option<&mut T> {
        if (number as usize) < self.list.len() {
            self.list[number as usize].as_mut()
        } else {
            self.get_beyond_mut(number)
        }
    }

    #[cold]
    fn get_beyond(&self, number: u32) -> Option<&T> {
        self.beyond.get(&number)
    }

    #[cold]
    fn get_beyond_mut(&mut self, number: u32) -> Option<&mut T> {
        self.beyond.get_mut(&number)
    }

    #[inline]
    pub(super) fn remove(&mut self, number: u32) -> Option<T> {
        let Some(slot) = self.list.get_mut(number as usize) else { return self.beyond.remove(&number) };
        self.vacant.push(number);
        slot.take()
    }

    /// Gives the list back if under an eighth of it is in use.
    #[inline]
    pub(super) fn shrink_if_sparse(&mut self) {
        if self.list.len() > SMALL && 8 * (self.list.len() - self.vacant.len()) < self.list.len() {
            *self = Self { beyond: mem::take(self).into_entries().collect(), ..Self::default() };
        }
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.list.len() - self.vacant.len() + self.beyond.len()
    }

    pub(super) fn entries(&self) -> impl Iterator<Item = (u32, &T)> {
        let listed = (0..).zip(&self.list).filter_map(|(number, slot)| Some((number, slot.as_ref()?)));
        listed.chain(self.beyond.iter().map(|(&number, value)| (number, value)))
    }

    pub(super) fn entries_mut(&mut self) -> impl Iterator<Item = (u32, &mut T)> {
        let listed = (0..).zip(&mut self.list).filter_map(|(number, slot)| Some((number, slot.as_mut()?)));
        listed.chain(self.beyond.iter_mut().map(|(&number, value)| (number, value)))
    }

    fn into_entries(self) -> impl Iterator<Item = (u32, T)> {
        (0..).zip(self.list).filter_map(|(number, slot)| Some((number, slot?))).chain(self.beyond)
    }
}
