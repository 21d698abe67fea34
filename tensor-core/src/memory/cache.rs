//! A bounded cache of freed host blocks.

use std::collections::VecDeque;
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::block::{Block, LARGE, trim_heap};
use super::{MIB, trim};

/// Bounds the search for a block.
const MOST_BLOCKS: usize = 256;

static CACHE: Mutex<Cache> = Mutex::new(Cache { blocks: VecDeque::new(), bytes: 0, limit: 256 * MIB });

struct Cache {
    /// The oldest first.
    blocks: VecDeque<Block>,
    bytes: usize,
    limit: usize,
}

impl Cache {
    fn lock() -> MutexGuard<'static, Self> {
        CACHE.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn shrink_to(&mut self, bytes: usize) {
        while (self.bytes > bytes || self.blocks.len() > MOST_BLOCKS)
            && let Some(oldest) = self.blocks.pop_front()
        {
            self.bytes -= oldest.size();
            oldest.release();
        }
    }
}

/// The most bytes that the cache keeps. The default is 256 MiB.
pub fn cache_limit() -> usize {
    Cache::lock().limit
}

/// Sets the most bytes that the cache keeps, for the whole process. Zero turns it off.
pub fn set_cache_limit(bytes: usize) {
    let mut cache = Cache::lock();
    cache.limit = bytes;
    cache.shrink_to(bytes);
}

/// Gives all cached memory back to the system, and with it what the allocator keeps of freed small tensors.
pub fn empty_cache() {
    let mut cache = Cache::lock();
    cache.shrink_to(0);
    cache.blocks = VecDeque::new();
    drop(cache);
    trim_heap();
}

pub(super) fn cached_bytes() -> usize {
    Cache::lock().bytes
}

/// Gives back what is cached beyond `bytes`, and the pages of freed small blocks if they do not fit beside it.
pub(super) fn shrink_to(bytes: usize) {
    let mut cache = Cache::lock();
    cache.shrink_to(bytes);
    let left = bytes - cache.bytes;
    drop(cache);
    if trim::note_room(left) {
        trim_heap();
    }
}

/// The most recently freed block that holds `size` bytes and at most `waste` more.
#[inline]
pub(super) fn take(size: usize, waste: usize) -> Option<Block> {
    if size < LARGE {
        return None;
    }
    let mut cache = Cache::lock();
    let index = cache.blocks.iter().rposition(|block| (size..=size + waste).contains(&block.size()))?;
    let block = cache.blocks.remove(index)?;
    cache.bytes -= block.size();
    Some(block)
}

/// Keeps `block` in place of the oldest ones, or frees it.
pub(super) fn offer(block: Block) {
    if block.size() < LARGE || block.is_on_disk() {
        return;
    }
    let mut cache = Cache::lock();
    let limit = cache.limit;
    if block.size() <= limit {
        cache.bytes += block.size();
        cache.blocks.push_back(block);
        cache.shrink_to(limit);
    } else {
        drop(cache);
        block.release();
    }
}
