//! Raw host allocations.

use std::alloc::{self, Layout};
use std::hint::black_box;
use std::mem::ManuallyDrop;
use std::ptr::NonNull;

use super::trim;

/// The system allocator reuses smaller blocks well by itself, so they are not cached.
pub(super) const LARGE: usize = 64 << 10;

/// A cache line, and the widest vector.
pub(super) const ALIGNMENT: usize = 64;

/// Below this size glibc has a quick list for each thread, which it does not use for zeroed memory.
const TINY: usize = 1024;

/// An allocation of the global allocator or a mapping of a file, freed on drop.
pub(super) struct Block {
    base: NonNull<u8>,
    layout: Layout,
    is_on_disk: bool,
}

// SAFETY: a block is the only owner of its bytes, like a `Box<[u8]>`.
unsafe impl Send for Block {}
// SAFETY: a shared block only gives out its address.
unsafe impl Sync for Block {}

impl Block {
    /// No allocation.
    pub(super) const EMPTY: Self = Self { base: NonNull::dangling(), layout: Layout::new::<()>(), is_on_disk: false };

    /// `size` zero bytes, or `None` if the allocator has none.
    ///
    /// Alignment is left to the caller: asked for more than its natural one, the system allocator clears the
    /// memory itself, on one thread, instead of mapping pages that are zero already.
    #[inline(always)]
    pub(super) fn zeroed(size: usize, alignment: usize) -> Option<Self> {
        let layout = Layout::from_size_align(size.max(1), alignment).ok()?;
        if size < TINY {
            // SAFETY: the layout's size is not zero.
            let base = NonNull::new(unsafe { alloc::alloc(layout) })?;
            // SAFETY: the allocation has this many bytes. The hint keeps the two calls from becoming `alloc_zeroed`.
            unsafe { black_box(base).write_bytes(0, layout.size()) };
            return Some(Self::new(base, layout));
        }
        // SAFETY: the layout's size is not zero.
        let base = NonNull::new(unsafe { alloc::alloc_zeroed(layout) })?;
        let block = Self::new(base, layout);
        #[cfg(target_os = "linux")]
        block.ask_for_huge_pages();
        Some(block)
    }

    /// `size` zero bytes in a temporary file without a name, which the system can page out.
    #[cfg(target_os = "linux")]
    #[cold]
    pub(super) fn on_disk(size: usize) -> std::io::Result<Self> {
        use std::io::Error;
        use std::os::fd::AsRawFd;
        use std::os::unix::fs::OpenOptionsExt;

        let layout = Layout::from_size_align(size, 1).map_err(Error::other)?;
        let mut options = std::fs::File::options();
        let file = options.read(true).write(true).custom_flags(libc::O_TMPFILE).open(std::env::temp_dir())?;
        // Taking the space now makes a full disk an error here, and not a signal at the first write.
        // SAFETY: the call takes no pointer.
        let status = unsafe { libc::posix_fallocate(file.as_raw_fd(), 0, size as libc::off_t) };
        if status != 0 {
            return Err(Error::from_raw_os_error(status));
        }
        let access = libc::PROT_READ | libc::PROT_WRITE;
        // SAFETY: the system picks the address, and nothing else can open the file to change it.
        let base = unsafe { libc::mmap(std::ptr::null_mut(), size, access, libc::MAP_SHARED, file.as_raw_fd(), 0) };
        let base = NonNull::new(base.cast()).filter(|_| base != libc::MAP_FAILED).ok_or_else(Error::last_os_error)?;
        Ok(Self { base, layout, is_on_disk: true })
    }

    pub(super) fn is_on_disk(&self) -> bool {
        self.is_on_disk
    }

    /// Takes over the allocation of `values`, whose elements stay where they are.
    pub(super) fn adopt<T: Copy>(values: Vec<T>) -> Self {
        let mut values = ManuallyDrop::new(values);
        let layout = Layout::array::<T>(values.capacity()).expect("a vector's capacity has a valid layout");
        Self::new(NonNull::new(values.as_mut_ptr()).expect("a vector's pointer is not null").cast(), layout)
    }

    #[inline]
    fn new(base: NonNull<u8>, layout: Layout) -> Self {
        if (1..LARGE).contains(&layout.size()) {
            trim::note_allocated(layout.size());
        }
        Self { base, layout, is_on_disk: false }
    }

    pub(super) fn base(&self) -> NonNull<u8> {
        self.base
    }

    pub(super) fn size(&self) -> usize {
        self.layout.size()
    }

    /// Frees the block, and gives its pages back to the system. Left to itself, glibc keeps up to 64 MiB for each thread, and
    /// Windows' heap keeps the pages of blocks below a megabyte.
    pub(super) fn release(self) {
        #[cfg(target_os = "linux")]
        // SAFETY: the pages lie within this block, whose contents are never read again.
        unsafe {
            let (start, length) = self.whole_pages(libc::sysconf(libc::_SC_PAGESIZE) as usize);
            libc::madvise(start, length, libc::MADV_DONTNEED);
        }
        #[cfg(windows)]
        if let (start, length @ 1..) = self.whole_pages(4096) {
            use windows_sys::Win32::System::Memory::{MEM_RESET, PAGE_READWRITE, VirtualAlloc, VirtualUnlock};
            // SAFETY: as above. Unlocking pages that are not locked takes them out of the working set.
            unsafe {
                VirtualAlloc(start, length, MEM_RESET, PAGE_READWRITE);
                VirtualUnlock(start, length);
            }
        }
    }

    /// One fault then maps 2 MiB instead of 4 KiB. Many distributions give huge pages only on request.
    #[cfg(target_os = "linux")]
    #[inline]
    fn ask_for_huge_pages(&self) {
        const HUGE_PAGE: usize = 2 << 20;
        if self.size() >= 2 * HUGE_PAGE {
            let (start, length) = self.whole_pages(HUGE_PAGE);
            // SAFETY: this advice changes no contents.
            unsafe { libc::madvise(start, length, libc::MADV_HUGEPAGE) };
        }
    }

    /// The start and the length of the whole pages within this block.
    #[cfg(any(target_os = "linux", windows))]
    fn whole_pages(&self, page: usize) -> (*mut std::ffi::c_void, usize) {
        let skipped = self.base.align_offset(page).min(self.size());
        (self.base.as_ptr().wrapping_add(skipped).cast(), (self.size() - skipped) / page * page)
    }
}

impl Drop for Block {
    #[inline]
    fn drop(&mut self) {
        #[cfg(target_os = "linux")]
        if self.is_on_disk {
            // SAFETY: `on_disk` mapped this range, and nothing refers to it any more.
            unsafe { libc::munmap(self.base.as_ptr().cast(), self.size()) };
            return;
        }
        if self.size() > 0 {
            // SAFETY: the global allocator gave `base` for this layout, to `zeroed` or to the adopted vector.
            unsafe { alloc::dealloc(self.base.as_ptr(), self.layout) };
            if self.size() < LARGE && trim::note_freed(self.size()) {
                trim_heap();
            }
        }
    }
}

/// Gives the free pages within glibc's heap back to the system. Other allocators do so by themselves.
#[cold]
pub(super) fn trim_heap() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: the call takes no pointer, and touches only memory that is free.
    unsafe {
        libc::malloc_trim(0);
    }
}
