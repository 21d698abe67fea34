use autograd::{Result, Tape, Tensor};
use ops_pointcloud::{Batch, Distance, Emd, Sinkhorn};
use tensor_core::{DType, Device, RandomStream};

use super::{assert_like_cpu, assert_refused, batch, with_coordinate};
use crate::clouds::{KINDS, Kind, assert_close};
use crate::transport::with_far_point;

/// About a fifth of them are 0.
fn weights(shape: [usize; 2]) -> Result<Tensor> {
    (RandomStream::new(5).uniform(shape, DType::F64)? - 0.2)?.maximum(0.0)
}

#[test]
#[ignore = "needs a CUDA device"]
fn plans_are_feasible_and_their_bounds_enclose_the_optimum() -> Result<()> {
    let device = Device::cuda(0)?;
    let distances = [Distance::Euclidean, Distance::Squared, Distance::Manhattan];
    for (number, kind) in KINDS.into_iter().enumerate() {
        let ([n, m], distance) = ([[70, 70], [23, 131], [67, 9]][number % 3], distances[number / 2 % 3]);
        let (x, y) = (batch(kind, [1, n, 3], 1), batch(Kind::Uniform, [1, m, 3], 2));
        let given = if number % 2 == 0 { Tensor::ones([1, n], DType::F64) } else { weights([1, n]) }?;
        let solve = |emd: Emd, device: Device| {
            let (tape, emd) = (Tape::inference(), emd.distance(distance).weights(given.to_device(device)?, None));
            Result::<_>::Ok(
                emd.solve(tape.input(x.to_device(device)?), tape.input(y.to_device(device)?))?.plans.remove(0),
            )
        };
        let (plan, optimum) = (solve(Emd::approximate(), device)?, solve(Emd::exact(), Device::CPU)?.upper);
        let (lower, upper, slack) = (plan.lower, plan.upper, 1e-12 * optimum);
        assert!(lower <= optimum + slack && optimum <= upper + slack, "{kind:?}: {lower}, {optimum}, {upper}");
        assert!(upper - lower <= 0.01 * upper, "{kind:?}: {lower}, {upper}");

        let [of_x, of_y, masses] =
            [plan.x_indices, plan.y_indices, plan.masses].map(|it| it.to_device(Device::CPU).unwrap());
        let marginal = |size: usize, indices| Tensor::zeros([size], DType::F64)?.index_add(0, indices, &masses);
        assert_close(&marginal(n, &of_x)?, &(&given / given.sum())?.to_vec()?);
        assert_close(&marginal(m, &of_y)?, &vec![1.0 / m as f64; m]);
        assert!((&of_x * m as i32 + &of_y)?.to_vec::<i64>()?.is_sorted_by(|a, b| a < b));
    }
    Ok(())
}

/// Three ragged pairs, of which the second has a NaN.
fn ragged_pairs(dimension: usize) -> [Tensor; 2] {
    let x = batch(Kind::Uniform, [3, 35, dimension], 1);
    [with_coordinate(&x, 36 * dimension, f64::NAN), batch(Kind::Uniform, [3, 20, dimension], 2)]
}

#[test]
#[ignore = "needs a CUDA device"]
fn a_narrow_tolerance_gives_the_exact_gradients() {
    let device = Device::cuda(0).unwrap();
    assert_like_cpu(device, &ragged_pairs(3), 1e-9, |[x, y]| {
        let emd = if x.value().is_cuda() { Emd::within(1e-12) } else { Emd::exact() };
        Ok((vec![emd.solve(Batch::ragged(x, [35, 30, 7]), Batch::ragged(y, [20, 20, 7]))?.value], vec![]))
    });
}

#[test]
#[ignore = "needs a CUDA device"]
fn sinkhorn_takes_the_same_steps() {
    let device = Device::cuda(0).unwrap();
    let cases = [
        (Sinkhorn::annealed(), 3),
        (Sinkhorn::converged().blur(0.2), 3),
        (Sinkhorn::converged().blur(0.5).distance(Distance::Euclidean).tolerance(1e-5).max_iterations(29), 4),
    ];
    for (sinkhorn, dimension) in cases {
        assert_like_cpu(device, &ragged_pairs(dimension), 1e-10, |[x, y]| {
            let device = x.value().device();
            let sinkhorn = sinkhorn.clone().weights(weights([3, 35])?.to_device(device)?, None);
            let solved = sinkhorn.solve(Batch::ragged(x, [35, 30, 7]), Batch::ragged(y, [20, 20, 1]))?;
            let reports =
                solved.convergence.iter().flat_map(|it| [it.iterations as f64, it.marginal_error, it.transport_cost]);
            Ok((vec![solved.value], vec![Tensor::from_vec(reports.collect(), [9])?.to_device(device)?]))
        });
    }
}

/// The first pair is so large that its plan comes from the auction, and the second converges.
#[test]
#[ignore = "needs a CUDA device"]
fn sinkhorn_falls_back_on_the_auction_for_some_pairs() -> Result<()> {
    let device = Device::cuda(0)?;
    let scales = Tensor::from_vec(vec![100.0, 0.01], [2, 1, 1])?;
    let clouds = [1, 2].map(|seed| (batch(Kind::Sphere, [2, 12, 3], seed) * &scales)?.to_dtype(DType::F32));
    assert_like_cpu(device, &clouds.map(Result::unwrap), 1e-6, |[x, y]| {
        Ok((vec![Sinkhorn::converged().max_iterations(16).solve(x, y)?.value], vec![]))
    });
    Ok(())
}

#[test]
#[ignore = "needs a CUDA device"]
fn a_far_point_restarts_the_auction_of_its_pair() -> Result<()> {
    let device = Device::cuda(0)?;
    let clouds = |seed| Tensor::stack(&[&with_far_point(8, 1.0, seed)?, &with_far_point(8, 5e6, seed)?], 0);
    assert_like_cpu(device, &[clouds(0)?, clouds(1)?], 1e-9, |[x, y]| {
        let emd = if x.value().is_cuda() { Emd::within(1e-12) } else { Emd::exact() };
        Ok((vec![emd.distance(Distance::Squared).solve(x, y)?.value], vec![]))
    });
    Ok(())
}

#[test]
#[ignore = "needs a CUDA device"]
fn equal_clouds_and_empty_batches() {
    let device = Device::cuda(0).unwrap();
    for count in [0, 2] {
        let x = batch(Kind::Uniform, [count, 10, 3], 1);
        assert_like_cpu(device, &[x.clone(), x], 1e-10, |[x, y]| {
            let divergence = Sinkhorn::converged().blur(0.2).solve(x.clone(), y.clone())?.value;
            Ok((vec![divergence, Emd::approximate().solve(x, y)?.value], vec![]))
        });
    }
}

#[test]
#[ignore = "needs a CUDA device"]
fn bad_input_is_refused() -> Result<()> {
    let device = Device::cuda(0)?;
    let tape = Tape::new();
    let cloud = |seed| tape.input(batch(Kind::Uniform, [1, 30, 3], seed).to_device(device).unwrap());
    let weighted = |weights: Tensor| Emd::approximate().weights(None, weights).solve(cloud(0), cloud(1));
    let zeros = Tensor::zeros([1, 30], DType::F64)?;
    assert_refused(Emd::exact().solve(cloud(0), cloud(1)), "no kernel for cuda:0; use `Emd::approximate`");
    assert_refused(Emd::within(1e-9).max_phases(1).solve(cloud(0), cloud(1)), "only known to lie between");
    assert_refused(weighted(zeros.to_device(device)?), "the weights of cloud 0 of y are 0");
    assert_refused(weighted(with_coordinate(&zeros, 3, -2.0).to_device(device)?), "got -2 in cloud 0 of y");
    assert_refused(weighted(zeros), "cpu and cuda:0");
    Ok(())
}

/// Both sides split their mass, so the lots outnumber the points and the auction has to stop for more room.
#[test]
#[ignore = "needs a CUDA device"]
fn a_plan_may_have_more_entries_than_there_are_points() -> Result<()> {
    let device = Device::cuda(0)?;
    let tape = Tape::inference();
    let [x, y] = [1, 2].map(|seed| tape.input(batch(Kind::Uniform, [2, 90, 2], seed).to_device(device).unwrap()));
    let given = (weights([2, 180])? + 0.1)?;
    let [of_x, of_y] = [given.narrow(1, ..90)?, given.narrow(1, 90..)?];
    let emd = Emd::within(0.1).weights(of_x.to_device(device)?, of_y.to_device(device)?);
    let plans = emd.solve(x, y)?.plans;
    assert!(plans.iter().any(|plan| plan.masses.len() > 180), "{:?}", plans[0].masses.len());
    for (pair, plan) in plans.iter().enumerate() {
        for (indices, weights) in [(&plan.x_indices, of_x.select(0, pair)?), (&plan.y_indices, of_y.select(0, pair)?)] {
            let marginal = Tensor::zeros_on([90], DType::F64, device)?.index_add(0, indices, &plan.masses)?;
            assert_close(&marginal.to_device(Device::CPU)?, &(&weights / weights.sum())?.to_vec()?);
        }
    }
    Ok(())
}

/// The exponents are near 10¹¹, where an f32 cannot tell neighbours apart.
#[test]
#[ignore = "needs a CUDA device"]
fn sinkhorn_stays_finite_between_distant_clouds() {
    let device = Device::cuda(0).unwrap();
    let clouds = [Kind::Far, Kind::Uniform].map(|kind| batch(kind, [1, 40, 3], 1).to_dtype(DType::F32).unwrap());
    assert_like_cpu(device, &clouds, 1e-3, |[x, y]| Ok((vec![Sinkhorn::annealed().solve(x, y)?.value], vec![])));
}

#[test]
#[ignore = "needs a CUDA device"]
fn sinkhorn_stays_finite_at_any_scale() -> Result<()> {
    let (device, tape) = (Device::cuda(0)?, Tape::new());
    for (dtype, scale) in [(DType::F64, 1e30), (DType::F64, 1e15), (DType::F32, 1e15)] {
        let cloud = |seed| (batch(Kind::Uniform, [1, 9, 3], seed) * scale)?.to_dtype(dtype)?.to_device(device);
        let x = tape.watch(cloud(1)?);
        let value = Sinkhorn::annealed().solve(x.clone(), tape.input(cloud(2)?))?.value.sum()?;
        let slope = value.backward_keeping_graph()?.of(&x)?.abs()?.max()?.item::<f64>()?;
        assert!(
            value.item::<f64>()?.is_finite() && (1e-3 * scale..scale).contains(&slope),
            "{dtype} at {scale:e}: {slope}"
        );
    }
    Ok(())
}
