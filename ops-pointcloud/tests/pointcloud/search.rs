//! Every search gives exactly what brute force gives, indices included.

use autograd::{Result, Tape, Tensor};
use ops_pointcloud::{Chamfer, Distance, FarthestPoints, Neighbours, Start, ball_query, knn, nndistance};
use proptest::prelude::*;
use tensor_core::cpu::{parallel, simd};
use tensor_core::{DType, Float, Keep, RandomStream};

use crate::clouds::{Kind, cloud, config, kinds, measure, rows};

/// Some dimensions have kernels of their own, and the last is searched without boxes.
fn dimensions() -> impl Strategy<Value = usize> {
    prop::sample::select(&[1, 2, 3, 3, 3, 5, 9])
}

fn pair<T: Float>(kinds: [Kind; 2], sizes: [usize; 2], dimension: usize, seed: u64) -> Result<[Tensor; 2]> {
    let mut random = RandomStream::new(seed);
    let mut make = |side: usize| cloud(kinds[side], [sizes[side], dimension], &mut random)?.to_dtype(T::DTYPE);
    Ok([make(0)?, make(1)?])
}

fn slots<T: Float>(found: &Neighbours) -> Result<Vec<(T, i64)>> {
    Ok(found.distances.to_vec()?.into_iter().zip(found.indices.to_vec()?).collect())
}

/// Each target's distance from a query, with its index.
fn all<T: Float>(distance: Distance, query: &[T], targets: &[Vec<T>]) -> impl Iterator<Item = (T, i64)> {
    targets.iter().map(move |target| measure(distance, query, target)).zip(0..)
}

fn nearest<T: Float>(distance: Distance, query: &[T], targets: &[Vec<T>]) -> (T, i64) {
    all(distance, query, targets).reduce(|best, next| if next.0 < best.0 { next } else { best }).unwrap()
}

/// Checks every `step`-th point of both clouds.
fn check_nearest<T: Float>(clouds: [Tensor; 2], step: usize) -> Result<()> {
    let (tape, points) = (Tape::inference(), clouds.each_ref().map(rows::<T>));
    let [x, y] = clouds.map(|cloud| tape.input(cloud));
    let expected = |side: usize, distance| -> Vec<_> {
        points[side].iter().step_by(step).map(|query| nearest(distance, query, &points[1 - side])).collect()
    };
    let squared = [expected(0, Distance::Squared), expected(1, Distance::Squared)];
    let manhattan: Vec<T> = expected(0, Distance::Manhattan).into_iter().map(|(distance, _)| distance).collect();
    for level in simd::levels() {
        for (found, expected) in simd::with_level(level, || nndistance(x.clone(), y.clone()))?.iter().zip(&squared) {
            assert_eq!(&slots::<T>(found)?.into_iter().step_by(step).collect::<Vec<_>>(), expected);
        }
        let chamfer = Chamfer::new().distance(Distance::Manhattan).single_directional(true);
        let terms = simd::with_level(level, || chamfer.terms(x.clone(), y.clone()))?.from_x.to_vec::<T>()?;
        assert_eq!(terms.into_iter().step_by(step).collect::<Vec<_>>(), manhattan);
    }
    Ok(())
}

fn check_several<T: Float>(clouds: [Tensor; 2], k: usize, distance: Distance, radius: f64) -> Result<()> {
    let (tape, [queries, targets]) = (Tape::inference(), clouds.each_ref().map(rows::<T>));
    let [x, y] = clouds.map(|cloud| tape.input(cloud));
    let first_k = |found: Vec<(T, i64)>| found.into_iter().chain(std::iter::repeat((T::zero(), -1))).take(k);
    let limit = T::from_f64(radius) * T::from_f64(radius);
    let (mut nearest, mut within) = (Vec::new(), Vec::new());
    for query in &queries {
        let mut sorted: Vec<_> = all(distance, query, &targets).collect();
        sorted.select_nth_unstable_by(k.min(targets.len() - 1), |a, b| a.partial_cmp(b).unwrap());
        sorted.truncate(k);
        sorted.sort_by(|a, b| a.partial_cmp(b).unwrap());
        nearest.extend(first_k(sorted));
        within.extend(first_k(all(Distance::Squared, query, &targets).filter(|(d, _)| *d < limit).collect()));
    }
    for level in simd::levels() {
        assert_eq!(slots::<T>(&simd::with_level(level, || knn(x.clone(), y.clone(), k, distance))?)?, nearest);
        assert_eq!(slots::<T>(&simd::with_level(level, || ball_query(x.clone(), y.clone(), k, radius))?)?, within);
    }
    Ok(())
}

fn check_farthest<T: Float>(cloud: Tensor, k: usize) -> Result<()> {
    let (tape, points) = (Tape::inference(), rows::<T>(&cloud));
    let (start, mut gaps, mut expected) = (points.len() / 2, vec![T::infinity(); points.len()], vec![-1; k]);
    let mut newest = start;
    for place in expected.iter_mut().take(points.len()) {
        (*place, gaps[newest]) = (newest as i64, -T::one());
        gaps.iter_mut()
            .zip(all(Distance::Squared, &points[newest], &points))
            .for_each(|(gap, (d, _))| *gap = gap.min(d));
        newest = (0..points.len()).fold(0, |best, next| if gaps[next] > gaps[best] { next } else { best });
    }
    for level in simd::levels() {
        let sampler = FarthestPoints::new(k).start(Start::Index(start));
        assert_eq!(simd::with_level(level, || sampler.sample(tape.input(cloud.clone())))?.to_vec::<i64>()?, expected);
    }
    Ok(())
}

proptest! {
    #![proptest_config(config(60))]

    #[test]
    fn nearest_points(kinds in [kinds(), kinds()], sizes in [1..900usize, 1..900usize], d in dimensions(), seed: u64) {
        check_nearest::<f32>(pair::<f32>(kinds, sizes, d, seed)?, 1)?;
        check_nearest::<f64>(pair::<f64>(kinds, sizes, d, seed)?, 3)?;
    }

    #[test]
    fn several_points(
        kinds in [kinds(), kinds()],
        sizes in [1..200usize, 1..300usize],
        d in dimensions(),
        k in 1..40usize,
        distance in prop::sample::select(&[Distance::Squared, Distance::Manhattan]),
        seed: u64,
    ) {
        check_several::<f32>(pair::<f32>(kinds, sizes, d, seed)?, k, distance, 0.5)?;
        check_several::<f64>(pair::<f64>(kinds, sizes, d, seed)?, k, distance, 0.5)?;
    }

    #[test]
    fn farthest_points(kind in kinds(), size in 1..400usize, d in dimensions(), k in 1..120usize, seed: u64) {
        let points = cloud(kind, [size, d], &mut RandomStream::new(seed))?;
        check_farthest::<f32>(points.to_dtype(DType::F32)?, k)?;
        check_farthest::<f64>(points, k)?;
    }
}

/// These spheres have more leaves than a packet may scan, so the filter answers.
#[test]
fn points_in_the_middle_of_a_large_sphere() -> Result<()> {
    for (kind, dimension) in
        [(Kind::Collapsed, 3), (Kind::Speck, 3), (Kind::Blob, 3), (Kind::Lattice, 3), (Kind::Speck, 2)]
    {
        check_nearest::<f32>(pair::<f32>([kind, Kind::Sphere], [300, 9000], dimension, 1)?, 2)?;
        check_nearest::<f64>(pair::<f64>([kind, Kind::Sphere], [300, 9000], dimension, 2)?, 7)?;
    }
    Ok(())
}

/// From the middle of a diamond all points are equally near by the Manhattan distance, as those of a sphere are by the
/// others. The balls just reach the sphere, and their targets are in two trees. In the second shape each point has copies.
#[test]
fn several_points_in_the_middle_of_a_hollow_shape() -> Result<()> {
    for (kind, dimension, k) in [(Kind::Collapsed, 3, 3), (Kind::Speck, 2, 1), (Kind::Blob, 3, 7), (Kind::Blob, 2, 40)]
    {
        let [x, sphere] = pair::<f64>([kind, Kind::Sphere], [100, 24_000], dimension, 1)?;
        for sphere in [sphere.clone(), sphere.narrow(0, ..4800)?.repeat([5, 1])?] {
            let diamond = (&sphere / sphere.clone().abs()?.sum_over(Keep(1))?)?;
            let narrow = |y: &Tensor| Result::<_>::Ok([x.to_dtype(DType::F32)?, y.to_dtype(DType::F32)?]);
            check_several::<f32>(narrow(&sphere)?, k, Distance::Squared, 0.9995)?;
            check_several::<f64>([x.clone(), diamond.clone()], k, Distance::Manhattan, 0.58)?;
            let [x, diamond] = narrow(&diamond)?;
            check_nearest::<f32>([(x.repeat([3, 1])? * 30.0)?, diamond.narrow(0, ..9000)?], 7)?;
        }
    }
    Ok(())
}

/// A packet's answers lie hundreds of leaves apart, so its queries search singly.
#[test]
fn scattered_points_against_a_dense_line() -> Result<()> {
    check_nearest::<f32>(pair::<f32>([Kind::Sphere, Kind::Collinear], [300, 30_000], 3, 1)?, 3)?;
    check_nearest::<f64>(pair::<f64>([Kind::Uniform, Kind::Collinear], [300, 30_000], 2, 2)?, 7)
}

/// The targets are in two trees. Some balls are full after the first, some after the second, and some never.
#[test]
fn balls_in_a_large_cloud() -> Result<()> {
    let mut random = RandomStream::new(0);
    let mut spread = |size: usize| random.normal([size, 3], DType::F32)? * 3.0;
    check_several::<f32>([spread(70)?, spread(30_000)?], 12, Distance::Squared, 0.5)
}

#[test]
fn distances_that_overflow_tie_at_infinity() -> Result<()> {
    let [x, y] = pair::<f32>([Kind::Uniform, Kind::Sphere], [300, 400], 3, 0)?;
    check_nearest::<f32>([(x * 1e20)?, (y * 3e38)?], 1)
}

#[test]
fn threads_change_no_bit_of_chamfer() -> Result<()> {
    let [x, y] = pair::<f32>([Kind::Blob, Kind::Uniform], [20_000, 9000], 3, 0)?;
    let run = || {
        let tape = Tape::new();
        let x = tape.watch(x.clone());
        let loss = ops_pointcloud::chamfer(x.clone(), tape.input(y.clone()))?;
        Result::<_>::Ok((loss.item::<f32>()?, loss.backward()?.of(&x)?.to_vec::<f32>()?))
    };
    assert_eq!(parallel::with_threads(1, run)?, run()?);
    Ok(())
}
