//! A log that is refused stays as it is, and one that is resumed can be resumed again.

#![no_main]

use ops_nn::MetricLog;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let name = if bytes.contains(&b'{') { "input.jsonl" } else { "input.csv" };
    let contents = || std::fs::read(fuzz::path(name)).unwrap();
    let Some(mut log) = fuzz::read(name, bytes, fuzz::PLAIN, |path| MetricLog::open(path, ["loss"], 5)) else {
        return assert_eq!(contents(), bytes);
    };
    // Rows that were set aside would pile up from input to input.
    _ = std::fs::remove_file(fuzz::path(&name.replace('.', ".earlier-1.")));
    log.record(5, [0.5]).unwrap();
    let written = contents();
    MetricLog::open(fuzz::path(name), ["loss"], 6).unwrap();
    assert_eq!(contents(), written);
});
