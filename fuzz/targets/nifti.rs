#![no_main]

use tensor_core::DType;
use tensor_core::files::nifti::{self, Version};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let ratio = if bytes.starts_with(&[0x1f, 0x8b]) { fuzz::DEFLATED } else { fuzz::PLAIN };
    // The same bytes serve as both halves of a pair.
    std::fs::write(fuzz::path("input.img"), bytes).unwrap();
    let dtype = [DType::F32, DType::I64, DType::U32, DType::U8, DType::Bool][bytes.len() % 5];
    fuzz::read("input.hdr", bytes, ratio, |path| nifti::read_as(path, dtype));

    let Some(volume) = fuzz::read("input.nii", bytes, ratio, |path| nifti::read(path)) else { return };
    assert!(volume.geometry.orientation().is_none_or(|letters| letters.len() == 3));
    let (path, data) = (fuzz::path("again.nii"), volume.data_with_space_first().unwrap());
    // Colours may have become an eighth axis.
    if data.rank() > 7 {
        return;
    }
    nifti::write_as(&path, &volume, Version::Nifti2).unwrap();
    let again = nifti::read(&path).unwrap();
    fuzz::assert_same(&data, &again.data);
    // As text, a NaN equals itself.
    assert_eq!(format!("{:?}", volume.geometry), format!("{:?}", again.geometry));
});
