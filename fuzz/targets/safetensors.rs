#![no_main]

use tensor_core::files::safetensors;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Some(contents) = fuzz::read("input", bytes, fuzz::PLAIN, |path| safetensors::read(path)) else { return };
    let path = fuzz::path("again");
    safetensors::write(&path, &contents).unwrap();
    let again = safetensors::read(&path).unwrap();
    assert_eq!(contents.metadata, again.metadata);
    fuzz::assert_all_same(&contents.tensors, &again.tensors);
});
