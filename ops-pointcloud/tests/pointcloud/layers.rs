//! The building blocks of point networks, against values worked out on paper.

use autograd::{Result, Tape, Tensor};
use ops_pointcloud::{
    Batch, BatchReduction, Chamfer, Distance, EmptySlots, FarthestPoints, Metrics, PointReduction, Start, ball_query,
    gather, group, interpolate, knn, max_pool, nndistance, sample_mesh, to_unit_ball,
};
use tensor_core::DType;

use crate::clouds::{assert_close, normal, rows};

fn tensor<const N: usize>(values: &[f64], shape: [usize; N]) -> Tensor {
    Tensor::from_slice(values, shape).unwrap()
}

#[test]
fn grouping_subtracts_the_centre_from_coordinates_only() -> Result<()> {
    let tape = Tape::new();
    let (centres, points) =
        (tape.input(tensor(&[1.0, 5.0], [2, 1])), tape.input(tensor(&[0.0, 7.0, 3.0, 8.0], [2, 2])));
    let indices = Tensor::from_vec(vec![1i64, -1, -1, -1], [2, 2])?;
    let grouped = |empty| group(centres.clone(), points.clone(), &indices, empty)?.detach();
    assert_close(&grouped(EmptySlots::Zero)?, &[2.0, 8.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0]);
    assert_close(&grouped(EmptySlots::RepeatFirst)?, &[2.0, 8.0, 2.0, 8.0, 0.0, 0.0, 0.0, 0.0]);
    Ok(())
}

#[test]
fn interpolation_weighs_by_inverse_squared_distance() -> Result<()> {
    let tape = Tape::new();
    let (x, y) = (tape.input(tensor(&[1.0, 3.0], [2, 1])), tape.input(tensor(&[0.0, 3.0], [2, 1])));
    let features = interpolate(x, y, tape.input(tensor(&[10.0, 20.0], [2, 1])), 3)?;
    assert_close(features.value(), &[(10.0 + 20.0 / 4.0) / 1.25, 20.0]);
    Ok(())
}

#[test]
fn pooling_and_scaling_pass_over_padding() -> Result<()> {
    let (tape, points) = (Tape::new(), tensor(&[-3.0, -1.0, 99.0, 0.1, 0.1, 0.1], [2, 3, 1]));
    assert_close(max_pool(Batch::ragged(tape.input(points.clone()), [2, 3]))?.value(), &[-1.0, 0.1]);
    let ball = to_unit_ball(Batch::ragged(points, [2, 3]))?;
    assert_close(&ball.points, &[-1.0, 1.0, 0.0, 0.0, 0.0, 0.0]);
    assert_close(&ball.centres, &[-2.0, 0.1]);
    assert_close(&ball.radii, &[1.0, 1.0]);
    Ok(())
}

#[test]
fn ragged_metrics_count_only_points() -> Result<()> {
    let tape = Tape::new();
    let (x, y) = (tape.input(tensor(&[0.0, 3.0, 0.0], [1, 3, 1])), tape.input(tensor(&[0.5, 3.0], [1, 2, 1])));
    let metrics = Metrics::new(Batch::ragged(x, [2]), Batch::ragged(y, [1]))?;
    assert_close(&metrics.f_score(1.0)?.f_score, &[2.0 / 3.0]);
    assert_close(&metrics.f_score(0.5)?.f_score, &[0.0]);
    assert_close(metrics.cd_l1()?.value(), &[1.0]);
    assert_close(&metrics.hausdorff()?, &[2.5]);
    Ok(())
}

#[test]
fn meshes_are_sampled_by_area() -> Result<()> {
    let tape = Tape::seeded(0, 0);
    let vertices = tensor(&[0.0, 0.0, 0.0, 1.0, 0.0, 0.0, 0.0, 1.0, 0.0, 0.0, 0.0, 3.0], [4, 3]);
    // The areas are 0, ½, 0, 3/2 and 0.
    let faces = Tensor::from_vec(vec![0i64, 0, 1, 0, 1, 2, 2, 2, 2, 0, 1, 3, 3, 1, 1], [5, 3])?;
    let samples = sample_mesh(tape.input(vertices), &faces, 40_000)?;
    let shares = samples.faces.one_hot(5, DType::F64)?.mean_over(0)?.to_vec::<f64>()?;
    assert!([shares[0], shares[2], shares[4]] == [0.0; 3] && (shares[1] - 0.25).abs() < 0.01, "{shares:?}");
    let mean = samples.points.value().mean_over(0)?;
    assert!((mean - tensor(&[1.0 / 3.0, 1.0 / 12.0, 0.75], [3]))?.norm()?.item::<f64>()? < 0.015);
    for (normal, face) in rows::<f64>(samples.normals.value()).iter().zip(samples.faces.to_vec::<i64>()?) {
        assert_eq!(*normal, if face == 1 { [0.0, 0.0, 1.0] } else { [0.0, -1.0, 0.0] });
    }
    Ok(())
}

/// Each face's cross product is 0 or has no square in its own dtype.
#[test]
fn tiny_faces_have_unit_normals_and_finite_gradients() -> Result<()> {
    let faces = Tensor::from_vec(vec![0i64, 1, 1, 0, 1, 2], [2, 3])?;
    for (dtype, side) in [(DType::F32, 1e-25), (DType::F64, 1e-100)] {
        let (tape, corners) = (Tape::seeded(0, 0), [0.0, 0.0, 0.0, side, 0.0, 0.0, 0.0, side, 0.0]);
        let vertices = tape.watch(tensor(&corners, [3, 3]).to_dtype(dtype)?);
        let normals = sample_mesh(vertices.clone(), &faces, 1)?.normals.to_dtype(DType::F64)?;
        assert_close(normals.value(), &[0.0, 0.0, 1.0]);
        let gradient = normals.sum()?.backward()?.of(&vertices)?.to_dtype(DType::F64)?;
        assert_close(&(gradient * side)?, &[0.0, 0.0, 2.0, 0.0, 0.0, -1.0, 0.0, 0.0, -1.0]);
    }
    Ok(())
}

#[test]
fn a_random_start_comes_from_the_tape() -> Result<()> {
    let starts = |step| {
        let (tape, sampler) = (Tape::seeded(0, step), FarthestPoints::new(1).start(Start::Random));
        sampler.sample(Batch::ragged(tape.input(normal([3, 500, 2], 0)), [500, 1, 0]))?.to_vec::<i64>()
    };
    assert_eq!(starts(0)?, starts(0)?);
    assert_ne!(starts(0)?[0], starts(1)?[0]);
    assert_eq!(starts(0)?[1..], [0, -1]);
    Ok(())
}

#[test]
fn empty_clouds_and_batches_give_zeros() -> Result<()> {
    for [batch, n, m] in [[2, 0, 3], [2, 3, 0], [2, 0, 0], [0, 3, 3]] {
        let tape = Tape::new();
        let (x, y) = (tape.watch(normal([batch, n, 3], 0)), tape.watch(normal([batch, m, 3], 1)));
        let [from_x, from_y] = nndistance(x.clone(), y.clone())?;
        let several = [knn(x.clone(), y.clone(), 2, Distance::Squared)?, ball_query(x.clone(), y.clone(), 2, 9.0)?];
        let mut results = vec![interpolate(x.clone(), y.clone(), y.clone(), 3)?, gather(y.clone(), &from_x.indices)?];
        for found in [from_x, from_y].into_iter().chain(several) {
            assert!(found.indices.to_vec::<i64>()?.iter().all(|&index| index == -1));
            results.push(found.distances);
        }
        for reduction in [PointReduction::Mean, PointReduction::Max] {
            let chamfer = Chamfer::new().point_reduction(reduction).batch_reduction(BatchReduction::None);
            results.push(chamfer.loss(x.clone(), y.clone())?);
            assert_eq!(results[results.len() - 1].shape(), [batch]);
        }
        results.push(Chamfer::new().loss_with_normals(x.clone(), y.clone(), [x.clone(), y.clone()])?.normals);
        for result in results {
            assert!(result.to_vec::<f64>()?.iter().all(|&value| value == 0.0));
            let gradients = (result.sum()? + (x.clone().sum()? * 0.0))?.backward_keeping_graph()?;
            assert!(gradients.of(&x)?.to_vec::<f64>()?.iter().all(|&value| value == 0.0));
        }
        assert_eq!(FarthestPoints::new(2).sample(x)?.shape(), [batch, 2]);
    }
    Ok(())
}

#[test]
fn a_tie_for_the_largest_term_goes_to_x_and_the_lowest_index() -> Result<()> {
    let tape = Tape::new();
    let (x, y) = (tape.watch(tensor(&[0.0, 10.0], [2, 1])), tape.watch(tensor(&[11.0, 1.0], [2, 1])));
    let gradients = Chamfer::new().point_reduction(PointReduction::Max).loss(x.clone(), y.clone())?.backward()?;
    assert_close(&gradients.of(&x)?, &[-2.0, 0.0]);
    assert_close(&gradients.of(&y)?, &[0.0, 2.0]);
    Ok(())
}
