//! The system allocator with byte counters. They are off until `start`, so timings do not pay for them.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicBool, AtomicIsize, Ordering::Relaxed};

static COUNTING: AtomicBool = AtomicBool::new(false);
static LIVE: AtomicIsize = AtomicIsize::new(0);
static PEAK: AtomicIsize = AtomicIsize::new(0);

pub fn start() {
    COUNTING.store(true, Relaxed);
}

/// Bytes requested and not yet freed, since `start`.
pub fn live() -> isize {
    LIVE.load(Relaxed)
}

pub fn peak() -> isize {
    PEAK.load(Relaxed)
}

/// How far one step raises the heap, so without its inputs and params.
pub fn peak_of(mut step: impl FnMut() -> crate::Result<()>) -> crate::Result<isize> {
    LIVE.store(0, Relaxed);
    PEAK.store(0, Relaxed);
    start();
    let outcome = step();
    COUNTING.store(false, Relaxed);
    outcome.map(|()| peak())
}

fn count(change: isize) {
    if COUNTING.load(Relaxed) {
        PEAK.fetch_max(LIVE.fetch_add(change, Relaxed) + change, Relaxed);
    }
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: every call goes to `System` with its arguments unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(layout.size() as isize);
        unsafe { System.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        count(layout.size() as isize);
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        count(size as isize - layout.size() as isize);
        unsafe { System.realloc(block, layout, size) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        count(-(layout.size() as isize));
        unsafe { System.dealloc(block, layout) }
    }
}
