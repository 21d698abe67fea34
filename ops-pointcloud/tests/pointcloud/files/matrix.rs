use std::fs;

use ops_pointcloud::files::ReadOptions;
use tensor_core::files::npy;
use tensor_core::{DType, RandomStream, Result, Tensor};

use super::{assert_refused, read, read_with, rows};

#[test]
fn an_npy_cloud_is_its_first_three_columns() -> Result<()> {
    let file = tempfile::NamedTempFile::new()?.into_temp_path();
    let saved = |tensor: Tensor| npy::write(&file, &tensor).and_then(|()| Ok(fs::read(&file)?));
    let cloud = read("a.npy", saved(Tensor::from_fn([2, 4], |index| index as f32)?)?)?;
    assert_eq!(rows::<f64>(&cloud.points), [[0.0, 1.0, 2.0], [4.0, 5.0, 6.0]]);
    for shape in [&[6][..], &[3, 2], &[2, 3, 3]] {
        assert_refused("a.npy", saved(Tensor::zeros(shape, DType::F32)?)?, "[N, 3] or wider");
    }
    for shape in [[3, 64], [6, 1000], [3, 5]] {
        assert_refused("a.npy", saved(Tensor::zeros(shape, DType::F32)?)?, "channels first");
    }
    Ok(())
}

#[test]
fn a_bin_file_has_four_columns_unless_the_caller_says_otherwise() -> Result<()> {
    let bytes =
        |rows: &[f32], count| rows.iter().flat_map(|value| value.to_le_bytes()).collect::<Vec<_>>().repeat(count);
    let (kitti, nuscenes) = (bytes(&[1.5, 2.0, 3.0, 0.25], 5), bytes(&[1.5, 2.0, 3.0, 90.0, 31.0], 4));
    assert_eq!(rows::<f64>(&read("a.bin", &kitti)?.points), [[1.5, 2.0, 3.0]; 5]);
    assert_refused("a.bin", &kitti[1..], "byte 79: the file ends within a row");
    assert_refused("a.bin", [], "empty");
    assert_refused("a.bin", &nuscenes, "`bin_columns` must say");
    let five = ReadOptions::default().bin_columns(5);
    assert_eq!(rows::<f64>(&read_with("a.bin", &nuscenes, &five)?.points), [[1.5, 2.0, 3.0]; 4]);
    Ok(())
}

#[test]
fn a_bin_file_of_three_columns_or_of_f64_is_not_scrambled() -> Result<()> {
    let singles = |values: &[f32]| Vec::from_iter(values.iter().flat_map(|value| value.to_le_bytes()));
    let normal = RandomStream::new(0).normal([48, 4], DType::F64)?;
    for numbers in [normal.clone(), normal.clone().sigmoid()?, (normal.clone().abs()? * 100.0)?.floor()?] {
        let narrow = numbers.to_dtype(DType::F32)?;
        assert_refused("a.bin", singles(&narrow.to_vec()?), "`bin_columns` must say");
        assert_eq!(
            read_with("a.bin", singles(&narrow.to_vec()?), &ReadOptions::new().bin_columns(3))?.points.shape(),
            [64, 3]
        );
        for wide in [numbers, narrow.to_dtype(DType::F64)?] {
            assert_refused("a.bin", Vec::from_iter(wide.to_vec()?.into_iter().flat_map(f64::to_le_bytes)), "f64");
        }
    }
    let kitti = Tensor::cat(&[normal.narrow(1, ..3)?, normal.narrow(1, 3..)?.sigmoid()?], 1)?.to_dtype(DType::F32)?;
    assert_eq!(read("a.bin", singles(&kitti.to_vec()?))?.points.shape(), [48, 3]);
    Ok(())
}

#[test]
fn records_and_archives_are_read_by_their_names() -> Result<()> {
    let header = "{'descr': [('Z', '|i1'), ('id', '|S1'), ('x', '>u2'), ('y', '|u1'), ('r', '|u1'), ('g', '|u1'), ('b', '|u1')], 'fortran_order': False, 'shape': (1,)}";
    let records = read(
        "a.npy",
        [b"\x93NUMPY\x01\0", &[header.len() as u8, 0][..], header.as_bytes(), b"\xffa\x01\0\x02\0\x01\0"].concat(),
    )?;
    assert_eq!((rows(&records.points), rows(&records.colours)), (vec![[256.0, 2.0, -1.0]], vec![[0u8, 1, 0]]));

    let (file, matrix) = (tempfile::NamedTempFile::new()?.into_temp_path(), Tensor::eye(3, DType::F32)?);
    let saved = |names: &[&str]| {
        let array = |name: &str| match name {
            "faces" => Tensor::from_slice(&[2i64, 0, 1], [1, 3]),
            "labels" => Tensor::zeros([3], DType::I64),
            _ => &matrix * name.len() as f64,
        };
        let arrays = names.iter().map(|&name| Ok((name.to_owned(), array(name)?))).collect::<Result<_>>()?;
        tensor_core::files::npz::write_compressed(&file, &arrays).and_then(|()| Ok(fs::read(&file)?))
    };
    let mesh = read("a.npz", saved(&["Vertices", "normals", "faces", "other"])?)?;
    assert_eq!(
        (rows::<f64>(&mesh.points)[0][0], rows::<f64>(&mesh.normals)[0][0], rows(&mesh.faces)),
        (8.0, 7.0, vec![[2i64, 0, 1]])
    );
    assert_eq!(rows::<f64>(&read("a.npz", saved(&["arr_0", "labels"])?)?.points)[0], [5.0, 0.0, 0.0]);
    assert_refused("a.npz", saved(&["source", "target"])?, "not clear which array holds the points");
    assert_refused("a.glb", "glTF", "trimesh");
    Ok(())
}
