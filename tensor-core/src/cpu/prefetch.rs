//! Asking for memory ahead of its use.

/// Starts loading `values` into the cache. The processor does that by itself for one long run, but not for short
/// pieces of rows that lie far apart. Only x86-64 has a stable way to ask.
#[inline(always)]
#[allow(unsafe_code)]
pub fn prefetch<T>(values: &[T]) {
    const CACHE_LINE: usize = 64;
    for _line in values.chunks((CACHE_LINE / size_of::<T>().max(1)).max(1)) {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: every x86-64 processor has SSE, and a prefetch is a hint that neither faults nor changes memory.
        unsafe {
            std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(_line.as_ptr().cast());
        }
    }
}
