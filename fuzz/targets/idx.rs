#![no_main]

#[path = "../../ops-nn/examples/classify/idx.rs"]
mod idx;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    fuzz::read("input.gz", bytes, fuzz::DEFLATED, idx::read);
});
