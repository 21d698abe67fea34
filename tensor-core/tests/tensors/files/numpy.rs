use std::collections::BTreeMap;
use std::fs;
use std::io::{Cursor, Write};

use tensor_core::files::{npy, npz};
use tensor_core::{DType, Result, Tensor};
use zip::CompressionMethod::{self, Deflated, Stored};
use zip::write::SimpleFileOptions;

use super::{DTYPES, Folder, assert_refused, assert_same, assert_survives_damage, strided, values};

fn with_header(version: u8, header: &str, data: &[u8]) -> Vec<u8> {
    let length = (header.len() as u32).to_le_bytes();
    [b"\x93NUMPY", &[version, 0][..], &length[..if version == 1 { 2 } else { 4 }], header.as_bytes(), data].concat()
}

fn array(descr: &str, shape: &str, data: &[u8]) -> Vec<u8> {
    with_header(1, &format!("{{'descr': {descr}, 'fortran_order': False, 'shape': {shape}, }}  \n"), data)
}

fn archive(method: CompressionMethod, members: &[(&str, &[u8])]) -> Vec<u8> {
    let mut writer = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, bytes) in members {
        writer.start_file(name, SimpleFileOptions::default().compression_method(method)).unwrap();
        writer.write_all(bytes).unwrap();
    }
    writer.finish().unwrap().into_inner()
}

/// Sets the expanded size of an archive's only member, in its own header and in the directory.
fn claim_size(mut archive: Vec<u8>, size: u32) -> Vec<u8> {
    let directory = archive.windows(4).rposition(|bytes| bytes == b"PK\x01\x02").unwrap();
    for start in [22, directory + 24] {
        archive[start..][..4].copy_from_slice(&size.to_le_bytes());
    }
    archive
}

#[test]
fn every_type_is_read_in_both_byte_orders() -> Result<()> {
    let cases: [(&str, &[u8], DType, f64); 12] = [
        ("b1", &[2], DType::Bool, 1.0),
        ("u1", &[200], DType::U8, 200.0),
        ("i1", &[200], DType::I64, -56.0),
        ("u2", &[0xff, 0], DType::I64, 65280.0),
        ("i2", &[0xff, 0], DType::I64, -256.0),
        ("u4", &[0x80, 0, 0, 1], DType::U32, 2147483649.0),
        ("i4", &[0x80, 0, 0, 1], DType::I64, -2147483647.0),
        ("u8", &258u64.to_be_bytes(), DType::I64, 258.0),
        ("i8", &(-258i64).to_be_bytes(), DType::I64, -258.0),
        ("f2", &[0xc1, 0], DType::F32, -2.5),
        ("f4", &0.75f32.to_be_bytes(), DType::F32, 0.75),
        ("f8", &0.1f64.to_be_bytes(), DType::F64, 0.1),
    ];
    for (code, big, dtype, value) in cases {
        for (order, data) in [('>', big.to_vec()), ('<', big.iter().rev().copied().collect())] {
            let tensor = npy::read(Folder::new().save("a", &array(&format!("'{order}{code}'"), "()", &data)))?;
            assert_eq!((tensor.dtype(), tensor.rank(), values(&tensor)), (dtype, 0, vec![value]), "{order}{code}");
        }
    }
    Ok(())
}

#[test]
fn every_version_and_spelling_of_a_fortran_header_is_read() -> Result<()> {
    for (version, header) in [
        (1, "{'descr': '|u1', 'fortran_order': True, 'shape': (2L, 3L), }\n"),
        (2, "{'shape':(2,3,),'fortran_order':True,'descr':'u1'}"),
        (3, "{\"fortran_order\": True, \"descr\": \"<u1\", \"shape\": (2, 3)}    \n"),
    ] {
        let tensor = npy::read(Folder::new().save("a", &with_header(version, header, &[1, 2, 3, 4, 5, 6])))?;
        assert_eq!(tensor.shape(), [2, 3]);
        assert_eq!(tensor.as_slice::<u8>()?, [1, 3, 5, 2, 4, 6]);
    }
    Ok(())
}

#[test]
fn the_header_is_written_as_numpy_writes_it() -> Result<()> {
    let folder = Folder::new();
    npy::write(folder.path("a"), &Tensor::from_vec(vec![1.5f32], [1])?)?;
    let header = format!("{:117}\n", "{'descr': '<f4', 'fortran_order': False, 'shape': (1,), }");
    assert_eq!(fs::read(folder.path("a"))?, with_header(1, &header, &1.5f32.to_le_bytes()));
    Ok(())
}

#[test]
fn every_dtype_and_shape_comes_back() -> Result<()> {
    let (folder, mut arrays) = (Folder::new(), BTreeMap::new());
    for dtype in DTYPES {
        arrays.insert(format!("é/{dtype}.npy"), strided(dtype)?);
    }
    arrays.insert("scalar".to_owned(), Tensor::scalar(3i64)?);
    arrays.insert("empty".to_owned(), Tensor::zeros([2, 0], DType::F64)?);
    arrays.insert("mostly nothing".to_owned(), Tensor::zeros([100_000], DType::F32)?);
    npz::write(folder.path("stored"), &arrays)?;
    npz::write_compressed(folder.path("deflated"), &arrays)?;
    assert!(fs::metadata(folder.path("deflated"))?.len() < 10_000);
    let archives = [npz::read(folder.path("stored"))?, npz::read(folder.path("deflated"))?];
    for (name, tensor) in &arrays {
        npy::write(folder.path("one"), tensor)?;
        assert_same(&npy::read(folder.path("one"))?, tensor);
        archives.iter().for_each(|archive| assert_same(&archive[name], tensor));
    }
    Ok(())
}

#[test]
fn unsupported_and_false_arrays_are_refused() {
    let refused = |bytes: &[u8], cause| {
        assert_refused("a.npy", bytes, npy::read, cause);
        assert_refused("a.npz", &archive(Deflated, &[("x.npy", bytes)]), npz::read, cause);
    };
    refused(b"1,2,3\n4,5,6\n", "starts with");
    refused(&with_header(4, "", &[]), "version");
    refused(b"\x93NUMPY\x02\x00\xff\xff\xff\xff", "past the limit");
    refused(&array("'|O'", "(1,)", &[0; 8]), "Python objects");
    assert_refused("a.npy", &array("[('x', '<f4')]", "(1,)", &[0; 4]), npy::read, "`npy::read_fields`");
    refused(&array(&"[".repeat(60_000), "(1,)", &[]), "must give descr");
    refused(&array("'<c8'", "(1,)", &[0; 8]), "\"<c8\"");
    refused(&array("'<f4'", "(-1,)", &[0; 4]), "must give descr");
    refused(&array("'<f4'", "(1000000000,)", &[0; 4]), "needs 4000000000 bytes of data, but 4 follow");
    refused(&array("'<f4'", "(1,)", &[0; 8]), "needs 4 bytes of data, but 8 follow");
    refused(&array("'<f4'", "(4294967296, 4294967296)", &[]), "too large");
    refused(&array("'|u1'", &format!("({})", "1,".repeat(33)), &[0]), "at most 32 axes");
}

#[test]
fn an_archive_that_lies_about_a_size_is_refused_before_allocating() {
    let noise: Vec<_> =
        (0..20_000u32).map(|index| (index.wrapping_mul(index).wrapping_mul(2_654_435_761) >> 24) as u8).collect();
    for (claimed, cause) in [(5_000_000, "the file ends here"), (4_000_000_000, "compressed bytes can hold")] {
        let member = array("'|u1'", &format!("({claimed},)"), &noise);
        let size = claimed + (member.len() - noise.len()) as u32;
        assert_refused("a.npz", &claim_size(archive(Deflated, &[("x.npy", &member)]), size), npz::read, cause);
    }
}

#[test]
fn a_zip64_directory_is_read_unless_it_claims_too_many_arrays() -> Result<()> {
    let plain = archive(Stored, &[("x.npy", &array("'|u1'", "(1,)", &[7]))]);
    let (end, start) = (plain.len() - 22, plain.windows(4).rposition(|bytes| bytes == b"PK\x01\x02").unwrap());
    let with_record = |count: usize, place: usize| {
        let words = |numbers: &[usize]| numbers.iter().flat_map(|&number| (number as u64).to_le_bytes()).collect();
        let (size, counts, place): (Vec<_>, Vec<_>, Vec<_>) =
            (words(&[44]), words(&[0, count, count, end - start, start]), words(&[place]));
        let record = [b"PK\x06\x06", &size[..], &[45, 0, 45, 0], &counts].concat();
        let locator = [b"PK\x06\x07", &[0; 4][..], &place, &[1, 0, 0, 0]].concat();
        [&plain[..end], &record, &locator, b"PK\x05\x06", &[0; 4], &[0xff; 12], &[0; 2]].concat()
    };
    assert_eq!(values(&npz::read(Folder::new().save("a", &with_record(1, end)))?["x"]), [7.0]);
    assert_refused("a.npz", &with_record(npz::MAX_ARRAYS + 1, end), npz::read, "past the limit of 1048576");
    assert_refused("a.npz", &with_record(1, 0), npz::read, "not where it should be");
    Ok(())
}

#[test]
fn a_changed_value_fails_the_checksum() {
    let mut bytes = archive(Stored, &[("x.npy", &array("'|u1'", "(4,)", b"DATA"))]);
    let start = bytes.windows(4).position(|bytes| bytes == b"DATA").unwrap();
    bytes[start] ^= 1;
    assert_refused("a.npz", &bytes, npz::read, "checksum");
}

#[test]
fn text_is_left_out_and_one_array_is_read_from_beside_objects() -> Result<()> {
    let (folder, numbers) = (Folder::new(), array("'|u1'", "(1,)", &[7]));
    let beside = |other: Vec<u8>| folder.save("a", &archive(Stored, &[("id.npy", &other), ("x.npy", &numbers)]));
    assert_eq!(Vec::from_iter(npz::read(beside(array("'<U1'", "()", b"a\0\0\0")))?.into_keys()), ["x"]);
    let path = beside(array("'|O'", "()", b"ab"));
    assert!(npz::read(&path).unwrap_err().to_string().contains("`npz::read_one` would skip"));
    assert_eq!(values(&npz::read_one(&path, "x")?), [7.0]);
    assert!(npz::read_one(&path, "y").unwrap_err().to_string().contains("no array is named \"y\""));
    Ok(())
}

#[test]
fn damage_gives_an_error_or_a_small_result() {
    let valid = array("'<i2'", "(2, 3)", &[1; 12]);
    assert_survives_damage("a.npy", &valid, npy::read);
    for method in [Stored, Deflated] {
        assert_survives_damage("a.npz", &archive(method, &[("x.npy", &valid)]), npz::read);
    }
}

#[test]
fn each_field_of_records_is_a_tensor() -> Result<()> {
    let descr =
        "[('name', '|S2'), (('a title', 'x'), '>i2'), ('', '|V1'), ('pair', '|u1', (2,)), ('in', [('y', '|i1')])]";
    let valid = array(descr, "(2,)", b"ab\x01\x02?\x03\x04\xffcd\0\x05?\x06\x07\x08");
    let fields = npy::read_fields(Folder::new().save("a.npy", &valid))?;
    let found: Vec<_> = fields.iter().map(|(name, field)| (&**name, field.rank(), values(field))).collect();
    assert_eq!(
        found,
        [("in.y", 1, vec![-1.0, 8.0]), ("pair", 2, vec![3.0, 4.0, 6.0, 7.0]), ("x", 1, vec![258.0, 5.0])]
    );
    assert!(npz::read(Folder::new().save("a", &archive(Deflated, &[("r.npy", &valid)])))?.contains_key("r.pair"));
    assert_survives_damage("a.npy", &valid, npy::read_fields);
    Ok(())
}
