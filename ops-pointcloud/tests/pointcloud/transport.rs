//! The earth mover's distance against the Hungarian method, and Sinkhorn against dense iterations.

use autograd::{ErrorKind, Result, Tape, Tensor};
use ops_pointcloud::{Batch, Distance, Emd, Plan, Sinkhorn};
use proptest::prelude::*;
use tensor_core::cpu::{parallel, simd};
use tensor_core::{DType, Keep, RandomStream};

use crate::clouds::{KINDS, Kind, assert_close, cloud, config, kinds, measure, normal, rows};

fn plan(emd: &Emd, x: &Tensor, y: &Tensor) -> Result<Plan> {
    let tape = Tape::inference();
    Ok(emd.solve(tape.input(x.clone()), tape.input(y.clone()))?.plans.remove(0))
}

/// The least mean cost of a matching, by shortest augmenting paths.
fn hungarian(size: usize, cost: impl Fn(usize, usize) -> f64) -> f64 {
    // The last column is where each row starts.
    let (mut u, mut v, mut owner) = (vec![0.0; size], vec![0.0; size + 1], vec![None; size + 1]);
    for row in 0..size {
        let (mut slack, mut way, mut seen) = (vec![f64::INFINITY; size], vec![size; size], vec![false; size + 1]);
        let mut column = size;
        owner[size] = Some(row);
        while let Some(i) = owner[column] {
            seen[column] = true;
            for j in (0..size).filter(|&j| !seen[j]) {
                if cost(i, j) - u[i] - v[j] < slack[j] {
                    (slack[j], way[j]) = (cost(i, j) - u[i] - v[j], column);
                }
            }
            column = (0..size).filter(|&j| !seen[j]).min_by(|&a, &b| slack[a].total_cmp(&slack[b])).unwrap();
            let step = slack[column];
            for j in 0..=size {
                match owner[j].filter(|_| seen[j]) {
                    Some(i) => (u[i], v[j]) = (u[i] + step, v[j] - step),
                    None => slack[j] -= step,
                }
            }
        }
        while column < size {
            (owner[column], column) = (owner[way[column]], way[column]);
        }
    }
    (0..size).map(|j| cost(owner[j].unwrap(), j)).sum::<f64>() / size as f64
}

fn assert_marginal(indices: &Tensor, masses: &Tensor, weights: &[f64]) -> Result<()> {
    let total: f64 = weights.iter().sum();
    let marginal = Tensor::zeros([weights.len()], DType::F64)?.index_add(0, indices, masses)?;
    assert_close(&marginal, &weights.iter().map(|weight| weight / total).collect::<Vec<_>>());
    Ok(())
}

proptest! {
    #![proptest_config(config(300))]

    /// Each side deals the same number of units to its points, so that the optimum is a matching of units.
    #[test]
    fn emd_is_the_best_matching_of_units(
        kinds in [kinds(), kinds()],
        sizes in [1..50usize, 1..50usize],
        dimension in prop::sample::select(&[1, 2, 3, 3, 9]),
        distance in prop::sample::select(&[Distance::Squared, Distance::Euclidean, Distance::Manhattan]),
        seed: u64,
    ) {
        let (mut random, units) = (RandomStream::new(seed), 80);
        let x = cloud(kinds[0], [sizes[0], dimension], &mut random)?;
        let y = cloud(kinds[1], [sizes[1], dimension], &mut random)?;
        let owners = sizes.map(|size| random.integers([units], 0..size as i64).unwrap());
        let [a, b] = [0, 1].map(|side| owners[side].one_hot(sizes[side], DType::F64).unwrap().sum_over(0).unwrap());
        let (from, to) = (rows::<f64>(&x.index_select(0, &owners[0])?), rows::<f64>(&y.index_select(0, &owners[1])?));
        let optimum = hungarian(units, |i, j| measure(distance, &from[i], &to[j]));

        for (emd, tolerance) in [(Emd::exact(), 1e-9), (Emd::approximate(), 0.01)] {
            let plan = plan(&emd.distance(distance).weights(a.clone(), b.clone()), &x, &y)?;
            assert_marginal(&plan.x_indices, &plan.masses, &a.to_vec()?)?;
            assert_marginal(&plan.y_indices, &plan.masses, &b.to_vec()?)?;
            let (Plan { lower, upper, .. }, slack) = (&plan, 1e-9 * optimum);
            prop_assert!(*lower <= optimum + slack && optimum - slack <= *upper, "{lower} {optimum} {upper}");
            prop_assert!(upper - lower <= tolerance * upper, "{lower} {upper}");
            prop_assert!(tolerance == 0.01 || plan.masses.len() < sizes[0] + sizes[1]);
        }
    }
}

#[test]
fn emd_is_the_best_matching_of_clouds_with_a_deep_tree() -> Result<()> {
    let (x, y) = (normal([530, 3], 0), (normal([530, 3], 1) * 1.3)?);
    let (from, to) = (rows::<f64>(&x), rows::<f64>(&y));
    for distance in [Distance::Squared, Distance::Euclidean, Distance::Manhattan] {
        let costs: Vec<Vec<f64>> =
            from.iter().map(|from| to.iter().map(|to| measure(distance, from, to)).collect()).collect();
        let (optimum, plan) = (hungarian(530, |i, j| costs[i][j]), plan(&Emd::exact().distance(distance), &x, &y)?);
        assert_within(plan.upper, optimum, 1e-9);
        assert_within(plan.lower, optimum, 1e-9);
    }
    Ok(())
}

#[test]
fn emd_ends_on_every_kind_of_cloud() -> Result<()> {
    let mut random = RandomStream::new(0);
    for (first, second) in KINDS.into_iter().flat_map(|first| KINDS.map(|second| (first, second))) {
        let x = cloud(first, [90, 3], &mut random)?;
        for size in [90, 61] {
            let plan = plan(&Emd::exact(), &x, &cloud(second, [size, 3], &mut random)?)?;
            assert!(plan.upper - plan.lower <= 1e-10 * plan.upper, "{first:?} and {second:?}: {plan:?}");
            assert!(plan.masses.len() < 90 + size);
            assert_marginal(&plan.y_indices, &plan.masses, &vec![1.0; size])?;
        }
    }
    Ok(())
}

#[test]
fn equal_clouds_give_zero() -> Result<()> {
    let (tape, mut random) = (Tape::inference(), RandomStream::new(0));
    for kind in KINDS {
        let x = cloud(kind, [100, 3], &mut random)?;
        assert_eq!(plan(&Emd::approximate(), &x, &x.flip(0)?)?.upper, 0.0, "{kind:?}");
        let divergence = Sinkhorn::converged().solve(tape.input(x.clone()), tape.input(x))?;
        assert_eq!(divergence.value.item::<f64>()?, 0.0, "{kind:?}");
    }
    Ok(())
}

#[test]
fn emd_does_not_depend_on_threads_or_instructions() -> Result<()> {
    let mut random = RandomStream::new(0);
    // So many sinks take two levels of branches, and have their searches shared among threads.
    let (x, y) = (cloud(Kind::Lattice, [1100, 3], &mut random)?, cloud(Kind::Lattice, [1100, 3], &mut random)?);
    let matches = || plan(&Emd::exact(), &x, &y)?.y_indices.to_vec::<i64>();
    let expected = parallel::with_threads(1, matches)?;
    for level in simd::levels() {
        assert_eq!(simd::with_level(level, matches)?, expected);
    }
    Ok(())
}

#[test]
fn running_out_of_phases_is_an_error_with_the_bounds() {
    let error = plan(&Emd::approximate().max_phases(1), &normal([200, 3], 0), &normal([200, 3], 1)).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Numerical);
    assert!(error.to_string().starts_with("emd: after 1 phases the distance is only known to lie between"), "{error}");
}

#[test]
fn a_ragged_batch_is_its_pairs_alone() -> Result<()> {
    let (tape, x, y, weights) =
        (Tape::inference(), normal([2, 9, 3], 0), normal([2, 7, 3], 1), normal([2, 9], 2).abs()?);
    let values = |x: Batch<_>, y: Batch<_>, weights: Tensor| {
        let emd = Emd::exact().weights(weights.clone(), None).solve(x.clone(), y.clone())?.value;
        Tensor::stack(&[emd.value(), Sinkhorn::annealed().weights(weights, None).solve(x, y)?.value.value()], -1)
    };
    let together = values(
        Batch::ragged(tape.input(x.clone()), [4, 9]),
        Batch::ragged(tape.input(y.clone()), [7, 2]),
        weights.clone(),
    )?;
    for (pair, [n, m]) in [[4, 7], [9, 2]].into_iter().enumerate() {
        let part = |all: &Tensor, length: usize| all.select(0, pair)?.narrow(0, ..length);
        let alone = values(tape.input(part(&x, n)?).into(), tape.input(part(&y, m)?).into(), part(&weights, n)?)?;
        assert_close(&together.select(0, pair)?, &alone.to_vec()?);
    }
    Ok(())
}

/// The annealed divergence of uniform clouds and its gradient for x, in dense tensor ops.
fn dense_annealed(x: &Tensor, y: &Tensor, blur: f64) -> Result<(f64, Tensor)> {
    let both = Tensor::cat(&[x, y], 0)?;
    let diameter: f64 = (both.max_over(0)? - both.min_over(0)?)?.norm()?.item()?;
    let halved = std::iter::successors(Some(diameter), |blur| Some(blur / 2.0)).take_while(|&step| step > blur);
    let pairs = [(x, y), (y, x), (x, x), (y, y)];
    let costs = pairs.map(|(a, b)| ((a.unsqueeze(1)? - b)?.square()?.sum_over(-1)? / 2.0)?.contiguous());
    let costs: Vec<Tensor> = costs.into_iter().collect::<Result<_>>()?;
    let update = |old: &[Tensor], blur: f64| {
        let softmin = |(cost, g): (&Tensor, &Tensor)| {
            let logs = ((g - cost)? / (blur * blur))?.log_sum_exp_over(-1)?;
            (logs - (g.len() as f64).ln())? * -(blur * blur)
        };
        costs.iter().zip([1, 0, 2, 3].map(|role| &old[role])).map(softmin).collect::<Result<Vec<_>>>()
    };
    let mut potentials =
        update(&pairs.map(|(a, _)| Tensor::zeros([a.length(0).unwrap()], DType::F64).unwrap()), diameter)?;
    for blur in [diameter].into_iter().chain(halved).chain([blur]) {
        potentials = potentials
            .iter()
            .zip(update(&potentials, blur)?)
            .map(|(old, new)| (old + new)? / 2.0)
            .collect::<Result<_>>()?;
    }
    let means = update(&potentials, blur)?.iter().map(|f| f.mean()?.item()).collect::<Result<Vec<f64>>>()?;
    let barycentres = |role: usize, targets: &Tensor| {
        let exponents = ((&potentials[[1, 0, 2][role]] - &costs[role])? / (blur * blur))?;
        (&exponents - exponents.log_sum_exp_over(Keep(-1))?)?.exp()?.matmul(targets)
    };
    let gradient = ((barycentres(2, x)? - barycentres(0, y))? / x.length(0)? as f64)?;
    Ok((means[0] + means[1] - means[2] - means[3], gradient))
}

/// At the narrow blur most leaves are passed over. At the wider ones series add up some blocks or all, with their gradients too.
#[test]
fn sinkhorn_matches_dense_updates_on_every_instruction_set() -> Result<()> {
    let cases = [(2, 300, 0.05), (3, 300, 0.05), (9, 300, 0.05), (1, 700, 0.3), (2, 700, 1.0), (3, 600, 2.5)];
    for (dimension, size, blur) in cases {
        let (x, y) = (normal([size, dimension], 0), (normal([size + 111, dimension], 1) + 0.5)?);
        let (expected, slopes) = dense_annealed(&x, &y, blur)?;
        for (dtype, tolerance) in [(DType::F64, 1e-12), (DType::F32, 1e-5)] {
            let (x, y) = (x.to_dtype(dtype)?, y.to_dtype(dtype)?);
            let solve = || divergence(&Sinkhorn::annealed().blur(blur), &x, &y);
            assert_eq!(parallel::with_threads(1, solve)?.0, solve()?.0);
            for level in simd::levels() {
                let (got, gradient) = simd::with_level(level, solve)?;
                assert!((got - expected).abs() <= tolerance * expected, "{got} is not {expected} in {dtype}");
                let error: f64 = ((gradient - &slopes)?.norm()? / slopes.norm())?.item()?;
                assert!(error <= 10.0 * tolerance, "the gradient is off by {error:e} in {dtype}, at a blur of {blur}");
            }
        }
    }
    Ok(())
}

/// A series takes each weight as it is, however far it lies below its neighbours'.
#[test]
fn sinkhorn_ignores_points_without_mass_at_any_blur() -> Result<()> {
    let (x, y) = (normal([1200, 2], 0), (normal([900, 2], 1) + 0.5)?);
    // The extremes keep their mass, so that the schedule is the same.
    let has_mass: Vec<bool> =
        rows::<f64>(&x).iter().map(|point| point[0] > 0.0 || point.iter().any(|it| it.abs() > 2.0)).collect();
    let kept: Vec<i64> = (0..1200).filter(|&index| has_mass[index as usize]).collect();
    let (weights, kept) =
        (Tensor::from_fn([1200], |index| f64::from(has_mass[index]))?, Tensor::from_slice(&kept, [kept.len()])?);
    for blur in [0.1, 1.0] {
        let sinkhorn = Sinkhorn::annealed().blur(blur);
        let expected = divergence(&sinkhorn, &x.index_select(0, &kept)?, &y)?.0;
        assert_within(divergence(&sinkhorn.weights(weights.clone(), None), &x, &y)?.0, expected, 1e-11);
    }
    Ok(())
}

#[test]
fn sinkhorn_reaches_its_tolerance_or_gives_the_bounds() -> Result<()> {
    let tape = Tape::inference();
    let solve =
        |sinkhorn: Sinkhorn| sinkhorn.blur(0.3).solve(tape.input(normal([40, 3], 0)), tape.input(normal([50, 3], 1)));
    let full = solve(Sinkhorn::converged())?.convergence[0];
    assert!(full.marginal_error <= 1e-3 && full.iterations > 2, "{full:?}");
    for iterations in [0, 2] {
        let error = solve(Sinkhorn::converged().max_iterations(iterations)).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Numerical);
        assert!(error.to_string().contains("iterations the divergence is only known to lie between"), "{error}");
    }
    Ok(())
}

#[track_caller]
fn assert_within(got: f64, want: f64, tolerance: f64) {
    assert!((got - want).abs() <= tolerance * want, "{got} is not {want}");
}

/// The value and the gradient of x, in f64.
fn divergence(sinkhorn: &Sinkhorn, x: &Tensor, y: &Tensor) -> Result<(f64, Tensor)> {
    let tape = Tape::new();
    let x = tape.watch(x.clone());
    let value = sinkhorn.solve(x.clone(), tape.input(y.clone()))?.value;
    assert_eq!(value.dtype(), x.dtype());
    Ok((value.item()?, value.backward()?.of(&x)?.to_dtype(DType::F64)?))
}

/// Beside such clouds the blur is nothing, so the divergence is the earth mover's distance of its cost.
#[test]
fn sinkhorn_converges_between_large_spheres() -> Result<()> {
    let mut random = RandomStream::new(0);
    for (radius, size, dtype) in [(100.0, 120, DType::F32), (100.0, 77, DType::F64), (1e7, 120, DType::F32)] {
        let mut sphere = |size: usize| (cloud(Kind::Sphere, [size, 3], &mut random)? * radius)?.to_dtype(dtype);
        let (x, y, tape) = (sphere(120)?, sphere(size)?, Tape::new());
        for (distance, factor) in [(Distance::Squared, 0.5), (Distance::Euclidean, 1.0)] {
            let watched = tape.watch(x.to_dtype(DType::F64)?);
            let emd = Emd::exact().distance(distance).solve(watched.clone(), tape.input(y.to_dtype(DType::F64)?))?;
            let emd = (emd.value * factor)?;
            let (value, gradient) = divergence(&Sinkhorn::converged().distance(distance), &x, &y)?;
            assert_within(value, emd.item()?, 0.01);
            let expected = emd.backward_keeping_graph()?.of(&watched)?;
            let [error, length] =
                [(gradient - &expected)?, expected].map(|it| it.norm().unwrap().item::<f64>().unwrap());
            assert!(distance == Distance::Euclidean || error <= 0.05 * length, "{error} of {length}");
        }
    }
    Ok(())
}

/// The marginals are within the tolerance even if the surplus stays where it is.
#[test]
fn sinkhorn_moves_a_small_surplus_a_long_way() -> Result<()> {
    let points = Tensor::from_vec(vec![0.0, 100.0], [2, 1])?;
    let sinkhorn = Sinkhorn::converged().weights(Tensor::from_vec(vec![0.5002, 0.4998], [2])?, None);
    assert_within(divergence(&sinkhorn, &points, &points)?.0, 2e-4 * 5000.0, 0.01);
    Ok(())
}

/// A shifted cloud has the divergence ½|shift|² at any blur.
#[test]
fn sinkhorn_is_right_for_clouds_far_smaller_than_the_blur() -> Result<()> {
    for (scale, dtype) in [(1e-3, DType::F32), (1e-6, DType::F32), (1e-15, DType::F32), (1e-40, DType::F64)] {
        let x = (normal([50, 3], 0) * scale)?.to_dtype(dtype)?;
        for sinkhorn in [Sinkhorn::converged(), Sinkhorn::annealed()] {
            let (value, gradient) = divergence(&sinkhorn, &x, &(&x + scale)?)?;
            assert_within(value, 1.5 * scale * scale, 0.01);
            assert_within(-gradient.sum()?.item::<f64>()?, 3.0 * scale, 0.01);
        }
    }
    Ok(())
}

/// A cloud of some size at some distance from its last point, which is the origin.
pub(crate) fn with_far_point(size: usize, distance: f64, seed: u64) -> Result<Tensor> {
    Tensor::cat(&[&((normal([size, 3], seed) * 0.03)? + distance)?, &Tensor::zeros([1, 3], DType::F64)?], 0)
}

#[test]
fn a_far_point_in_both_clouds_costs_the_emd_no_digits() -> Result<()> {
    for (size, far) in [(8, 5e6), (60, 1e3), (60, 1e12)] {
        let (x, y) = (with_far_point(size, far, 0)?, with_far_point(size, far, 1)?);
        let (from, to) = (rows::<f64>(&x), rows::<f64>(&y));
        for distance in [Distance::Squared, Distance::Euclidean, Distance::Manhattan] {
            let optimum = hungarian(size, |i, j| measure(distance, &from[i], &to[j])) * size as f64 / (size + 1) as f64;
            for (emd, tolerance) in [(Emd::exact(), 1e-9), (Emd::approximate(), 0.01)] {
                let plan = plan(&emd.distance(distance), &x, &y)?;
                assert_within(plan.upper, optimum, tolerance);
                assert_within(plan.lower, optimum, tolerance);
            }
        }
    }
    Ok(())
}

#[test]
fn a_far_point_in_both_clouds_leaves_sinkhorn_right_or_refused() -> Result<()> {
    let solve = |far: f64| divergence(&Sinkhorn::converged(), &with_far_point(8, far, 0)?, &with_far_point(8, far, 1)?);
    let expected = solve(2.0)?.0;
    assert_within(solve(30.0)?.0, expected, 0.01);
    for far in [1e3, 5e6, 1e12] {
        match solve(far) {
            Ok((value, _)) => assert_within(value, expected, 0.01),
            Err(error) => assert!(error.to_string().contains("only known to lie between"), "{error}"),
        }
    }
    Ok(())
}

#[test]
fn costs_that_f64_cannot_resolve_are_an_error() -> Result<()> {
    // The far point is so light that it costs about as much as all others.
    let (x, y) = ((with_far_point(8, 1e9, 0)? - 1e9)?, (normal([8, 3], 1) * 0.03)?);
    let weights = Tensor::from_fn([9], |index| if index < 8 { 1.0 } else { 1e-20 })?;
    let error = plan(&Emd::approximate().distance(Distance::Squared).weights(weights, None), &x, &y).unwrap_err();
    assert!(error.to_string().contains("only known to lie between"), "{error}");
    let error = plan(&Emd::exact(), &(normal([4, 3], 0) * 1e-200)?, &(normal([4, 3], 1) * 1e-200)?).unwrap_err();
    assert!(error.to_string().contains("scale them up"), "{error}");
    Ok(())
}

#[test]
fn weights_that_differ_by_rounding_alone_give_nearly_zero() -> Result<()> {
    let (x, weights) = (normal([200, 3], 0), normal([200], 1).abs()?);
    let plan = plan(&Emd::exact().weights(weights.clone(), (weights.flip(0)? * 3.0)?), &x, &x.flip(0)?)?;
    assert!(plan.upper < 1e-14, "{plan:?}");
    Ok(())
}
