//! The check that all point-cloud formats share.

use ops_pointcloud::files::{self, Cloud, ReadOptions};

use crate::{assert_same, path};

/// Reads a cloud. If that works, the cloud must come back the same from PLY, and its finite points from XYZ.
pub fn check(name: &str, bytes: &[u8], ratio: usize, options: &ReadOptions) {
    let Some(mut cloud) = crate::read(name, bytes, ratio, |path| files::read_with(path, options)) else { return };
    let again = round_trip("again.ply", &cloud);
    assert_same(&cloud.points, &again.points);
    for parts in [(&cloud.faces, &again.faces), (&cloud.normals, &again.normals), (&cloud.colours, &again.colours)] {
        match parts {
            (Some(a), Some(b)) => assert_same(a, b),
            (a, b) => assert_eq!(a.is_some(), b.is_some()),
        }
    }
    cloud.drop_non_finite().unwrap();
    assert!(cloud.centre().unwrap().iter().all(|coordinate| coordinate.is_finite()));
    if (1..100).contains(&cloud.points.shape()[0]) {
        assert_same(&cloud.points, &round_trip("again.xyz", &cloud).points);
    }
}

fn round_trip(name: &str, cloud: &Cloud) -> Cloud {
    files::write(path(name), cloud).unwrap();
    files::read(path(name)).unwrap()
}
