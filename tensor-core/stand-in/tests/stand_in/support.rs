use std::ffi::{CStr, CString};
use std::process::Command;
use std::sync::Arc;

use cudarc::driver::{CudaContext, CudaFunction, CudaStream, LaunchConfig};
use cudarc::nvrtc::{Ptx, sys};

const CHILD_VARIABLE: &str = "TAPEWORKS_STAND_IN_CHILD";
pub(crate) const MEMORY: usize = 16 << 20;

/// Runs the calling test again under the stand-in, where it does `work`. The process must succeed, or with a
/// `complaint` it must fail and have printed that.
pub(crate) fn in_child(complaint: Option<&str>, work: impl FnOnce(&Arc<CudaStream>)) {
    if std::env::var_os(CHILD_VARIABLE).is_some() {
        let context = CudaContext::new(0).unwrap();
        // SAFETY: there is one stream.
        unsafe { context.disable_event_tracking() };
        work(&context.default_stream());
        return println!("The work is done.");
    }
    let environment = cuda_stand_in::environment().unwrap();
    let mut child = Command::new(std::env::current_exe().unwrap());
    child.args([std::thread::current().name().unwrap(), "--exact", "--ignored", "--nocapture"]).envs(environment);
    child.env(CHILD_VARIABLE, "1").env(cuda_stand_in::MEMORY_VARIABLE, MEMORY.to_string());
    let output = child.env_remove("CUDA_VISIBLE_DEVICES").output().unwrap();
    let printed = String::from_utf8_lossy(&output.stderr);
    assert!(String::from_utf8_lossy(&output.stdout).contains("The work is done."), "{printed}");
    assert_eq!(output.status.success(), complaint.is_none(), "{printed}");
    assert!(printed.contains(complaint.unwrap_or_default()), "{printed}");
}

/// The cubin with the lowered names of `expressions`, or the log.
pub(crate) fn compile(source: &str, expressions: &[&CStr]) -> Result<(Vec<u8>, Vec<String>), String> {
    let source = CString::new(source).unwrap();
    let (header, header_name) = (c"#define LANES (8 * FOUR)".as_ptr(), c"folder/lanes.cuh".as_ptr());
    let options = [c"--gpu-architecture=sm_90".as_ptr(), c"-DFOUR=4".as_ptr()];
    // SAFETY: the strings outlive the program, and each buffer has the size that NVRTC asked for.
    unsafe {
        let (mut program, mut size) = (std::ptr::null_mut(), 0);
        sys::nvrtcCreateProgram(&mut program, source.as_ptr(), c"test.cu".as_ptr(), 1, &header, &header_name);
        for expression in expressions {
            sys::nvrtcAddNameExpression(program, expression.as_ptr()).result().unwrap();
        }
        if sys::nvrtcCompileProgram(program, 2, options.as_ptr()).result().is_err() {
            let log = cudarc::nvrtc::result::get_program_log(program).unwrap();
            return Err(CStr::from_ptr(log.as_ptr()).to_string_lossy().into_owned());
        }
        sys::nvrtcGetCUBINSize(program, &mut size).result().unwrap();
        let mut cubin = vec![0u8; size];
        sys::nvrtcGetCUBIN(program, cubin.as_mut_ptr().cast()).result().unwrap();
        let lower = |expression: &&CStr| {
            let mut name = std::ptr::null();
            sys::nvrtcGetLoweredName(program, expression.as_ptr(), &mut name).result().unwrap();
            CStr::from_ptr(name).to_string_lossy().into_owned()
        };
        Ok((cubin, expressions.iter().map(lower).collect()))
    }
}

/// An `extern "C"` kernel.
pub(crate) fn load(stream: &CudaStream, source: &str, name: &str) -> CudaFunction {
    let (cubin, _) = compile(source, &[]).unwrap_or_else(|log| panic!("{log}"));
    stream.context().load_module(Ptx::from_binary(cubin)).unwrap().load_function(name).unwrap()
}

pub(crate) fn shape(blocks: u32, threads: u32, shared_mem_bytes: u32) -> LaunchConfig {
    LaunchConfig { grid_dim: (blocks, 1, 1), block_dim: (threads, 1, 1), shared_mem_bytes }
}
