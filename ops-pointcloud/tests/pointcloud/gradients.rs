//! Every differentiable op against finite differences, under failing allocations, and on padding and NaN.

use autograd::check::{GradientCheck, sweep_op_allocations};
use autograd::{Result, Tape, Tensor, Var};
use ops_pointcloud::{
    Alignment, Batch, BatchReduction, Chamfer, Distance, Emd, EmptySlots, FarthestPoints, Metrics, PointReduction,
    Sinkhorn, ball_query, estimate_normals, gather, group, interpolate, knn, max_pool, nndistance, sample_mesh,
};
use tensor_core::memory::Account;
use tensor_core::{DType, Device, s};

use crate::clouds::{assert_close, normal};

/// A function of two clouds, which gives a result for each pair.
type Function = for<'t> fn([Var<'t>; 2]) -> Result<Var<'t>>;

fn left(x: Var) -> Batch<Var> {
    Batch::ragged(x, [5, 3])
}

fn right(y: Var) -> Batch<Var> {
    Batch::ragged(y, [4, 6])
}

fn clouds() -> [Tensor; 2] {
    [normal([2, 5, 3], 0), normal([2, 6, 3], 1)]
}

fn chamfer() -> Chamfer {
    Chamfer::new().weights([0.5, 2.0]).batch_reduction(BatchReduction::None)
}

/// The ops that turn a pair with a NaN into NaN.
const LENIENT: [(&str, Function); 11] = [
    ("nndistance", |[x, y]| Var::cat(nndistance(left(x), right(y))?.map(|found| found.distances), 1)),
    ("knn", |[x, y]| Ok(knn(left(x), right(y), 5, Distance::Euclidean)?.distances)),
    ("interpolate", |[x, y]| interpolate(left(x), right(y.clone()), y, 3)),
    ("chamfer", |[x, y]| chamfer().loss(left(x), right(y))),
    ("manhattan chamfer", |[x, y]| chamfer().distance(Distance::Manhattan).loss(left(x), right(y))),
    ("largest term", |[x, y]| chamfer().point_reduction(PointReduction::Max).loss(left(x), right(y))),
    ("normals", |[x, y]| {
        let both = chamfer().loss_with_normals(left(x.clone()), right(y.clone()), [x, y])?;
        both.points + both.normals
    }),
    ("emd", |[x, y]| Ok(Emd::exact().solve(left(x), right(y))?.value)),
    ("squared emd", |[x, y]| Ok(Emd::exact().distance(Distance::Squared).solve(left(x), right(y))?.value)),
    ("sinkhorn", |[x, y]| Ok(Sinkhorn::converged().blur(2.0).tolerance(1e-12).solve(left(x), right(y))?.value)),
    ("rooted sinkhorn", |[x, y]| {
        let sinkhorn = Sinkhorn::converged().distance(Distance::Euclidean).blur(3.0).tolerance(1e-12);
        Ok(sinkhorn.solve(left(x), right(y))?.value)
    }),
];

const OTHERS: [(&str, Function); 8] = [
    ("estimate_normals", |[x, y]| {
        Var::cat([estimate_normals(left(x), 3)?.square()?, estimate_normals(right(y), 4)?.square()?], 1)
    }),
    ("alignment", |[x, y]| {
        let [from, to] = [x.clone(), y.narrow(1, ..5)?].map(|points| Batch::ragged(points, [4, 3]));
        Alignment::new().scales(true).between(from, to)?.apply(x.narrow(1, ..3)?)
    }),
    ("ball_query", |[x, y]| Ok(ball_query(left(x), right(y), 3, 2.0)?.distances)),
    ("cd_l1", |[x, y]| Metrics::new(left(x), right(y))?.cd_l1()),
    ("density_aware", |[x, y]| Metrics::new(left(x), right(y))?.density_aware(0.5, 0.5)),
    ("max_pool", |[x, y]| max_pool(left(x)) * max_pool(right(y))?),
    ("farthest points", |[x, y]| {
        let sampler = FarthestPoints::new(4);
        gather(x.clone(), &sampler.sample(left(x))?)? * gather(y.clone(), &sampler.sample(right(y))?)
    }),
    ("group", |[x, y]| {
        let found = ball_query(left(x.clone()), right(y.clone()), 3, 2.0)?;
        group(x, y, &found.indices, EmptySlots::RepeatFirst)
    }),
];

/// The result and both gradients of its sum.
fn run(function: Function, clouds: [Tensor; 2]) -> Result<[Tensor; 3]> {
    let tape = Tape::new();
    let inputs = clouds.map(|cloud| tape.watch(cloud));
    let result = function(inputs.clone())?;
    let gradients = result.clone().sum()?.backward()?;
    Ok([result.detach()?, gradients.of(&inputs[0])?, gradients.of(&inputs[1])?])
}

#[test]
fn gradients_match_finite_differences() {
    for (name, function) in LENIENT.into_iter().chain(OTHERS) {
        GradientCheck::new().run(clouds(), function).expect(name);
    }
}

#[test]
fn failed_allocations_are_errors() {
    for (name, function) in LENIENT.into_iter().chain(OTHERS).filter(|(name, _)| !name.contains("sinkhorn")) {
        assert!(sweep_op_allocations(clouds(), function).expect(name) > 0);
    }
    let sinkhorn = Sinkhorn::converged().blur(8.0);
    assert!(sweep_op_allocations(clouds(), |[x, y]| Ok(sinkhorn.solve(x, y)?.value)).unwrap() > 0);
}

#[test]
fn padding_is_never_read_and_has_no_gradient() -> Result<()> {
    let [mut x, mut y] = clouds();
    x.slice_assign(s![1, 3.., ..], f64::NAN)?;
    y.slice_assign(s![0, 4.., ..], f64::INFINITY)?;
    for (name, function) in LENIENT.into_iter().chain(OTHERS) {
        let (got, want) = (run(function, [x.clone(), y.clone()])?, run(function, clouds())?);
        for (got, want) in got.iter().zip(&want) {
            assert_eq!(got.to_vec::<f64>()?, want.to_vec::<f64>()?, "{name}");
        }
        assert_eq!(got[1].slice(s![1, 3.., ..])?.norm()?.item::<f64>()?, 0.0, "{name}");
        assert_eq!(got[2].slice(s![0, 4.., ..])?.norm()?.item::<f64>()?, 0.0, "{name}");
    }
    Ok(())
}

#[test]
fn a_nan_spoils_its_own_pair_and_no_other() -> Result<()> {
    let [x, mut y] = clouds();
    y.slice_assign(s![0, 2, 1], f64::NAN)?;
    for (name, function) in LENIENT {
        let (got, want) = (run(function, [x.clone(), y.clone()])?, run(function, clouds())?);
        for (got, want) in got.iter().zip(&want) {
            assert!(got.select(0, 0)?.to_vec::<f64>()?[0].is_nan(), "{name}");
            assert_eq!(got.select(0, 1)?.to_vec::<f64>()?, want.select(0, 1)?.to_vec::<f64>()?, "{name}");
        }
    }
    let tape = Tape::new();
    let [from_x, _] = nndistance(tape.input(x), tape.input(y))?;
    assert_eq!(from_x.indices.select(0, 0)?.to_vec::<i64>()?, [-1; 5]);
    Ok(())
}

#[test]
fn coinciding_points_have_the_slope_zero() -> Result<()> {
    let functions: [Function; 3] = [
        |[x, y]| Chamfer::new().distance(Distance::Euclidean).loss(x, y),
        |[x, y]| Chamfer::new().distance(Distance::Manhattan).loss(x, y),
        |[x, y]| Ok(Emd::exact().solve(x, y)?.value),
    ];
    for function in functions {
        let [_, gradient, _] = run(function, [normal([4, 3], 0), normal([4, 3], 0)])?;
        assert_eq!(gradient.to_vec::<f64>()?, [0.0; 12]);
    }
    Ok(())
}

#[test]
fn gathering_has_second_derivatives() -> Result<()> {
    let indices = Tensor::from_vec(vec![2i64, -1, 2, 0, 1, 1], [2, 3])?;
    GradientCheck::new().order(2).run([normal([2, 3, 2], 0)], |[x]| gather(x, &indices)?.square())
}

#[test]
fn a_few_rows_of_many_have_second_derivatives_in_any_layout() -> Result<()> {
    let indices = Tensor::from_vec(vec![70i64, -1, 70, 3, 0, 3], [2, 3])?;
    let check = GradientCheck::new().order(2);
    check.run([normal([2, 80, 2], 0)], |[x]| gather(x.clone(), &indices)?.square()? * gather(x, &indices.flip(1)?))?;
    check.run([normal([2, 2, 80], 0)], |[x]| gather(x.transpose(1, 2)?, &indices)?.square())?;
    let (tape, strided) = (Tape::inference(), normal([2, 2, 80], 0).transpose(1, 2)?);
    let expected = gather(tape.input(strided.contiguous()?), &indices)?.to_vec()?;
    assert_close(gather(tape.input(strided), &indices)?.value(), &expected);
    Ok(())
}

/// A dense gradient for each read would need room beside the sum.
#[test]
fn row_reads_share_one_gradient() -> Result<()> {
    let (features, account) = (normal([10_000, 4], 0), Account::new(Device::CPU));
    let gradient = account.run(|| {
        let tape = Tape::new();
        let x = tape.watch(features.clone());
        let row = |row: i64| gather(x.clone(), &Tensor::scalar(row)?);
        (1..20).try_fold(row(0)?, |total, next| total + row(next % 10))?.sum()?.backward()?.of(&x)
    })?;
    assert_close(&gradient.slice(s![9..11, 0])?, &[2.0, 0.0]);
    assert!(account.usage().peak < features.len() * 8 * 11 / 10, "{:?}", account.usage());
    Ok(())
}

/// In f32 these sums would be 0.4% off.
#[test]
fn many_terms_add_up_in_one_point() -> Result<()> {
    const COUNT: usize = 400_000;
    let functions: [Function; 4] = [
        |[x, y]| gather(y, &Tensor::zeros([x.length(0)?], DType::I64)?),
        |[x, y]| interpolate(x, y.clone().stop_gradient(), y, 3),
        |[x, y]| Ok(knn(x, y, 1, Distance::Manhattan)?.distances),
        |[x, y]| Ok(Chamfer::new().distance(Distance::Euclidean).single_directional(true).terms(x, y)?.from_x),
    ];
    for function in functions {
        let tape = Tape::new();
        let (x, y) =
            (tape.input(Tensor::zeros([COUNT, 1], DType::F32)?), tape.watch(Tensor::ones([1, 1], DType::F32)?));
        let gradient: f64 = (function([x, y.clone()])? * 0.1)?.sum()?.backward()?.of(&y)?.item()?;
        assert!((gradient / (0.1 * COUNT as f64) - 1.0).abs() < 1e-6, "{gradient}");
    }
    Ok(())
}

#[test]
fn mesh_samples_follow_their_vertices() -> Result<()> {
    let faces = Tensor::from_vec(vec![0i64, 1, 2, 1, 2, 3], [2, 3])?;
    GradientCheck::new().run([normal([4, 3], 0)], |[vertices]| Ok(sample_mesh(vertices, &faces, 9)?.points))?;
    GradientCheck::new().run([normal([4, 3], 0)], |[vertices]| Ok(sample_mesh(vertices, &faces, 9)?.normals))?;
    assert!(sweep_op_allocations([normal([4, 3], 0)], |[vertices]| Ok(sample_mesh(vertices, &faces, 9)?.points))? > 0);
    Ok(())
}
