//! Clouds of every awkward kind, and the plain arithmetic that results are held to.

use autograd::{Result, Tensor};
use ops_pointcloud::Distance;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tensor_core::{DType, Float, Keep, RandomStream};

#[derive(Clone, Copy, Debug)]
pub(crate) enum Kind {
    Uniform,
    /// Full of exact ties.
    Lattice,
    Duplicated,
    Collapsed,
    /// A blob so small that distances from afar differ only by rounding.
    Speck,
    Blob,
    Collinear,
    Sphere,
    Far,
    Outliers,
}

pub(crate) const KINDS: [Kind; 10] = {
    use Kind::*;
    [Uniform, Lattice, Duplicated, Collapsed, Speck, Blob, Collinear, Sphere, Far, Outliers]
};

pub(crate) fn kinds() -> impl Strategy<Value = Kind> {
    prop::sample::select(&KINDS)
}

pub(crate) fn config(cases: u32) -> ProptestConfig {
    ProptestConfig { cases, rng_seed: RngSeed::Fixed(0), failure_persistence: None, ..ProptestConfig::default() }
}

/// f64 points of the shape `[count, dimension]`.
pub(crate) fn cloud(kind: Kind, [count, dimension]: [usize; 2], random: &mut RandomStream) -> Result<Tensor> {
    let points = (random.uniform([count, dimension], DType::F64)? - 0.5)?;
    match kind {
        Kind::Uniform => Ok(points),
        Kind::Lattice => (points * 6.0)?.round()? / 4.0,
        Kind::Duplicated => points.index_select(0, &random.integers([count], 0..count.min(5) as i64)?),
        Kind::Collapsed => points * 0.0,
        Kind::Speck => points * 1e-7,
        Kind::Blob => points * 1e-3,
        Kind::Collinear => points.narrow(1, ..1)?.repeat([1, dimension]),
        Kind::Sphere => &points / points.norm_over(Keep(1))?,
        Kind::Far => points + 1e4,
        Kind::Outliers => points.map(|value| if value > 0.48 { 1e5 * value } else { value }),
    }
}

pub(crate) fn normal<const N: usize>(shape: [usize; N], seed: u64) -> Tensor {
    RandomStream::new(seed).normal(shape, DType::F64).unwrap()
}

pub(crate) fn rows<T: Float>(points: &Tensor) -> Vec<Vec<T>> {
    points.to_vec::<T>().unwrap().chunks(points.length(-1).unwrap()).map(<[T]>::to_vec).collect()
}

pub(crate) fn measure<T: Float>(distance: Distance, x: &[T], y: &[T]) -> T {
    let differences = x.iter().zip(y).map(|(&x, &y)| x - y);
    match distance {
        Distance::Manhattan => differences.map(T::abs).sum(),
        Distance::Squared => differences.map(|difference| difference * difference).sum(),
        _ => measure(Distance::Squared, x, y).sqrt(),
    }
}

#[track_caller]
pub(crate) fn assert_close(got: &Tensor, want: &[f64]) {
    let got = got.to_vec::<f64>().unwrap();
    let is_close = |(got, want): (&f64, &f64)| (got - want).abs() <= 1e-7 || (got.is_nan() && want.is_nan());
    assert!(got.len() == want.len() && got.iter().zip(want).all(is_close), "{got:?} is not {want:?}");
}
