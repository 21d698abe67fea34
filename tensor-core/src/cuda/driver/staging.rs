//! Uploads that do not wait.
//!
//! Before it copies from ordinary memory, the driver waits for all queued work. So bytes go through a ring of pinned slots, and
//! the host waits only if it comes round to a slot that the device has not yet read.

use std::ptr::null_mut;

use cudarc::driver::sys;

use super::{STREAM, check};
use crate::Result;

const SLOT_BYTES: usize = 8 << 20;
const SLOTS: usize = 4;

/// It is never freed.
#[derive(Default)]
pub(super) struct Staging {
    slots: Vec<Slot>,
    /// Where in the ring the next byte goes.
    position: usize,
}

struct Slot {
    bytes: *mut u8,
    /// It follows the last copy from here.
    event: sys::CUevent,
}

impl Staging {
    /// Queues a copy to `address`, which must have room. The device must be bound.
    pub(super) fn upload(&mut self, mut address: u64, mut source: &[u8]) -> Result<()> {
        while !source.is_empty() {
            let (index, offset) = (self.position / SLOT_BYTES % SLOTS, self.position % SLOT_BYTES);
            let (part, rest) = source.split_at(source.len().min(SLOT_BYTES - offset));
            // SAFETY: the part fits in the slot. What the device may still be reading there lies before `offset`, since a slot
            // is only begun after its event.
            unsafe {
                if index == self.slots.len() {
                    let (mut bytes, mut event) = (null_mut(), null_mut());
                    check(sys::cuMemAllocHost_v2(&mut bytes, SLOT_BYTES))?;
                    check(sys::cuEventCreate(&mut event, sys::CUevent_flags::CU_EVENT_DISABLE_TIMING as u32))?;
                    self.slots.push(Slot { bytes: bytes.cast(), event });
                } else if offset == 0 {
                    check(sys::cuEventSynchronize(self.slots[index].event))?;
                }
                let Slot { bytes, event } = self.slots[index];
                bytes.add(offset).copy_from_nonoverlapping(part.as_ptr(), part.len());
                check(sys::cuMemcpyHtoDAsync_v2(address, bytes.add(offset).cast(), part.len(), STREAM))?;
                self.position = (self.position + part.len()) % (SLOTS * SLOT_BYTES);
                if offset + part.len() == SLOT_BYTES {
                    check(sys::cuEventRecord(event, STREAM))?;
                }
            }
            (address, source) = (address + part.len() as u64, rest);
        }
        Ok(())
    }
}
