//! Meshes, and the geometry of clouds. The reference cases hold these to PyTorch3D's values.

use std::collections::BTreeMap;

use autograd::check::{GradientCheck, sweep_op_allocations};
use autograd::{Result, Tape, Tensor, Var};
use ops_pointcloud::{
    Alignment, Batch, Distance, Laplacian, Meshes, cdist, estimate_normals, ico_sphere, mesh_edge_loss,
    mesh_laplacian_smoothing, mesh_normal_consistency, surface_distance, voxel_downsample,
};
use tensor_core::memory::Account;
use tensor_core::{DType, Device, RandomStream, s};

use crate::clouds::{KINDS, assert_close, cloud, normal, rows};

type Loss = for<'t> fn(Var<'t>, &Meshes) -> Result<Var<'t>>;

/// The cotangent weights are constants to the gradient, so differences do not match those two methods.
pub(crate) const LOSSES: [Loss; 7] = [
    |vertices, meshes| mesh_edge_loss(vertices, meshes, 0.4),
    |vertices, meshes| mesh_normal_consistency(vertices, meshes),
    |vertices, meshes| meshes.face_normals(vertices),
    |vertices, meshes| meshes.vertex_normals(vertices),
    |vertices, meshes| mesh_laplacian_smoothing(vertices, meshes, Laplacian::Uniform),
    |vertices, meshes| mesh_laplacian_smoothing(vertices, meshes, Laplacian::Cotangent),
    |vertices, meshes| mesh_laplacian_smoothing(vertices, meshes, Laplacian::Curvature),
];

fn faces(corners: &[[i64; 3]]) -> Tensor {
    Tensor::from_slice(corners.as_flattened(), [corners.len(), 3]).unwrap()
}

/// A rough icosahedron, a mesh of nothing, and two faces.
pub(crate) fn meshes() -> Result<Meshes> {
    let ball = ico_sphere(0)?;
    let rough = (ball.vertices().to_dtype(DType::F64)? + normal([12, 3], 0) * 0.1)?;
    Meshes::new([
        (rough, ball.faces().clone()),
        (normal([0, 3], 0), faces(&[])),
        (normal([4, 3], 1), faces(&[[0, 1, 2], [2, 1, 3]])),
    ])
}

#[test]
fn gradients_match_differences_and_failed_allocations_are_errors() -> Result<()> {
    let meshes = meshes()?;
    for loss in &LOSSES[..5] {
        GradientCheck::new().order(2).run([meshes.vertices().clone()], |[vertices]| loss(vertices, &meshes))?;
    }
    for loss in LOSSES {
        sweep_op_allocations([meshes.vertices().clone()], |[vertices]| loss(vertices, &meshes))?;
    }
    let inputs = [normal([3, 9, 3], 2), meshes.vertices().clone()];
    GradientCheck::new().run(inputs.clone(), |[x, vertices]| {
        Ok(surface_distance(Batch::ragged(x, [9, 2, 5]), vertices, &meshes)?.distances)
    })?;
    sweep_op_allocations(inputs, |[x, vertices]| Ok(surface_distance(x, vertices, &meshes)?.distances))?;
    for distance in [Distance::Squared, Distance::Euclidean, Distance::Manhattan] {
        GradientCheck::new().run([normal([2, 5, 4], 0), normal([2, 3, 4], 1)], |[x, y]| cdist(x, y, distance))?;
    }
    Ok(())
}

#[test]
fn empty_collapsed_and_spoiled_meshes_give_zero_finite_and_nan() -> Result<()> {
    let (whole, empty) = (meshes()?, Meshes::new([(normal([0, 3], 0), faces(&[]))])?);
    let run = |loss: Loss, meshes: &Meshes, vertices: Tensor| {
        let tape = Tape::new();
        let vertices = tape.watch(vertices);
        let total = loss(vertices.clone(), meshes)?.sum()?;
        Result::<_>::Ok([total.item::<f64>()?, total.backward()?.of(&vertices)?.norm()?.item()?])
    };
    let to_surface: Loss = |vertices, meshes| {
        Ok(surface_distance(vertices.tape().input(normal([meshes.count(), 2, 3], 0)), vertices, meshes)?.distances)
    };
    let mut spoiled = whole.vertices().clone();
    spoiled.slice_assign(s![3, 1], f64::NAN)?;
    for loss in LOSSES.into_iter().chain([to_surface]) {
        assert_eq!(run(loss, &empty, empty.vertices().clone())?, [0.0; 2]);
        assert!(run(loss, &whole, whole.vertices().full_like(1.0)?)?.iter().all(|value| value.is_finite()));
        assert!(run(loss, &whole, spoiled.clone())?.iter().all(|value| value.is_nan()));
    }
    let tape = Tape::new();
    let x = tape.watch(normal([0, 3], 0));
    assert_eq!(
        cdist(tape.watch(normal([2, 3], 0)), x.clone(), Distance::Euclidean)?.sum()?.backward()?.of(&x)?.shape(),
        [0, 3]
    );
    Ok(())
}

#[test]
fn a_sphere_is_closed_and_faces_outwards() -> Result<()> {
    let (sphere, tape) = (ico_sphere(3)?, Tape::new());
    assert_eq!([sphere.vertices(), sphere.edges(), sphere.faces()].map(|part| part.shape()[0]), [642, 1920, 1280]);
    let vertices = tape.input(sphere.vertices().clone());
    assert!((sphere.vertex_normals(vertices.clone())? * &vertices)?.sum_over(1)?.min()?.item::<f64>()? > 0.999);
    assert!(sphere.sample(vertices, 50)?.points.norm_over(-1)?.min()?.item::<f64>()? > 0.99);
    Ok(())
}

#[test]
fn the_tree_finds_the_nearest_of_all_faces() -> Result<()> {
    let (random, tape) = (&mut RandomStream::new(0), Tape::inference());
    for kind in KINDS {
        let (vertices, corners) = (cloud(kind, [60, 3], random)?, random.integers([70, 3], 0..60)?);
        let points = tape.input((cloud(kind, [20, 3], random)? + random.normal([20, 3], DType::F64)? * 0.3)?);
        let to = |faces: Tensor| {
            surface_distance(points.clone(), tape.input(vertices.clone()), &Meshes::new([(vertices.clone(), faces)])?)
        };
        let each = (0..70)
            .map(|face| to(corners.narrow(0, face..face + 1)?)?.distances.detach())
            .collect::<Result<Vec<_>>>()?;
        let (each, found) = (Tensor::stack(&each, 1)?, to(corners.clone())?);
        let want = each.min_over(1)?.to_vec::<f64>()?;
        assert_close(found.distances.value(), &want);
        assert_close(&each.gather(1, &found.indices.unsqueeze(1)?)?, &want);
    }
    Ok(())
}

#[test]
fn the_distance_to_a_surface_takes_linear_memory() -> Result<()> {
    let (sphere, tape, account) = (ico_sphere(4)?, Tape::new(), Account::new(Device::CPU));
    let points = (tape.watch(normal([4000, 3], 0).to_dtype(DType::F32)?).normalize(1)? * 1.5)?;
    let found = account.run(|| surface_distance(points, tape.watch(sphere.vertices().clone()), &sphere))?;
    assert!((found.distances.sqrt()? - 0.5)?.abs()?.max()?.item::<f64>()? < 2e-3);
    assert!(account.usage().peak < 200 * (4000 + 5120));
    Ok(())
}

#[test]
fn voxels_hold_the_means_of_their_points() -> Result<()> {
    let points = normal([300, 3], 0);
    let mut cells = BTreeMap::<Vec<i64>, Vec<Vec<f64>>>::new();
    for point in rows::<f64>(&points) {
        cells.entry(point.iter().map(|value| (value / 0.9).floor() as i64).collect()).or_default().push(point);
    }
    let mean = |members: &Vec<Vec<f64>>| {
        [0, 1, 2].map(|axis| members.iter().map(|point| point[axis]).sum::<f64>() / members.len() as f64)
    };
    let voxels = voxel_downsample(&points, 0.9)?;
    assert_close(&voxels.points, &cells.values().flat_map(mean).collect::<Vec<_>>());
    assert!(voxels.counts.to_vec::<i64>()?.into_iter().eq(cells.values().map(|members| members.len() as i64)));
    assert!((voxels.points.index_select(0, &voxels.cells)? - &points)?.abs()?.max()?.item::<f64>()? < 0.9);
    assert_eq!(voxel_downsample(&normal([0, 3], 0), 1.0)?.points.shape(), [0, 3]);
    Ok(())
}

#[test]
fn icp_undoes_a_small_motion_far_from_the_origin() -> Result<()> {
    let (sin, cos) = 0.15f64.sin_cos();
    let turn = Tensor::from_slice(&[cos, sin, 0.0, -sin, cos, 0.0, 0.0, 0.0, 1.0], [3, 3])?;
    let x = normal([2, 80, 3], 0);
    let y = (x.matmul(&turn)? + 100_000.05)?;
    let found = Alignment::new().icp(Batch::ragged((x + 1e5)?, [80, 50]), y.clone())?;
    assert!(found.has_converged && found.iterations < 30);
    assert_close(&found.transform.rotation, &turn.expand([2, 3, 3])?.to_vec::<f64>()?);
    assert_close(&found.points.narrow(1, ..50)?, &y.narrow(1, ..50)?.to_vec::<f64>()?);
    Ok(())
}

#[test]
fn bad_input_is_named() -> Result<()> {
    let (tape, meshes) = (Tape::new(), meshes()?);
    let x = |count| tape.input(normal([count, 3], 0));
    let cases = [
        (Meshes::new([(normal([3, 3], 0), faces(&[[0, 1, 3]]))]).err(), "mesh 0: a corner must lie in 0..3"),
        (Meshes::new([]).err(), "meshes"),
        (ico_sphere(11).err(), "10 at most"),
        (mesh_edge_loss(x(5), &meshes, 0.0).err(), "[16, 3], got [5, 3]"),
        (surface_distance(x(5), x(16), &meshes).err(), "[3, N, 3], got [5, 3]"),
        (estimate_normals(x(5), 6).err(), "the 5 points"),
        (Alignment::new().between(x(5), x(6)).err(), "same numbers of points"),
        (Alignment::new().icp(normal([0, 3], 0), normal([4, 3], 0)).err(), "is empty"),
        (voxel_downsample(x(5).value(), 1e-300).err(), "cells of the origin"),
    ];
    for (error, part) in cases {
        assert!(error.as_ref().is_some_and(|error| error.to_string().contains(part)), "{part}: {error:?}");
    }
    Ok(())
}
