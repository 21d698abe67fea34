#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let name = if bytes.starts_with(b"\x93NUMPY") { "input.npy" } else { "input.bin" };
    fuzz::clouds::check(name, bytes, fuzz::PLAIN, &Default::default());
});
