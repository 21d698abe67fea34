//! The reader of a CUDA kernel's parameters. A comment after the text must change nothing.

#![no_main]

#[path = "../../tensor-core/src/cuda/launch/signature.rs"]
#[expect(dead_code, reason = "only a launch compares the types")]
mod signature;
#[path = "../../tensor-core/src/cuda/launch/tokens.rs"]
mod tokens;

use tensor_core::DType;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let source = String::from_utf8_lossy(bytes);
    let found = fuzz::bounded(bytes.len(), fuzz::PLAIN, || signature::parameters(&source, "k"));
    assert_eq!(found, signature::parameters(&format!("{source} \n// __global__ void k(int n);"), "k"));
});
