use std::io::Write;

use tensor_core::files::volume::{self, Volume};
use tensor_core::files::{nifti, npy, safetensors};
use tensor_core::{DType, Result};

use super::{Folder, assert_refused, assert_same, assert_survives_damage, gzip, values};

/// The big-endian voxels of a 3 × 2 × 1 volume, and their row-major values.
const STORED: [u8; 12] = [0, 1, 0, 2, 0, 3, 0, 4, 0, 5, 255, 250];
const ROW_MAJOR: [f64; 6] = [1.0, 4.0, 2.0, 5.0, 3.0, -6.0];
/// The first axis runs backwards, the second to the right and the third down.
const AFFINE: [[f64; 4]; 3] = [[0.0, 3.0, 0.0, -10.0], [-2.0, 0.0, 0.0, -20.0], [0.0, 0.0, -4.0, 30.0]];

const NRRD: &str = "NRRD0004\n# A remark: with a colon\ntype: signed short\ndimension: 3\nspace: left-posterior-superior\nsizes: 3 2 1\n\
    space directions: (0,2,0) (-3, 0, 0) (0,0,-4)\nendian: big\nspace origin: (10,20,30)\nsizes:=a note\nencoding: raw\n\n";
const MHA: &str = "ObjectType = Image\nNDims = 3\nBinaryDataByteOrderMSB = True\nTransformMatrix = 0 1 0 -1 0 0 0 0 -1\n\
    Offset = 10 20 30\nElementSpacing = 2 3 4\nDimSize = 3 2 1\nElementType = MET_SHORT\nElementDataFile = LOCAL\n";

fn file(header: &str, edits: &[(&str, &str)], data: &[u8]) -> Vec<u8> {
    let edit = |text: String, &(old, new): &(&str, &str)| {
        assert!(text.contains(old), "{old}");
        text.replace(old, new)
    };
    [edits.iter().fold(header.to_owned(), edit).as_bytes(), data].concat()
}

fn zlib(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::default());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn mgh() -> Vec<u8> {
    let mut bytes = [1i32, 3, 2, 1, 1, 4, 0].map(i32::to_be_bytes).concat();
    let place = [2.0f32, 3.0, 4.0, 0.0, -1.0, 0.0, 1.0, 0.0, 0.0, 0.0, 0.0, -1.0, -7.0, -23.0, 28.0];
    bytes.extend([&[0, 1][..], &place.map(f32::to_be_bytes).concat(), &[0; 194], &STORED].concat());
    bytes
}

fn read(bytes: &[u8]) -> Result<Volume> {
    volume::read(Folder::new().save("scan", bytes))
}

#[test]
fn every_format_and_storage_gives_one_volume() -> Result<()> {
    let (folder, text) = (Folder::new(), b"1 2 3\n4 5 -6\n");
    folder.save("a b.raw", &[b"line\nxy", &STORED[..]].concat());
    folder.save("a.gz", &gzip(&[b"xy", &STORED[..]].concat()));
    let in_ras = [("left-posterior-superior", "RAS"), ("(0,2,0) (-3,", "(0,-2,0) (3,"), ("(10,20,", "(-10,-20,")];
    let in_cm = [
        ("(0,2,0) (-3, 0, 0) (0,0,-4)", "(0,.2,0) (-.3,0,0) (0,0,-.4)"),
        ("(10,20,30)", "(1,2,3)\nspace units: \"cm\" \"cm\" \"cm\""),
    ];
    for bytes in [
        file(NRRD, &[], &STORED),
        file(NRRD, &in_ras, &STORED),
        file(NRRD, &in_cm, &STORED),
        file(NRRD, &[("\n", "\r\n"), ("raw", "GZIP")], &gzip(&STORED)),
        file(NRRD, &[("raw", "ascii"), ("endian: big\n", "")], text),
        file(NRRD, &[("raw\n\n", "raw\ndata file: a b.raw\nline skip: 1\nbyte skip: 2")], &[]),
        file(NRRD, &[("raw\n", "raw\ndatafile: ./a b.raw\nbyteskip: -1\n")], &[]),
        file(NRRD, &[("raw\n", "gz\ndata file: a.gz\nbyte skip: 2\n")], &[]),
        file(MHA, &[], &STORED),
        file(MHA, &[("\n", "\r\n"), ("Offset", "CompressedData = True\nPosition")], &zlib(&STORED)),
        file(MHA, &[("Offset", "BinaryData = False\nOrigin")], text),
        file(MHA, &[("LOCAL", "a b.raw"), ("Offset", "HeaderSize = 7\nOffset")], &[]),
        file(MHA, &[("LOCAL", "a b.raw"), ("Offset", "HeaderSize = -1\nOffset")], &[]),
        mgh(),
        gzip(&[mgh(), vec![9; 100]].concat()),
    ] {
        let path = folder.save("scan", &bytes);
        let found = volume::read(&path)?;
        assert_eq!(
            (&found.data.shape()[..], found.data.dtype(), values(&found.data)),
            (&[3, 2, 1][..], DType::F32, ROW_MAJOR.to_vec())
        );
        assert_eq!(found.geometry.affine(), AFFINE, "{}", bytes.escape_ascii());
        assert!(volume::read_as(&path, DType::U8).unwrap_err().to_string().contains("cannot hold the voxel -6"));
        assert!(nifti::read(&path).unwrap_err().to_string().contains("which `files::volume::read` reads"));

        nifti::write(folder.path("a.nii"), &found)?;
        let again = volume::read(folder.path("a.nii"))?;
        assert_same(&again.data, &found.data);
        assert_eq!(again.geometry, found.geometry);
    }
    Ok(())
}

#[test]
fn components_come_after_space() -> Result<()> {
    let vectors = [("dimension: 3", "dimension: 4"), ("3 2 1", "3 2 1 1"), ("directions:", "directions: none")];
    let channels = [("3 2 1", "2 1 1\nElementNumberOfChannels = 3")];
    for bytes in [file(NRRD, &vectors, &STORED), file(MHA, &channels, &STORED)] {
        let found = read(&bytes)?;
        assert_eq!((&found.data.shape()[..], found.geometry.affine()), (&[2, 1, 1, 3][..], AFFINE));
        assert_eq!(values(&found.data), [1.0, 2.0, 3.0, 4.0, 5.0, -6.0]);
    }
    let header = "NRRD0001\ntype: uchar\ndimension: 3\nsizes: 3 2 2\nkinds: RGB-color domain domain\nspacings: nan 2 5\nencoding: raw\n\n";
    let image = read(&file(header, &[], &STORED))?;
    assert_eq!(
        [image.data.shape(), image.data_with_space_first()?.shape()].map(|shape| shape.to_vec()),
        [vec![2, 2, 3], vec![2, 2, 1, 3]]
    );
    assert_eq!(image.geometry.voxel_sizes(), [2.0, 5.0, 1.0]);
    Ok(())
}

#[test]
fn false_and_damaged_volumes_are_refused() {
    for (header, edit, cause) in [
        (NRRD, ("3 2 1", "3 2 100000000"), "the file ends here"),
        (NRRD, ("3 2 1", "3 1 1"), "bytes follow the data"),
        (NRRD, ("3 2 1", "3 2"), "sizes must be 3 lengths, got \"3 2\""),
        (NRRD, ("3 2 1", "3 0 1"), "at least one voxel"),
        (NRRD, ("raw", "bzip2"), "unu save"),
        (NRRD, ("raw", "ascii"), "claims 6 values"),
        (NRRD, ("endian: big\n", ""), "without the field endian"),
        (NRRD, (" (0,0,-4)", ""), "space directions must be 3 vectors"),
        (NRRD, ("raw\n", "raw\ndata file: slice%03d.raw 1 9 1\n"), "a series of slices"),
        (MHA, ("3 2 1", "4000000000 4000000000 4000000000"), "too large"),
        (MHA, ("Image", "Mesh"), "ObjectType must be Image"),
        (MHA, ("MET_SHORT", "MET_STRING"), "an integer or a float"),
        (MHA, ("2 3 4", "2 3"), "ElementSpacing must be 3 numbers"),
    ] {
        assert_refused("a", &file(header, &[edit], &STORED), volume::read, cause);
    }
    assert_survives_damage("a.nrrd", &file(NRRD, &[], &STORED), volume::read);
    assert_survives_damage("a.nrrd", &file(NRRD, &[("raw", "gzip")], &gzip(&STORED)), volume::read);
    assert_survives_damage("a.mgh", &mgh(), volume::read);
    assert_survives_damage("a.mgz", &gzip(&mgh()), volume::read);
    let (folder, packed) = (Folder::new(), file(MHA, &[("Offset", "CompressedData = True\nOffset")], &zlib(&STORED)));
    assert!((0..packed.len()).all(|length| volume::read(folder.save("a.mha", &packed[..length])).is_err()));
}

#[test]
fn what_is_not_read_is_named_with_a_way_to_convert_it() {
    for (name, bytes, advice) in [
        ("IM0001", [&[0; 128][..], b"DICM"].concat(), "dcm2niix"),
        ("a.DCM", vec![8, 0], "DICOM"),
        ("a.mnc", b"\x89HDF\r\n\x1a\n".to_vec(), "h5py"),
        ("a.glb", b"glTF\x02".to_vec(), "trimesh"),
        ("a.bin", b"PK\x03\x04....model/data.pkl".to_vec(), "torch.load"),
        ("a.pth", b"\x80\x02}".to_vec(), "torch.load"),
        ("a.nii.gz", b"version https://git-lfs".to_vec(), "git lfs pull"),
    ] {
        assert_refused(name, &bytes, volume::read, advice);
        assert_refused(name, &bytes, npy::read, advice);
        assert_refused(name, &bytes, safetensors::read, advice);
    }
    assert!(volume::read(Folder::new().path("")).unwrap_err().to_string().contains("DICOM"));
}
