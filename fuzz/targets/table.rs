#![no_main]

use ops_pointcloud::files::ReadOptions;

// The length chooses the options, so that an input is a plain file.
libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let options = ReadOptions::default();
    let (name, options) = match bytes.len() % 8 {
        0 => ("input.csv", options.decimal_comma(true)),
        1 => ("input.csv", options.decimal_comma(false)),
        2 => ("input.csv", options.position_columns([3, 1, 2])),
        3 | 4 => ("input.pts", options),
        _ => ("input.xyz", options),
    };
    fuzz::clouds::check(name, bytes, fuzz::PLAIN, &options);
});
