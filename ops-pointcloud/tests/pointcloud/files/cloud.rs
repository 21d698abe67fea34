use std::fs;

use autograd::check::sweep_allocations;
use ops_pointcloud::files::{self, Cloud, Format, ReadOptions};
use tensor_core::{DType, ErrorKind, RandomStream, Result, Tensor};

use super::{read, read_with, rows};

fn mesh(points: Tensor) -> Result<Cloud> {
    let mut cloud = Cloud::new(points);
    let shape = cloud.points.shape().clone();
    cloud.normals = Some(Tensor::from_fn(&shape, |index| index as f64 / 7.0)?);
    cloud.colours = Some(Tensor::from_fn(&shape, |index| index as u8)?);
    cloud.faces = Some(Tensor::from_vec(vec![0i64, 1, 2, 4, 2, 0], [2, 3])?);
    Ok(cloud)
}

#[test]
fn what_is_written_comes_back_exactly() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let points = (RandomStream::new(0).normal([3, 5000], DType::F64)? * 1e6)?.transpose(0, 1)?;
    for (name, dtype) in [("a.ply", DType::F64), ("a.PLY", DType::F32), ("a.xyz", DType::F64), ("a.xyz", DType::F32)] {
        let (path, cloud) = (folder.path().join(name), mesh(points.to_dtype(dtype)?)?);
        files::write(&path, &cloud)?;
        let found = files::read(&path)?;
        assert_eq!(
            rows::<f64>(&found.points.to_dtype(dtype)?.to_dtype(DType::F64)?),
            rows::<f64>(&cloud.points.to_dtype(DType::F64)?.contiguous()?)
        );
        assert_eq!(rows::<f64>(&found.normals), rows::<f64>(&cloud.normals));
        assert_eq!(rows::<u8>(&found.colours), rows::<u8>(&cloud.colours));
        assert_eq!(rows::<i64>(&found.faces), rows::<i64>(cloud.faces.as_ref().filter(|_| name != "a.xyz")));
    }
    Ok(())
}

#[test]
fn plain_points_are_written_plainly() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let (xyz, ply) = (folder.path().join("a.xyz"), folder.path().join("a.ply"));
    files::write(&xyz, &Cloud::new(Tensor::from_vec(vec![0.1f32, -2.0, 1e30], [1, 3])?))?;
    assert_eq!(fs::read_to_string(xyz)?, "0.1 -2.0 1e30\n");
    files::write(&ply, &Cloud::new(Tensor::zeros([0, 3], DType::F32)?))?;
    assert_eq!(files::read(ply)?.points.shape(), [0, 3]);
    Ok(())
}

#[test]
fn a_cloud_whose_parts_do_not_fit_is_not_written() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let kind = |name: &str, cloud: &Cloud| files::write(folder.path().join(name), cloud).unwrap_err().kind();
    let mut cloud = mesh(Tensor::zeros([4, 3], DType::F32)?)?;
    assert_eq!([kind("a.ply", &cloud), kind("a.off", &cloud)], [ErrorKind::Index, ErrorKind::Argument]);
    (cloud.faces, cloud.colours) = (None, Some(cloud.points.clone()));
    assert_eq!(kind("a.ply", &cloud), ErrorKind::DType);
    cloud.points = Tensor::zeros([5, 3], DType::F32)?;
    assert_eq!([kind("a.xyz", &cloud), kind("a.ply", &Cloud::new(Tensor::scalar(1.0)?))], [ErrorKind::Shape; 2]);
    assert_eq!(fs::read_dir(&folder)?.count(), 0);
    Ok(())
}

#[test]
fn dropping_a_point_takes_its_attributes_and_faces_along() -> Result<()> {
    let mut cloud = mesh(read("a.xyz", "0 0 0\n1 nan 1\n2 2 2\n3 3 -inf\n4 4 8\n")?.points)?;
    assert_eq!(cloud.centre()?, [2.0, 2.0, 4.0]);
    assert_eq!((cloud.drop_non_finite()?, cloud.drop_non_finite()?), (2, 0));
    assert_eq!(rows::<f64>(&cloud.points), [[0.0; 3], [2.0; 3], [4.0, 4.0, 8.0]]);
    assert_eq!(rows::<u8>(&cloud.colours), [[0, 1, 2], [6, 7, 8], [12, 13, 14]]);
    assert_eq!((rows::<i64>(&cloud.faces), rows::<f64>(&cloud.normals)[2][2]), (vec![[2, 1, 0]], 2.0));

    let mut hole = read("a.xyz", "nan nan nan")?;
    assert_eq!((hole.drop_non_finite()?, hole.points.len(), hole.centre()?), (1, 0, [0.0; 3]));
    Ok(())
}

#[test]
fn survey_coordinates_keep_their_millimetres_in_f32() -> Result<()> {
    let cloud = read("a.xyz", "665187.001 5648349.002 241\n665187.003 5648349.006 241\n")?;
    let narrow = cloud.points_relative_to(cloud.centre()?, DType::F32)?;
    let expected = [-0.001, -0.002, 0.0, 0.001, 0.002, 0.0];
    assert!(narrow.to_vec::<f32>()?.iter().zip(expected).all(|(found, expected)| (found - expected).abs() < 1e-8));
    Ok(())
}

#[test]
fn the_format_comes_from_the_extension_or_the_caller() -> Result<()> {
    assert_eq!(Format::of("scans.v2/A.Pcd")?, Format::Pcd);
    assert!(files::read("a.dwg").unwrap_err().to_string().starts_with("a.dwg: the extension must be one of ply, pcd"));
    assert_eq!(files::read("absent.ply").unwrap_err().kind(), ErrorKind::Io);
    assert_eq!(read_with("a.ply", "v 1 2 3", &ReadOptions::default().format(Format::Obj))?.points.len(), 3);
    Ok(())
}

#[test]
fn a_refused_allocation_is_an_error_that_leaks_nothing() -> Result<()> {
    let folder = tempfile::tempdir()?;
    for path in ["a.ply", "a.xyz"].map(|name| folder.path().join(name)) {
        files::write(&path, &mesh(Tensor::from_fn([40, 3], |index| 1.0 / index as f64)?)?)?;
        let step = |_: &mut ()| {
            let mut cloud = files::read(&path)?;
            cloud.drop_non_finite().map(|_| vec![cloud.points])
        };
        assert!(sweep_allocations(|| Ok(()), step, |_| Ok(Vec::new()))? > 5);
    }
    Ok(())
}
