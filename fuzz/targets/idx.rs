#![no_main]

#[allow(dead_code, reason = "only the parser is used")]
#[path = "../../ops-nn/examples/common/fashion.rs"]
mod fashion;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    fuzz::read("input.gz", bytes, fuzz::DEFLATED, fashion::read_idx);
});
