//! Each broken rule gives an error that names the op, the rule and what was received.

use std::fmt::Debug;

use autograd::{Result, Tape, Tensor};
use ops_pointcloud::{
    Batch, Chamfer, Distance, Emd, EmptySlots, FarthestPoints, Metrics, PointReduction, Sinkhorn, Start, ball_query,
    chamfer, gather, group, interpolate, knn, max_pool, nndistance, sample_mesh, to_unit_ball,
};
use tensor_core::{DType, s};

use crate::clouds::normal;

#[track_caller]
fn refused<T: Debug>(result: Result<T>, op: &str, cause: &str) {
    let message = result.unwrap_err().to_string();
    assert!(message.starts_with(op) && message.contains(cause), "{message}");
}

#[test]
fn clouds_that_do_not_fit() -> Result<()> {
    let tape = Tape::new();
    let x = || tape.input(normal([2, 4, 3], 0));
    let other = |shape: &[usize], dtype| tape.input(Tensor::zeros(shape, dtype).unwrap());
    refused(chamfer(x(), other(&[3, 4, 3], DType::F64)), "chamfer", "[2, 4, 3] and [3, 4, 3]");
    refused(nndistance(x(), other(&[2, 4, 2], DType::F64)), "nndistance", "agree in batch size and dimension");
    refused(chamfer(x(), other(&[4, 3], DType::F64)), "chamfer", "agree in batch size");
    refused(chamfer(x(), other(&[2, 4, 3], DType::F32)), "chamfer", "f64 and f32");
    refused(chamfer(x(), other(&[2, 4, 3], DType::I64)), "chamfer", "f32 or f64, got i64");
    refused(chamfer(x(), other(&[2, 4, 0], DType::F64)), "chamfer", "D ≥ 1");
    refused(chamfer(x(), other(&[3], DType::F64)), "chamfer", "got [3]");
    refused(chamfer(x(), other(&[1 << 30, 0, 3], DType::F64)), "chamfer", "at most");
    refused(chamfer(Batch::ragged(x(), [5, 1]), x()), "chamfer", "0..=4, got 5 for cloud 0");
    refused(chamfer(Batch::ragged(x(), [1]), x()), "chamfer", "got 1 lengths");
    refused(Chamfer::new().loss_with_normals(x(), x(), [x(), other(&[2, 3, 3], DType::F64)]), "chamfer", "normals");
    refused(interpolate(x(), x(), other(&[2, 5, 1], DType::F64), 3), "interpolate", "got [2, 5, 1]");
    refused(group(x(), x(), &Tensor::zeros([2, 3, 1], DType::I64)?, EmptySlots::Zero), "group", "and [2, 3, 1]");
    refused(gather(x(), &Tensor::zeros([3], DType::I64)?), "gather", "batch size");
    refused(gather(x(), &Tensor::from_vec(vec![0i64, 4], [2])?), "gather", "0..4, got 4");
    refused(gather(x(), &Tensor::from_vec(vec![0i64, -2], [2])?), "gather", "got -2");
    Ok(())
}

#[test]
fn options_out_of_range() -> Result<()> {
    let tape = Tape::new();
    let x = || tape.input(normal([4, 3], 0));
    refused(knn(x(), x(), 0, Distance::Squared), "knn", "k must be at least 1");
    refused(knn(x(), x(), usize::MAX, Distance::Squared), "knn", "");
    refused(FarthestPoints::new(0).sample(x()), "farthest points", "k must be at least 1");
    refused(FarthestPoints::new(usize::MAX).sample(x()), "farthest points", "");
    refused(FarthestPoints::new(1).start(Start::Index(4)).sample(x()), "farthest points", "0..4 for cloud 0, got 4");
    refused(
        Chamfer::new().point_reduction(PointReduction::Max).loss_with_normals(x(), x(), [x(), x()]),
        "chamfer",
        "max",
    );
    refused(Chamfer::new().weights([1.0, 1.0]).loss(x(), x()), "chamfer", "needs a weight, got 2");
    let pairs = || x().expand([2, 4, 3]);
    refused(Chamfer::new().weights([f64::MAX; 2]).loss(pairs()?, pairs()?), "chamfer", "finite sum");
    refused(Sinkhorn::annealed().distance(Distance::Manhattan).solve(x(), x()), "sinkhorn", "got Manhattan");
    refused(Sinkhorn::annealed().scaling(1.0 - 1e-12).solve(x(), x()), "sinkhorn", "at most 10000 steps");
    refused(Sinkhorn::annealed().blur(1e-200).solve(x(), x()), "sinkhorn", "overflow");
    refused(Emd::exact().solve(x(), (x() * 1e300)?), "emd", "too large");
    refused(Emd::exact().weights(normal([3], 0), None).solve(x(), x()), "emd", "shape [4], got [3]");
    for bad in [0.0, -1.0, f64::NAN] {
        let got = format!("got {bad}");
        refused(ball_query(x(), x(), 1, bad), "ball_query", &got);
        refused(Metrics::new(x(), x())?.f_score(bad), "f_score", &got);
        refused(Metrics::new(x(), x())?.density_aware(bad, 1.0), "density_aware", &got);
        refused(Sinkhorn::converged().blur(bad).solve(x(), x()), "sinkhorn", &got);
        refused(Emd::within(bad).solve(x(), x()), "emd", &got);
    }
    for bad in [-1.0, f64::NAN, f64::INFINITY] {
        let got = format!("got {bad}");
        refused(Chamfer::new().weights([bad]).loss(x(), x()), "chamfer", &got);
        refused(Emd::exact().weights(None, Tensor::full([4], bad, DType::F32)?).solve(x(), x()), "emd", &got);
    }
    Ok(())
}

#[test]
fn clouds_without_an_answer() -> Result<()> {
    let (tape, mut holed) = (Tape::new(), normal([4, 3], 0));
    holed.slice_assign(s![2, 1], f64::NAN)?;
    let [x, hole, empty] = [normal([4, 3], 0), holed.clone(), normal([0, 3], 0)].map(|points| tape.input(points));
    let faces = |corners: [i64; 3]| Tensor::from_slice(&corners, [1, 3]).unwrap();
    refused(ball_query(x.clone(), hole.clone(), 1, 1.0), "ball_query", "point 2 of cloud 0 of y");
    refused(FarthestPoints::new(1).sample(hole.clone()), "farthest points", "point 2");
    refused(Metrics::new(hole.clone(), x.clone()), "metrics", "point 2 of cloud 0 of the prediction");
    refused(to_unit_ball(holed), "to_unit_ball", "point 2");
    refused(sample_mesh(hole, &faces([0, 1, 3]), 1), "sample_mesh", "point 2");
    refused(sample_mesh(x.clone(), &faces([0, 1, 4]), 1), "sample_mesh", "[0, 1, 4] for face 0");
    refused(sample_mesh(x.clone(), &faces([0, 1, 1]), 1), "sample_mesh", "area, got 0");
    refused(Metrics::new(x.clone(), empty.clone()), "metrics", "the truth is empty");
    refused(max_pool(empty.clone()), "max_pool", "empty");
    refused(Sinkhorn::annealed().solve(empty, x.clone()), "sinkhorn", "of x is empty");
    refused(Emd::exact().weights(Tensor::zeros([4], DType::F64)?, None).solve(x.clone(), x), "emd", "must have mass");
    Ok(())
}
