use autograd::{Result, Tape, Tensor, Var};
use ops_pointcloud::{
    Batch, Chamfer, Distance, EmptySlots, FarthestPoints, Metrics, Neighbours, PointReduction, Start, ball_query,
    chamfer, gather, group, interpolate, knn, max_pool, nndistance, sample_mesh, to_unit_ball,
};
use tensor_core::memory::Account;
use tensor_core::{DType, Device, ErrorKind};

use super::{assert_like_cpu, assert_refused, batch, with_coordinate};
use crate::clouds::Kind;

const TOLERANCE: f64 = 1e-12;

fn results<'t>(found: impl IntoIterator<Item = Neighbours<'t>>) -> Result<(Vec<Var<'t>>, Vec<Tensor>)> {
    Ok(found.into_iter().map(|found| (found.distances, found.indices)).unzip())
}

fn pair(kind: Kind, count: usize, [n, m]: [usize; 2], dimension: usize) -> [Tensor; 2] {
    [batch(kind, [count, n, dimension], 1), batch(kind, [count, m, dimension], 2)]
}

#[test]
#[ignore = "needs a CUDA device"]
fn nearest_points_and_their_ties() {
    let device = Device::cuda(0).unwrap();
    for (kind, dimension) in [(Kind::Uniform, 3), (Kind::Lattice, 3), (Kind::Duplicated, 5), (Kind::Collapsed, 1)] {
        assert_like_cpu(device, &pair(kind, 2, [131, 530], dimension), TOLERANCE, |[x, y]| {
            results(nndistance(Batch::ragged(x, [131, 7]), Batch::ragged(y, [530, 513]))?)
        });
    }
    let singles = pair(Kind::Lattice, 1, [40, 1100], 3).map(|points| points.to_dtype(DType::F32).unwrap());
    assert_like_cpu(device, &singles, 1e-6, |[x, y]| results(nndistance(x, y)?));
}

#[test]
#[ignore = "needs a CUDA device"]
fn several_neighbours_in_order() {
    let device = Device::cuda(0).unwrap();
    for (kind, distance) in
        [(Kind::Uniform, Distance::Euclidean), (Kind::Lattice, Distance::Squared), (Kind::Lattice, Distance::Manhattan)]
    {
        for k in [1, 5, 32, 33, 80] {
            assert_like_cpu(device, &pair(kind, 2, [9, 75], 3), TOLERANCE, |[x, y]| {
                let (x, y) = (Batch::ragged(x, [9, 4]), Batch::ragged(y, [75, 32]));
                results([knn(x.clone(), y.clone(), k, distance)?, ball_query(x, y, k, 0.75)?])
            });
        }
    }
}

#[test]
#[ignore = "needs a CUDA device"]
fn farthest_points() {
    let device = Device::cuda(0).unwrap();
    for (kind, dimension) in [(Kind::Uniform, 3), (Kind::Lattice, 2), (Kind::Duplicated, 3)] {
        assert_like_cpu(device, &[batch(kind, [3, 150, dimension], 0)], 0.0, |[x]| {
            let sampler = FarthestPoints::ragged([20, 9, 3]).start(Start::Random);
            Ok((vec![], vec![sampler.sample(Batch::ragged(x, [150, 5, 0]))?]))
        });
    }
}

#[test]
#[ignore = "needs a CUDA device"]
fn chamfer_with_its_options_on_strided_clouds() {
    let device = Device::cuda(0).unwrap();
    let [x, y] = pair(Kind::Uniform, 3, [3, 3], 21);
    let inputs = [x, y, batch(Kind::Uniform, [3, 21, 3], 3), batch(Kind::Uniform, [3, 21, 3], 4)];
    assert_like_cpu(device, &inputs, TOLERANCE, |[x, y, of_x, of_y]| {
        let (x, y) = (Batch::ragged(x.transpose(1, 2)?, [21, 0, 5]), Batch::ragged(y.transpose(1, 2)?, [9, 4, 21]));
        let both = Chamfer::new().weights([1.0, 2.0, 0.5]).loss_with_normals(x.clone(), y.clone(), [of_x, of_y])?;
        let largest = Chamfer::new().distance(Distance::Manhattan).point_reduction(PointReduction::Max);
        let terms = Chamfer::new().single_directional(true).terms(x.clone(), y.clone())?;
        Ok((vec![both.points, both.normals, largest.loss(x, y)?, terms.from_x], vec![]))
    });
}

#[test]
#[ignore = "needs a CUDA device"]
fn layers_and_metrics() {
    let device = Device::cuda(0).unwrap();
    let [x, y] = pair(Kind::Uniform, 2, [12, 40], 3);
    assert_like_cpu(device, &[x, y, batch(Kind::Uniform, [2, 40, 5], 3)], TOLERANCE, |[x, y, features]| {
        let ragged = Batch::ragged(y.clone(), [40, 2]);
        let near = ball_query(x.clone(), ragged.clone(), 4, 0.4)?.indices;
        let metrics = Metrics::new(x.clone(), ragged.clone())?;
        let outputs = vec![
            group(x.clone(), features.clone(), &near, EmptySlots::RepeatFirst)?,
            interpolate(x, ragged, features.clone(), 3)?,
            max_pool(Batch::ragged(features, [40, 2]))?,
            metrics.cd_l1()?,
            metrics.density_aware(10.0, 0.5)?,
        ];
        let ball = to_unit_ball(Batch::ragged(y.value().clone(), [40, 2]))?;
        Ok((outputs, vec![ball.points, metrics.hausdorff()?, metrics.f_score(0.2)?.f_score]))
    });
}

#[test]
#[ignore = "needs a CUDA device"]
fn a_nan_spoils_only_its_pair_and_empty_clouds_have_no_neighbours() {
    let device = Device::cuda(0).unwrap();
    let [x, y] = pair(Kind::Uniform, 3, [4, 5], 3);
    // The infinity lies in padding.
    let spoiled = [with_coordinate(&x, 13, f64::NAN), with_coordinate(&y, 44, f64::INFINITY)];
    assert_like_cpu(device, &spoiled, TOLERANCE, |[x, y]| {
        let (x, y) = (Batch::ragged(x, [4, 3, 4]), Batch::ragged(y, [5, 2, 4]));
        results(nndistance(x.clone(), y.clone())?.into_iter().chain([knn(x, y, 3, Distance::Squared)?]))
    });
    for (count, sizes) in [(0, [4, 5]), (2, [0, 5]), (2, [4, 0])] {
        assert_like_cpu(device, &pair(Kind::Uniform, count, sizes, 3), TOLERANCE, |[x, y]| {
            let near = knn(x.clone(), y.clone(), 2, Distance::Squared)?;
            let sample = FarthestPoints::new(2).sample(x.clone())?;
            Ok((vec![chamfer(x, y.clone())?, gather(y, &near.indices)?, near.distances], vec![sample]))
        });
    }
}

#[test]
#[ignore = "needs a CUDA device"]
fn bad_input_is_refused() -> Result<()> {
    let device = Device::cuda(0)?;
    let (tape, points) = (Tape::new(), batch(Kind::Uniform, [2, 4, 3], 0));
    let x = tape.input(points.to_device(device)?);
    assert_refused(chamfer(x.clone(), tape.input(points.clone())), "cuda:0 and cpu");
    assert_refused(gather(x.clone(), &Tensor::from_vec(vec![-1i64, 4], [2])?.to_device(device)?), "0..4, got 4");
    let spoiled = tape.input(with_coordinate(&points, 20, f64::NAN).to_device(device)?);
    assert_refused(ball_query(x.clone(), spoiled, 1, 1.0), "point 2 of cloud 1 of y");
    let faces = Tensor::from_vec(vec![0i64, 1, 2], [1, 3])?.to_device(device)?;
    assert_refused(sample_mesh(x.select(0, 0)?, &faces, 1), "no kernel");
    Ok(())
}

#[test]
#[ignore = "needs a CUDA device"]
fn memory_is_linear_and_running_out_is_an_error() -> Result<()> {
    let device = Device::cuda(0)?;
    let clouds = pair(Kind::Uniform, 1, [300, 300], 3);
    let run = |account: &Account| {
        account.run(|| {
            let tape = Tape::new();
            chamfer(tape.watch(clouds[0].to_device(device)?), tape.watch(clouds[1].to_device(device)?))?
                .backward()
                .map(drop)
        })
    };
    let account = Account::new(device);
    run(&account)?;
    let peak = account.usage().peak;
    assert!(peak <= 160 * 600, "{peak}");
    account.set_budget(Some(peak - 1));
    assert_eq!(run(&account).unwrap_err().kind(), ErrorKind::OutOfMemory);
    assert_eq!(account.usage().live, 0);
    Ok(())
}

/// One batch has few indices for its rows, and the other so many that sums in f32 would be 10⁻⁴ off.
#[test]
#[ignore = "needs a CUDA device"]
fn gathered_rows_add_their_gradients_in_f64() -> Result<()> {
    let device = Device::cuda(0)?;
    let few = Tensor::from_vec(vec![70i64, -1, 70, 3, 0, 3], [2, 3])?;
    for indices in [few, Tensor::zeros([2, 20_000], DType::I64)?] {
        assert_like_cpu(device, &[batch(Kind::Uniform, [2, 2, 80], 0).to_dtype(DType::F32)?], 1e-7, |[x]| {
            let (indices, x) = (indices.to_device(x.device())?, x.transpose(1, 2)?);
            Ok((vec![gather(x.clone(), &indices)?, gather(x, &indices)?], vec![]))
        });
    }
    Ok(())
}

/// On a real GPU, clouds must be larger than these to be searched through boxes. There the workloads check that.
#[test]
#[ignore = "needs a CUDA device"]
fn boxes_change_no_neighbour() {
    let device = Device::cuda(0).unwrap();
    for kind in [Kind::Lattice, Kind::Duplicated, Kind::Collapsed, Kind::Collinear, Kind::Far, Kind::Outliers] {
        assert_like_cpu(device, &pair(kind, 1, [2050, 2100], 3), TOLERANCE, |[x, y]| results(nndistance(x, y)?));
    }
    let [x, y] = pair(Kind::Sphere, 4, [2048, 2049], 3);
    assert_like_cpu(device, &[with_coordinate(&x, 3 * 2048 + 1, f64::NAN), y], TOLERANCE, |[x, y]| {
        results(nndistance(Batch::ragged(x, [1025, 40, 0, 33]), Batch::ragged(y, [2049, 50, 9, 1]))?)
    });
}
