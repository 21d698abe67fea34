//! How ranks talk: three operations on bytes. Threads and MPI each implement them.

use tensor_core::memory::Buffer;
use tensor_core::{Number, Result};

/// Operations in which every rank takes part, in the same order and with equally many bytes.
pub(super) trait Collective {
    /// Gives every rank the bytes of `root`.
    fn broadcast(&mut self, bytes: &mut [u8], root: usize) -> Result<()>;

    /// Combines the ranks' numbers place by place, and gives every rank the same result. `bytes` is aligned for them.
    fn all_reduce(&mut self, bytes: &mut [u8], combination: Combination) -> Result<()>;

    /// Returns once every rank has called it.
    fn barrier(&mut self) -> Result<()>;
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Combination {
    SumF32,
    SumF64,
    SumI64,
    MaxI64,
}

/// A number that ranks can add up.
pub(super) trait Summable: Number {
    const SUM: Combination;
}

impl Summable for f32 {
    const SUM: Combination = Combination::SumF32;
}

impl Summable for f64 {
    const SUM: Combination = Combination::SumF64;
}

impl Summable for i64 {
    const SUM: Combination = Combination::SumI64;
}

/// A copy of some bytes, aligned for any number. It keeps its memory, which is that of the largest bucket so far.
#[derive(Default)]
pub(super) struct Parcel {
    words: Option<Buffer<u64>>,
    len: usize,
}

impl Parcel {
    pub(super) fn fill(&mut self, bytes: &[u8]) -> Result<()> {
        let count = bytes.len().div_ceil(size_of::<u64>());
        let kept = self.words.take().filter(|words| words.len() >= count);
        self.len = 0;
        let words = self.words.insert(kept.map_or_else(|| Buffer::dirty(count), Ok)?);
        bytemuck::cast_slice_mut(words)[..bytes.len()].copy_from_slice(bytes);
        self.len = bytes.len();
        Ok(())
    }

    pub(super) fn bytes(&self) -> &[u8] {
        &bytemuck::cast_slice(self.words.as_deref().unwrap_or_default())[..self.len]
    }
}
