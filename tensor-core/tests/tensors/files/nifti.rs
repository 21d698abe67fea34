use std::fs;

use tensor_core::files::nifti::{self, Affine, Geometry, Version, Volume};
use tensor_core::{DType, ErrorKind, Result, Tensor};

use super::{DTYPES, Folder, assert_refused, assert_same, assert_survives_damage, gzip, strided, values};

/// The bytes of a file, filled in at the offsets that the standard gives.
#[derive(Clone)]
struct Image {
    bytes: Vec<u8>,
    is_big: bool,
}

macro_rules! setters {
    ($($type:ident)+) => {$(
        fn $type(mut self, start: usize, numbers: &[$type]) -> Self {
            let order = |number: &$type| if self.is_big { number.to_be_bytes() } else { number.to_le_bytes() };
            let bytes: Vec<_> = numbers.iter().flat_map(order).collect();
            self.bytes.resize(self.bytes.len().max(start + bytes.len()), 0);
            self.bytes[start..][..bytes.len()].copy_from_slice(&bytes);
            self
        }
    )+};
}

const VOXELS: [i16; 6] = [1, 2, 3, 4, 5, -6];

/// [`VOXELS`] as a row-major `[3, 2, 1]` tensor.
const ROW_MAJOR: [f64; 6] = [1.0, 4.0, 2.0, 5.0, 3.0, -6.0];

impl Image {
    setters!(u8 i16 i32 i64 f32 f64);

    /// The part of a header that NIfTI-1 shares with Analyze. The lengths after the third are to be ignored.
    fn analyze(is_big: bool) -> Self {
        let image = Self { bytes: vec![0; 348], is_big }.i32(0, &[348]).i16(40, &[3, 3, 2, 1, 9, -1, 0, 0]);
        image.i16(70, &[4, 16]).f32(76, &[1.0, 2.0, 3.0, 4.0])
    }

    fn nifti1(is_big: bool) -> Self {
        Self::analyze(is_big).f32(108, &[352.0]).u8(344, b"n+1\0").i16(352, &VOXELS)
    }

    /// With an extension before the voxels.
    fn nifti2(is_big: bool) -> Self {
        let image = Self { bytes: Vec::new(), is_big }.i32(0, &[540]).u8(4, b"n+2\0\r\n\x1a\n").i16(12, &[4, 16]);
        let image = image.i64(16, &[3, 3, 2, 1]).f64(104, &[1.0, 2.0, 3.0, 4.0]).i64(168, &[560]);
        image.u8(540, &[1]).i32(544, &[16, 6]).u8(552, b"a remark").i16(560, &VOXELS)
    }

    fn read(&self) -> Result<Volume> {
        nifti::read(Folder::new().save("a.nii", &self.bytes))
    }
}

#[track_caller]
fn assert_sample(volume: &Volume) {
    assert_eq!(volume.data.shape(), [3, 2, 1]);
    assert_eq!(volume.data.as_slice::<f32>().unwrap(), ROW_MAJOR.map(|value| value as f32));
    assert_eq!(volume.geometry.spacing[..3], [2.0, 3.0, 4.0]);
}

#[track_caller]
fn assert_close(found: Affine, expected: Affine) {
    let mut pairs = found.as_flattened().iter().zip(expected.as_flattened());
    assert!(pairs.all(|(a, b)| (a - b).abs() < 1e-6), "{found:?} is not {expected:?}");
}

#[test]
fn a_spacing_that_contradicts_the_affine_is_written_only_if_a_file_had_it() -> Result<()> {
    let (folder, affine) = (Folder::new(), [[0.0, -3.0, 0.0, 1.0], [2.0, 0.0, 0.0, 2.0], [0.0, 0.0, 4.0, 3.0]]);
    let (path, mut volume) =
        (folder.path("a.nii"), Volume::new(Tensor::ones([2, 2, 2], DType::U8)?, Geometry::from_affine(affine)));
    volume.geometry.spacing[1] = 1.0;
    let error = nifti::write(&path, &volume).unwrap_err().to_string();
    assert!(error.contains("[2.0, 3.0, 4.0], got [2.0, 1.0, 4.0]"), "{error}");
    volume.geometry.set_affine(affine);
    nifti::write(&path, &volume)?;

    // The second size is the third number of `pixdim`.
    let mut bytes = std::fs::read(&path)?;
    bytes[84..88].copy_from_slice(&1.5f32.to_le_bytes());
    let mut volume = nifti::read(folder.save("b.nii", &bytes))?;
    nifti::write(&path, &volume)?;
    assert_eq!(nifti::read(&path)?.geometry, volume.geometry);
    volume.geometry.spacing[1] = 1.0;
    assert!(nifti::write(&path, &volume).is_err());
    Ok(())
}

#[test]
fn both_versions_and_byte_orders_are_read_plain_or_gzipped_whatever_the_name() -> Result<()> {
    let folder = Folder::new();
    for Image { bytes, .. } in
        [false, true].into_iter().flat_map(|is_big| [Image::nifti1(is_big), Image::nifti2(is_big)])
    {
        let two_members = [gzip(&bytes[..100]), gzip(&bytes[100..])].concat();
        let padded = [&bytes[..], &[0; 9]].concat();
        for contents in [&bytes, &gzip(&bytes), &two_members, &padded, &gzip(&padded)] {
            for name in ["a.nii", "a.NII.GZ"] {
                assert_sample(&nifti::read(folder.save(name, contents))?);
            }
        }
    }
    assert_sample(&Image::nifti1(false).f32(108, &[0.0]).read()?);
    Ok(())
}

#[test]
fn either_half_names_a_pair() -> Result<()> {
    let voxels = Image::nifti1(true).bytes.split_off(352);
    // Analyze keeps other things where NIfTI has its transforms.
    for header in [Image::analyze(true).i16(252, &[1, 1]), Image::analyze(true).u8(344, b"ni1\0")] {
        for names in [["a.b.hdr", "a.b.img"], ["A.HDR", "A.IMG"], ["a.hdr", "a.img.gz"], ["a.hdr.gz", "a.IMG"]] {
            let folder = Folder::new();
            let save =
                |name: &str, bytes| folder.save(name, &if name.ends_with("gz") { gzip(bytes) } else { bytes.to_vec() });
            let header_path = save(names[0], &header.bytes);
            assert!(nifti::read(&header_path).unwrap_err().to_string().contains("other half of this pair"));
            for path in [save(names[1], &voxels), header_path] {
                let volume = nifti::read(path)?;
                assert_sample(&volume);
                assert_eq!(volume.geometry.orientation(), None);
            }
        }
    }
    Ok(())
}

#[test]
fn voxels_that_look_like_gzip_are_voxels() -> Result<()> {
    let folder = Folder::new();
    folder.save("a.hdr", &Image::analyze(false).i16(70, &[2, 8]).bytes);
    let volume = nifti::read(folder.save("a.img", &[0x1f, 0x8b, 8, 0, 0, 0]))?;
    assert_eq!(values(&volume.data), [31.0, 0.0, 139.0, 0.0, 8.0, 0.0]);
    Ok(())
}

#[test]
fn each_datatype_gets_a_float_that_holds_it() -> Result<()> {
    let one = |datatype| Image::nifti1(true).i16(40, &[1, 1]).i16(70, &[datatype]);
    for (image, dtype, value) in [
        (one(2).u8(352, &[200]), DType::F32, 200.0),
        (one(256).u8(352, &[200]), DType::F32, -56.0),
        (one(512).i16(352, &[-2]), DType::F32, 65534.0),
        (one(8).i32(352, &[-16_777_217]), DType::F64, -16_777_217.0),
        (one(768).i32(352, &[-2]), DType::F64, 4_294_967_294.0),
        (one(1024).i64(352, &[-2]), DType::F64, -2.0),
        (one(1280).i64(352, &[i64::MIN]), DType::F64, 2f64.powi(63)),
        (one(16).f32(352, &[0.75]), DType::F32, 0.75),
        (one(64).f64(352, &[0.1]), DType::F64, 0.1),
    ] {
        let data = image.read()?.data;
        assert_eq!((data.dtype(), values(&data)), (dtype, vec![value]));
    }
    assert!(values(&one(16).f32(352, &[f32::NAN]).read()?.data)[0].is_nan());
    let folder = Folder::new();
    let label = nifti::read_as(folder.save("a.nii", &one(1024).i64(352, &[i64::MAX - 1]).bytes), DType::I64)?;
    assert_eq!(label.data.to_vec::<i64>()?, [i64::MAX - 1]);
    let past = nifti::read_as(folder.save("a.nii", &one(64).f64(352, &[2f64.powi(63)]).bytes), DType::I64);
    assert_eq!(past.unwrap_err().kind(), ErrorKind::DType);
    Ok(())
}

#[test]
fn labels_that_were_spread_over_a_type_are_whole_again() -> Result<()> {
    let (folder, spread) = (Folder::new(), Image::nifti1(false).f32(112, &[4.0 / 255.0, 0.0]));
    let read = |stored| nifti::read_as(folder.save("a.nii", &spread.clone().i16(352, stored).bytes), DType::U8);
    assert_eq!(read(&[0, 64, 128, 191, 255, 127])?.data.to_vec::<u8>()?, [0, 3, 1, 4, 2, 2]);
    assert_eq!(read(&[0, 65, 0, 0, 0, 0]).unwrap_err().kind(), ErrorKind::DType);
    Ok(())
}

#[test]
fn the_intent_is_written_again() -> Result<()> {
    let one = Image::nifti1(true).i16(68, &[1007]).f32(56, &[1.0, 2.0, 3.0]).u8(328, b"warp");
    let two = Image::nifti2(false).i32(504, &[1007]).f64(80, &[1.0, 2.0, 3.0]).u8(508, b"warp");
    let expected = nifti::Intent { code: 1007, parameters: [1.0, 2.0, 3.0], name: *b"warp\0\0\0\0\0\0\0\0\0\0\0\0" };
    let folder = Folder::new();
    let path = folder.save("a.nii", &one.bytes);
    for (image, version) in [(one, Version::Nifti2), (two, Version::Nifti1)] {
        nifti::write_as(&path, &image.read()?, version)?;
        assert_eq!(nifti::read(&path)?.intent, expected);
    }
    Ok(())
}

#[test]
fn scaling_applies_unless_the_slope_is_zero_or_not_finite() -> Result<()> {
    for slope in [0.0, f32::NAN, f32::INFINITY] {
        assert_sample(&Image::nifti1(false).f32(112, &[slope, 5.0]).read()?);
    }
    let (folder, expected) = (Folder::new(), ROW_MAJOR.map(|value| 0.5 * value + 1e8));
    for image in [Image::nifti1(true).f32(112, &[0.5, 1e8]), Image::nifti2(false).f64(176, &[0.5, 1e8])] {
        let path = folder.save("a.nii", &image.bytes);
        assert_eq!(values(&nifti::read_as(&path, DType::F32)?.data), [1e8; 6]);
        assert!(
            nifti::read_as(&path, DType::I64).unwrap_err().to_string().contains("cannot hold the voxel 100000000.5")
        );
        // Writing must not leave the scaling to be applied again.
        nifti::write(&path, &image.read()?)?;
        assert_eq!(nifti::read(&path)?.data.to_vec::<f64>()?, expected);
    }
    Ok(())
}

#[test]
fn the_sform_comes_before_the_qform_and_that_before_the_spacing() -> Result<()> {
    // A third of a turn about the diagonal takes x to y, y to z and z to x.
    let (rigid, sheared) =
        ([0.5, 0.5, 0.5, 7.0, 8.0, 9.0], [[-2.0, 0.5, 0.0, 1.0], [0.0, 0.0, -4.0, 2.0], [0.0, 3.0, 0.0, 3.0]]);
    let narrow: Vec<_> = rigid.iter().chain(sheared.as_flattened()).map(|&value| value as f32).collect();
    let first = Image::nifti1(false).f32(76, &[-1.0]).f32(256, &narrow);
    let second = Image::nifti2(true).f64(104, &[-1.0]).f64(352, &rigid).f64(400, sheared.as_flattened());
    for (codes, affine, orientation) in [
        ([1, 4], sheared, Some("LSP")),
        ([1, 0], [[0.0, 0.0, -4.0, 7.0], [2.0, 0.0, 0.0, 8.0], [0.0, 3.0, 0.0, 9.0]], Some("ASL")),
        ([0, 0], [[2.0, 0.0, 0.0, 0.0], [0.0, 3.0, 0.0, 0.0], [0.0, 0.0, 4.0, 0.0]], None),
    ] {
        for image in [first.clone().i16(252, &codes), second.clone().i32(344, &codes.map(i32::from))] {
            let (volume, folder) = (image.read()?, Folder::new());
            assert_close(volume.geometry.affine(), affine);
            assert_eq!(volume.geometry.orientation().as_deref(), orientation);
            for version in [Version::Nifti1, Version::Nifti2] {
                nifti::write_as(folder.path("a.nii"), &volume, version)?;
                assert_eq!(nifti::read(folder.path("a.nii"))?.geometry, volume.geometry);
            }
        }
    }
    Ok(())
}

#[test]
fn a_half_turn_survives_the_rounding_of_its_quaternion() -> Result<()> {
    let image = Image::nifti1(false).i16(252, &[1]).f32(256, &[0.5f32.sqrt(), 0.5f32.sqrt(), 0.0]);
    assert_close(image.read()?.geometry.affine(), [[0.0, 3.0, 0.0, 0.0], [2.0, 0.0, 0.0, 0.0], [0.0, 0.0, -4.0, 0.0]]);
    Ok(())
}

#[test]
fn every_dtype_and_container_comes_back() -> Result<()> {
    let mut geometry = Geometry::from_affine([[0.0, -3.0, 0.0, 1.0], [2.0, 0.0, 0.0, 2.0], [0.0, 0.0, 4.0, 3.0]]);
    (geometry.spacing[3], geometry.units, geometry.time_offset) = (2.5, 10, 0.25);
    for (dtype, name) in DTYPES.into_iter().zip(["a.nii", "a.nii.gz", "a.hdr", "a.img.gz", "A.HDR.GZ", "A.NII"]) {
        let (folder, data) = (Folder::new(), strided(dtype)?.unsqueeze(-1)?);
        nifti::write(folder.path(name), &Volume::new(data.clone(), geometry.clone()))?;
        assert_eq!(fs::read(folder.path(name))?[0] == 0x1f, name.to_lowercase().ends_with("gz"));
        let found = nifti::read_as(folder.path(name), dtype)?;
        assert_same(&found.data, &data);
        assert_eq!(found.geometry, geometry);
    }
    Ok(())
}

#[test]
fn only_a_long_axis_gets_the_second_version() -> Result<()> {
    let folder = Folder::new();
    let volume = |shape: &[usize]| Volume::new(Tensor::ones(shape, DType::U8).unwrap(), Geometry::default());
    for (length, header) in [(32_767, 352), (32_768, 544)] {
        nifti::write(folder.path("a.nii"), &volume(&[length]))?;
        assert_eq!(fs::read(folder.path("a.nii"))?.len(), header + length);
    }
    let kind = |name, shape| nifti::write_as(folder.path(name), &volume(shape), Version::Nifti1).unwrap_err().kind();
    assert_eq!(kind("a.nii", &[32_768]), ErrorKind::Limit);
    assert_eq!([kind("a.nii", &[]), kind("a.nii", &[2, 0]), kind("a.nii", &[1; 8])], [ErrorKind::Shape; 3]);
    assert_eq!(kind("a.png", &[2]), ErrorKind::Argument);
    Ok(())
}

#[test]
fn a_transform_that_readers_would_ignore_is_not_written() -> Result<()> {
    let mut volume = Image::nifti1(false).i16(252, &[1, 1]).read()?;
    volume.geometry.qform.as_mut().unwrap().space = 0;
    assert!(nifti::write(Folder::new().path("a.nii"), &volume).unwrap_err().to_string().contains("positive, got 0"));
    Ok(())
}

#[test]
fn unsupported_and_false_headers_are_refused() {
    let valid = || Image::nifti1(false);
    for (image, cause) in [
        (valid().i32(0, &[349]), "348 or 540"),
        (valid().u8(344, &[0; 4]), "byte 344: the magic string"),
        (valid().i16(40, &[8]), "byte 40: a volume has 1 to 7 axes, got 8"),
        (valid().i16(44, &[-2]), "axis 1 has -2"),
        (valid().i16(40, &[7; 1]).i16(42, &[i16::MAX; 7]), "too large"),
        (Image::nifti2(false).i64(24, &[i64::MAX, i64::MAX]), "too large"),
        (valid().i16(70, &[1536]), "byte 70: voxels must be integers or floats of 8 to 64 bits, but these are 128-bit"),
        (valid().i16(42, &[-1, 1, 1]), "axis 0 has 0"),
        (valid().f32(108, &[f32::NAN]), "byte 108"),
        (valid().f32(108, &[1e30]), "byte 108: the header claims 1.0000000150474662e30 bytes before the voxels"),
        (valid().f32(108, &[1e9]), "header claims 1000000012 bytes"),
        (valid().i16(42, &[1000, 1000, 1000]), "header claims 2000000352 bytes"),
        (valid().u8(2 << 20, &[0]), "bytes follow the data"),
    ] {
        assert_refused("a.nii", &image.bytes, nifti::read, cause);
        assert_refused("a.nii.gz", &gzip(&image.bytes), nifti::read, cause);
    }
    let huge = gzip(&valid().i16(42, &[i16::MAX, i16::MAX, 100]).bytes);
    assert_refused("a.nii.gz", &huge, nifti::read, "past the limit of 68719476736");
}

#[test]
fn a_gzip_file_that_could_hold_its_claim_is_counted_before_allocating() {
    let noise: Vec<_> = (0..5000i32).map(|index| index.wrapping_mul(index).wrapping_mul(1_664_525)).collect();
    let mut bytes = gzip(&Image::nifti1(false).i16(42, &[100, 100, 200]).i32(352, &noise).bytes);
    assert_refused("a.nii.gz", &bytes, nifti::read, "byte 20352: the file ends here, but its header claims 4000352");
    bytes.splice(bytes.len() - 4.., 4_000_352u32.to_le_bytes());
    assert_refused("a.nii.gz", &bytes, nifti::read, "checksum");
}

#[test]
fn damage_gives_an_error_or_a_small_result() {
    assert_survives_damage("a.nii", &Image::nifti1(true).bytes, nifti::read);
    assert_survives_damage("a.nii", &Image::nifti2(false).bytes, nifti::read);
    assert_survives_damage("a.nii.gz", &gzip(&Image::nifti1(false).bytes), nifti::read);
}

#[test]
fn colours_and_complex_parts_are_a_last_axis() -> Result<()> {
    let image = |datatype| Image::nifti1(true).i16(40, &[2, 2, 1]).i16(70, &[datatype]).f32(112, &[2.0, 0.0]);
    let colours = image(128).u8(352, &[1, 2, 3, 4, 5, 6]).read()?;
    assert_eq!(
        (&colours.data.shape()[..], values(&colours.data)),
        (&[2, 1, 3][..], vec![1.0, 2.0, 3.0, 4.0, 5.0, 6.0])
    );
    assert_eq!(values(&image(32).f32(352, &[1.0, -2.0, 3.0, 4.0]).read()?.data), [2.0, -4.0, 6.0, 8.0]);

    // Written again, the colours of an image must not become planes.
    let folder = Folder::new();
    nifti::write(folder.path("a.nii"), &colours)?;
    assert_eq!(nifti::read(folder.path("a.nii"))?.data.shape(), [2, 1, 1, 3]);
    Ok(())
}

#[test]
fn freesurfers_long_axis_is_read() -> Result<()> {
    let long = Image::nifti1(false).i16(42, &[-1, 1, 1]).i32(144, &[40_000]).i16(352, &[7; 40_000]);
    let folded = Image::nifti1(false).i16(42, &[27307, 1, 6]).i16(352, &[7; 163_842]);
    assert_eq!([long.read()?.data.shape(), folded.read()?.data.shape()], [[40_000, 1, 1], [163_842, 1, 1]]);
    Ok(())
}
