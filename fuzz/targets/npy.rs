#![no_main]

use tensor_core::files::npy;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Some(tensor) = fuzz::read("input.npy", bytes, fuzz::PLAIN, |path| npy::read(path)) else { return };
    let path = fuzz::path("again.npy");
    npy::write(&path, &tensor).unwrap();
    fuzz::assert_same(&tensor, &npy::read(&path).unwrap());
});
