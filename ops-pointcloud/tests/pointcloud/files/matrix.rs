use std::fs;

use ops_pointcloud::files::ReadOptions;
use tensor_core::files::npy;
use tensor_core::{DType, Result, Tensor};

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
    Ok(())
}

#[test]
fn a_bin_file_has_four_columns_unless_the_caller_says_otherwise() -> Result<()> {
    let bytes = |rows: &[f32], count| {
        rows.iter().flat_map(|value| value.to_le_bytes()).collect::<Vec<_>>().repeat(count)
    };
    let (kitti, nuscenes) = (bytes(&[1.5, 2.0, 3.0, 0.25], 5), bytes(&[1.5, 2.0, 3.0, 90.0, 31.0], 4));
    assert_eq!(rows::<f64>(&read("a.bin", &kitti)?.points), [[1.5, 2.0, 3.0]; 5]);
    assert_refused("a.bin", &kitti[1..], "byte 79: the file ends within a row");
    assert_refused("a.bin", [], "empty");
    assert_refused("a.bin", &nuscenes, "`bin_columns` must say");
    let five = ReadOptions::default().bin_columns(5);
    assert_eq!(rows::<f64>(&read_with("a.bin", &nuscenes, &five)?.points), [[1.5, 2.0, 3.0]; 4]);
    Ok(())
}
