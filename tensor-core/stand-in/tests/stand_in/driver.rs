//! The rules of the driver and of the compiler.

use cudarc::driver::sys::CUmemPool_attribute::*;
use cudarc::driver::sys::{self, CUresult};
use cudarc::driver::{LaunchConfig, result};

use crate::support::{MEMORY, compile, in_child, load, shape};

const EMPTY: &str = r#"extern "C" __global__ void nothing() {} extern "C" __global__ void mixed(char, double, int) {}"#;

#[test]
#[ignore = "needs g++ and x86-64 Linux"]
fn it_names_itself() {
    in_child(None, |stream| assert!(stream.context().name().unwrap().contains("emulated")));
}

#[test]
#[ignore = "needs g++ and x86-64 Linux"]
fn a_leak_fails_the_process() {
    in_child(Some("a leak: 40 bytes in 1 buffers"), |stream| std::mem::forget(stream.alloc_zeros::<f32>(10)));
}

#[test]
#[ignore = "needs g++ and x86-64 Linux"]
fn a_thread_without_a_context_cannot_free() {
    in_child(Some("a leak: 40 bytes"), |stream| {
        let buffer = stream.alloc_zeros::<f32>(10).unwrap();
        std::thread::spawn(|| drop(buffer)).join().unwrap();
        assert_eq!(stream.synchronize().unwrap_err().0, CUresult::CUDA_ERROR_INVALID_CONTEXT);
    });
}

#[test]
#[ignore = "needs g++ and x86-64 Linux"]
fn unwritten_memory_cannot_be_downloaded() {
    in_child(Some("a download of uninitialised memory"), |stream| {
        // SAFETY: the stand-in refuses to read it.
        let buffer = unsafe { stream.alloc::<f32>(10) }.unwrap();
        assert!(stream.clone_dtoh(&buffer.try_clone().unwrap()).is_err());
    });
}

#[test]
#[ignore = "needs g++ and x86-64 Linux"]
fn the_pool_keeps_accounts_and_has_a_limit() {
    in_child(None, |stream| {
        // SAFETY: the device exists.
        let pool = unsafe { result::device::get_default_mem_pool(stream.context().cu_device()) }.unwrap();
        let read = |attribute| {
            let mut value = 0usize;
            // SAFETY: these attributes have 64 bits.
            unsafe { sys::cuMemPoolGetAttribute(pool, attribute, (&raw mut value).cast()) }.result().unwrap();
            value
        };
        let most = stream.alloc_zeros::<u8>(MEMORY - 10).unwrap();
        assert_eq!(stream.alloc_zeros::<u8>(11).unwrap_err().0, CUresult::CUDA_ERROR_OUT_OF_MEMORY);
        assert_eq!(stream.alloc_zeros::<u8>(0).unwrap_err().0, CUresult::CUDA_ERROR_INVALID_VALUE);
        assert_eq!(read(CU_MEMPOOL_ATTR_USED_MEM_CURRENT), MEMORY - 10);
        drop(most);
        assert_eq!([CU_MEMPOOL_ATTR_USED_MEM_CURRENT, CU_MEMPOOL_ATTR_USED_MEM_HIGH].map(read), [0, MEMORY - 10]);

        let mut threshold = MEMORY / 2;
        // SAFETY: the threshold has 64 bits.
        unsafe { sys::cuMemPoolSetAttribute(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, (&raw mut threshold).cast()) };
        stream.synchronize().unwrap();
        assert_eq!(read(CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT), threshold);
        // SAFETY: the pool exists.
        unsafe { sys::cuMemPoolTrimTo(pool, 0) }.result().unwrap();
        assert_eq!(read(CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT), 0);
    });
}

#[test]
#[ignore = "needs g++ and x86-64 Linux"]
fn bad_launch_shapes_are_refused() {
    in_child(None, |stream| {
        let function = load(stream, EMPTY, "nothing");
        // SAFETY: the kernel has no parameters.
        let launch = |shape| unsafe { stream.launch_builder(&function).launch(shape) };
        let tall = LaunchConfig { grid_dim: (1, 65536, 1), ..shape(1, 1, 0) };
        let crowded = LaunchConfig { block_dim: (32, 33, 1), ..shape(1, 1, 0) };
        for shape in [shape(0, 32, 0), shape(1, 0, 0), shape(1, 32, 49 << 10), tall, crowded] {
            assert!(launch(shape).is_err(), "{shape:?}");
        }
        launch(shape(2, 1024, 48 << 10)).unwrap();
    });
}

#[test]
#[ignore = "needs g++ and x86-64 Linux"]
fn parameters_are_described() {
    in_child(None, |_| {
        let image = compile(EMPTY, &[]).unwrap().0;
        // SAFETY: the image is a cubin, and the module is never unloaded.
        let function = unsafe {
            let module = result::module::load_data(image.as_ptr().cast()).unwrap();
            result::module::get_function(module, c"mixed".into()).unwrap()
        };
        let describe = |index| {
            let (mut offset, mut size) = (0, 0);
            // SAFETY: the function is loaded.
            unsafe { sys::cuFuncGetParamInfo(function, index, &mut offset, &mut size) }.result().ok()?;
            Some((offset, size))
        };
        assert_eq!([0, 1, 2, 3].map(describe), [Some((0, 1)), Some((8, 8)), Some((16, 4)), None]);
    });
}

#[test]
#[ignore = "needs g++ and x86-64 Linux"]
fn the_log_names_the_line() {
    in_child(None, |_| {
        let log = compile("\n\n__global__ void broken() { missing(); }", &[]).unwrap_err();
        assert!(log.contains("test.cu:3") && log.contains("missing"), "{log}");
    });
}
