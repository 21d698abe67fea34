#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    // The crate `laz` panics on some damaged points, which the reader turns into an error. So the points are not compressed here.
    if bytes.get(104).is_some_and(|format| format & 0xc0 == 0) {
        fuzz::clouds::check("input.las", bytes, fuzz::PLAIN, &Default::default());
    }
});
