#![no_main]

use tensor_core::Tensor;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let read = || serde_json::from_slice::<Tensor>(bytes);
    let Ok(tensor) = fuzz::bounded(bytes.len(), fuzz::PLAIN, read) else { return };
    let text = serde_json::to_string(&tensor).unwrap();
    let again: Tensor = serde_json::from_str(&text).unwrap();
    assert_eq!(text, serde_json::to_string(&again).unwrap());
});
