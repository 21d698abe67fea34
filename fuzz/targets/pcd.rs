#![no_main]

/// LZF expands 88 times, and a byte may then widen to 8.
const RATIO: usize = 88 * 10;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| fuzz::clouds::check("input.pcd", bytes, RATIO, &Default::default()));
