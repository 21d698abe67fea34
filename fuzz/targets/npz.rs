#![no_main]

use tensor_core::files::npz;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Some(arrays) = fuzz::read("input.npz", bytes, fuzz::DEFLATED, |path| npz::read(path)) else { return };
    if let Some((name, tensor)) = arrays.last_key_value() {
        fuzz::assert_same(tensor, &npz::read_one(fuzz::path("input.npz"), name).unwrap());
    }
    if !arrays.keys().any(|name| name.contains('\0')) {
        let path = fuzz::path("again.npz");
        npz::write(&path, &arrays).unwrap();
        fuzz::assert_all_same(&arrays, &npz::read(&path).unwrap());
    }
});
