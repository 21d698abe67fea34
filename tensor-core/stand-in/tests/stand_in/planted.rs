//! Kernels with one fault each, which the stand-in must name.

use cudarc::driver::PushKernelArg;

use crate::support::{in_child, load, shape};

fn expect_fault(kernel: &str, complaint: &str) {
    in_child(Some(complaint), |stream| {
        let function = load(stream, include_str!("planted.cu"), kernel);
        let mut data = stream.alloc_zeros::<f32>(128).unwrap();
        // SAFETY: the host never reads it.
        let mut fresh = unsafe { stream.alloc::<f32>(128) }.unwrap();
        let on_host = 1.0f32;
        let host = &raw const on_host as usize;
        let mut launch = stream.launch_builder(&function);
        // SAFETY: the arguments match, and the stand-in stops the kernel before its faulty access.
        unsafe { launch.arg(&mut data).arg(&mut fresh).arg(&host).launch(shape(2, 64, 256)) }.unwrap();
        assert!(stream.synchronize().is_err());
        assert!(stream.alloc_zeros::<f32>(1).is_err(), "a fault sticks");
    });
}

macro_rules! faults {
    ($($kernel:ident: $complaint:literal,)+) => {$(
        #[test]
        #[ignore = "needs g++ and x86-64 Linux"]
        fn $kernel() {
            expect_fault(stringify!($kernel), $complaint);
        }
    )+};
}

faults! {
    no_barrier_before_reading: "a race with another thread",
    no_barrier_before_writing: "a race with another thread: a write of 4 bytes in shared memory",
    global_overrun: "out-of-bounds write of 4 bytes in global memory, at offset 512 of a buffer of 512 bytes",
    global_underrun: "out-of-bounds read of 4 bytes in global memory, at offset -4 of",
    plain_scatter: "a race with another thread",
    race_between_blocks: "in thread (0, 0, 0) of block (1, 0, 0) of `race_between_blocks`",
    race_of_bytes: "a race with another thread: a write of 1 bytes",
    read_among_atomics: "a race with another thread",
    write_after_others_read: "a race with another thread: a write",
    uninitialised_global: "an uninitialised read of 4 bytes in global memory",
    atomic_on_uninitialised: "an uninitialised atomic update",
    misaligned_vector: "misaligned",
    host_pointer: "outside the device's memory",
    overlong_memset: "an out-of-bounds write",
    division_by_zero: "division by zero",
    overflowing_cast: "does not fit",
    shared_overrun: "an out-of-bounds write of 4 bytes in shared memory",
    dynamic_shared_overrun: "an out-of-bounds write of 4 bytes in shared memory",
    local_overrun: "an out-of-bounds index",
    shared_of_an_earlier_block: "an uninitialised read of 4 bytes in shared memory",
    return_before_barrier: "50 at a barrier and 0 for their warp, while 14 have returned",
    shuffle_from_absent_lane: "a shuffle from the absent lane 18",
    reliance_on_lockstep: "a race with another thread: a read of 4 bytes in shared memory",
    warp_sync_between_warps: "a race with another thread: a read of 4 bytes in shared memory",
    beyond_launch_bounds: "larger than its launch bounds",
}
