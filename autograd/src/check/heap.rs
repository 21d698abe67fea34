//! The two meters that see the whole process.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

static LIVE: AtomicUsize = AtomicUsize::new(0);
static PEAK: AtomicUsize = AtomicUsize::new(0);

/// The system allocator, with a count of its live bytes. Installing it turns on the heap and RSS meters of
/// [`LeakCheck`](super::LeakCheck).
///
/// These see every thread, so the check needs the process to itself: use a program, or a test binary with one test.
///
/// ```standalone_crate
/// #[global_allocator]
/// static ALLOCATOR: autograd::check::CountingAllocator = autograd::check::CountingAllocator;
/// # fn main() {}
/// ```
#[derive(Clone, Copy, Debug)]
pub struct CountingAllocator;

impl CountingAllocator {
    fn note(pointer: *mut u8, old_size: usize, new_size: usize) -> *mut u8 {
        if !pointer.is_null() {
            let change = new_size.wrapping_sub(old_size);
            let live = LIVE.fetch_add(change, Relaxed).wrapping_add(change);
            if live > PEAK.load(Relaxed) {
                PEAK.fetch_max(live, Relaxed);
            }
        }
        pointer
    }
}

// SAFETY: every call goes to `System` unchanged, and counting does not allocate.
unsafe impl GlobalAlloc for CountingAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller upholds the same contract.
        Self::note(unsafe { System.alloc(layout) }, 0, layout.size())
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller upholds the same contract.
        Self::note(unsafe { System.alloc_zeroed(layout) }, 0, layout.size())
    }

    unsafe fn realloc(&self, pointer: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        // SAFETY: the caller upholds the same contract, and `pointer` came from `System`.
        Self::note(unsafe { System.realloc(pointer, layout, new_size) }, layout.size(), new_size)
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        LIVE.fetch_sub(layout.size(), Relaxed);
        // SAFETY: the caller upholds the same contract, and `pointer` came from `System`.
        unsafe { System.dealloc(pointer, layout) }
    }
}

/// The live bytes of the heap, if the allocator is installed.
pub(super) fn live_bytes() -> Option<usize> {
    (PEAK.load(Relaxed) > 0).then(|| LIVE.load(Relaxed))
}

/// The most live bytes since the last call.
pub(super) fn take_peak() -> usize {
    PEAK.swap(LIVE.load(Relaxed).max(PEAK.load(Relaxed).min(1)), Relaxed)
}

/// The resident memory of this process: on Windows its working set.
#[cfg(not(target_os = "linux"))]
pub fn resident_bytes() -> Option<usize> {
    memory_stats::memory_stats().map(|statistics| statistics.physical_mem)
}

/// The resident memory of this process: on Linux the part that no file backs.
#[cfg(target_os = "linux")]
pub fn resident_bytes() -> Option<usize> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix("RssAnon:"))?;
    Some(line.trim().strip_suffix("kB")?.trim().parse::<usize>().ok()? * 1024)
}
