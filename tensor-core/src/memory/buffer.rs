//! Typed host memory that the ledger counts.

use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;
use std::{fmt, mem, slice};

use bytemuck::{NoUninit, Pod, Zeroable};

use super::account::Room;
use super::block::{ALIGNMENT, Block};
use super::cache;
use super::reservation::{Reservation, make_way_for};
use crate::cpu::parallel;
use crate::{Result, bail, located};

/// Below this many bytes, aligning a buffer to a cache line wastes more than it gains.
const ALIGNED_FROM: usize = 1024;

/// A type that a [`Buffer`] can hold: it has no padding, and all-zero bytes are a value of it. Derive
/// `bytemuck::Pod` for a struct of your own.
pub trait Plain: NoUninit + Zeroable + Send + Sync {}

impl<T: NoUninit + Zeroable + Send + Sync> Plain for T {}

/// A slice of host memory that is charged to the current account, and whose allocation can fail without an abort.
///
/// It serves as a kernel's scratch, and becomes its output through [`Tensor::from_buffer`](crate::Tensor::from_buffer).
pub struct Buffer<T: Plain> {
    /// Points at `len` valid elements within `block`.
    start: NonNull<T>,
    len: usize,
    block: Block,
    /// Whether the block may go to the cache. Every byte of such a block is initialised.
    reusable: bool,
    reservation: Reservation,
}

// SAFETY: a buffer is the only owner of its elements, which are `Send`.
unsafe impl<T: Plain> Send for Buffer<T> {}
// SAFETY: a shared buffer only gives out a shared slice of elements that are `Sync`.
unsafe impl<T: Plain> Sync for Buffer<T> {}

impl<T: Plain> Buffer<T> {
    /// `len` zeros.
    #[located]
    pub fn zeroed(len: usize) -> Result<Self> {
        Self::allocate(len, true)
    }

    /// `len` copies of `value`.
    #[located]
    pub fn filled(len: usize, value: T) -> Result<Self> {
        let mut buffer = Self::zeroed(len)?;
        if bytemuck::bytes_of(&value).iter().any(|&byte| byte != 0) {
            parallel::for_each(buffer.chunks_mut(parallel::GRAIN), |chunk| chunk.fill(value));
        }
        Ok(buffer)
    }

    /// `len` arbitrary values, for a kernel that writes each before it reads it.
    ///
    /// With debug assertions every bit is set, which makes floats NaN, so that tests notice a missed write.
    #[inline]
    pub fn dirty(len: usize) -> Result<Self>
    where
        T: Pod,
    {
        let mut buffer = Self::allocate(len, false)?;
        if cfg!(debug_assertions) {
            bytemuck::cast_slice_mut::<T, u8>(&mut buffer).fill(u8::MAX);
        }
        Ok(buffer)
    }

    /// Takes over a vector without a copy. Its whole capacity is charged.
    #[located]
    pub fn from_vec(values: Vec<T>) -> Result<Self> {
        let reservation = Reservation::new(values.capacity() * size_of::<T>())?;
        let len = values.len();
        let block = Block::adopt(values);
        Ok(Self { start: block.base().cast(), len, block, reusable: false, reservation })
    }

    /// The bytes that are charged for this buffer.
    pub fn bytes(&self) -> usize {
        self.reservation.bytes()
    }

    pub(crate) fn reservation(&self) -> &Reservation {
        &self.reservation
    }

    /// `clear` zeroes the old bytes of a cached block. It must be set unless `T` is `Pod`.
    #[inline]
    fn allocate(len: usize, clear: bool) -> Result<Self> {
        const { assert!(align_of::<T>() <= ALIGNMENT) };
        let Some(bytes) = len.checked_mul(size_of::<T>()).filter(|&bytes| bytes < isize::MAX as usize) else {
            bail!(Limit, "the size of {len} elements of {} bytes overflows", size_of::<T>());
        };
        let (slack, alignment) = if bytes >= ALIGNED_FROM { (ALIGNMENT, 1) } else { (0, align_of::<T>()) };
        let (reservation, (block, is_fresh)) =
            Reservation::covering(bytes, |room| obtain(bytes + slack, alignment, room))?;
        let skipped = if slack > 0 { block.base().addr().get().wrapping_neg() % ALIGNMENT } else { 0 };
        // SAFETY: the block has `slack` bytes to spare, which is no less than `skipped`.
        let start = unsafe { block.base().add(skipped) };
        if clear && !is_fresh {
            // SAFETY: `bytes` bytes from `start` lie in the block, are initialised and have no other reference.
            let old = unsafe { slice::from_raw_parts_mut(start.as_ptr(), bytes) };
            parallel::for_each(old.chunks_mut(8 * parallel::GRAIN), |chunk| chunk.fill(0));
        }
        Ok(Self { start: start.cast(), len, block, reusable: slack > 0, reservation })
    }
}

/// A block of at least `size` bytes, and whether it is fresh and therefore zero.
#[inline]
fn obtain(size: usize, alignment: usize, room: Room) -> Result<(Block, bool)> {
    // What a block wastes is resident but not counted, so a budget allows next to none.
    if let Some(block) = cache::take(size, if room == Room::Unbounded { size / 8 } else { size / 256 }) {
        return Ok((block, false));
    }
    make_way_for(size);
    #[cfg(target_os = "linux")]
    if room == Room::Overdrawn && size >= super::block::LARGE {
        return Block::on_disk(size).map(|block| (block, true)).or_else(|error| {
            bail!(
                OutOfMemory,
                "out of memory on cpu: {size} bytes pass the budget, and no file could hold them: {error}"
            )
        });
    }
    let retry = || {
        cache::empty_cache();
        Block::zeroed(size, alignment)
    };
    match Block::zeroed(size, alignment).or_else(retry) {
        Some(block) => Ok((block, true)),
        None => bail!(OutOfMemory, "out of memory on cpu: the system refused {size} bytes"),
    }
}

impl<T: Plain> Deref for Buffer<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        // SAFETY: `start` is aligned and points at `len` valid elements that live as long as `self`.
        unsafe { slice::from_raw_parts(self.start.as_ptr(), self.len) }
    }
}

impl<T: Plain> DerefMut for Buffer<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as in `deref`, and `self` is borrowed exclusively.
        unsafe { slice::from_raw_parts_mut(self.start.as_ptr(), self.len) }
    }
}

impl<T: Plain> Drop for Buffer<T> {
    #[inline]
    fn drop(&mut self) {
        if self.reusable {
            cache::offer(mem::replace(&mut self.block, Block::EMPTY));
        }
    }
}

impl<T: Plain> fmt::Debug for Buffer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Buffer").field("len", &self.len).finish_non_exhaustive()
    }
}
