#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| fuzz::clouds::check("input.stl", bytes, fuzz::PLAIN, &Default::default()));
