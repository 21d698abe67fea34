#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| fuzz::clouds::check("input.obj", bytes, fuzz::PLAIN, &Default::default()));
