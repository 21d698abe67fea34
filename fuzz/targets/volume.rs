#![no_main]

use tensor_core::files::nifti::{self, Version};
use tensor_core::files::volume;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Some(volume) = fuzz::read("input", bytes, fuzz::DEFLATED, |path| volume::read(path)) else { return };
    let (path, data) = (fuzz::path("again.nii"), volume.data_with_space_first().unwrap());
    // NIfTI has no room for an eighth axis.
    if data.rank() <= 7 {
        nifti::write_as(&path, &volume, Version::Nifti2).unwrap();
        fuzz::assert_same(&data, &volume::read(&path).unwrap().data);
    }
});
