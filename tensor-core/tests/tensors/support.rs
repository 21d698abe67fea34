//! Random tensors with random strides, and comparisons with ndarray.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use tensor_core::ndarray::{ArrayD, ArrayViewD};
use tensor_core::{DType, RandomStream, Result, SliceItem, Tensor};

pub(crate) fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(0), failure_persistence: None, ..Config::default() }
}

/// Mostly short axes, sometimes an empty one, and at most one that is longer than a kernel's block.
pub(crate) fn shapes(ranks: std::ops::RangeInclusive<usize>) -> impl Strategy<Value = Vec<usize>> {
    let lengths = prop::collection::vec(prop_oneof![1 => Just(0usize), 30 => 1usize..5], ranks);
    let long = prop_oneof![4 => Just(None), 2 => (30usize..70).prop_map(Some), 1 => (1000usize..1100).prop_map(Some)];
    (lengths, long, any::<prop::sample::Index>()).prop_map(|(mut shape, long, axis)| {
        if let (Some(long), 1..=5) = (long, shape.len()) {
            *axis.get_mut(&mut shape) = long;
        }
        shape
    })
}

pub(crate) fn below(random: &mut RandomStream, count: usize) -> usize {
    (random.next_f64() * count as f64) as usize
}

pub(crate) fn shuffled(random: &mut RandomStream, count: usize) -> Result<Vec<usize>> {
    Ok(random.permutation(count)?.to_vec::<i64>()?.into_iter().map(|index| index as usize).collect())
}

/// Normal `f64`s whose axes may be reordered, stepped, reversed and broadcast.
pub(crate) fn strided(random: &mut RandomStream, shape: &[usize]) -> Result<Tensor> {
    strided_from(random, shape, Ok)
}

/// Like [`strided`], over what `prepare` makes of the storage.
pub(crate) fn strided_from(
    random: &mut RandomStream,
    shape: &[usize],
    prepare: impl FnOnce(Tensor) -> Result<Tensor>,
) -> Result<Tensor> {
    let plainness = below(random, 4);
    let order = if plainness == 0 { (0..shape.len()).collect() } else { shuffled(random, shape.len())? };
    let step = |random: &mut RandomStream| {
        if plainness <= 1 { 1 } else { [1, 1, 1, 2, -1, -2, 0][below(random, 7)] }
    };
    let steps: Vec<isize> = order.iter().map(|_| step(random)).collect();
    let stored =
        order.iter().zip(&steps).map(|(&axis, &step)| if step == 0 { 1 } else { shape[axis] * step.unsigned_abs() });
    let items =
        steps.iter().map(|&step| SliceItem::Slice { start: 0, end: None, step: if step == 0 { 1 } else { step } });
    let mut inverse: Vec<usize> = (0..shape.len()).collect();
    inverse.sort_by_key(|&axis| order[axis]);
    prepare(random.normal(stored.collect::<Vec<_>>(), DType::F64)?)?
        .slice(items.collect::<Vec<_>>())?
        .permute(inverse)?
        .expand(shape)
}

/// A shape that broadcasts to `shape`.
pub(crate) fn narrower(random: &mut RandomStream, shape: &[usize]) -> Vec<usize> {
    let first = if below(random, 2) == 0 { 0 } else { below(random, shape.len() + 1) };
    shape[first..].iter().map(|&length| if below(random, 4) == 0 { 1 } else { length }).collect()
}

/// The elements as ndarray itself reads them from the storage.
pub(crate) fn array(x: &Tensor) -> ArrayD<f64> {
    x.to_dtype(DType::F64).unwrap().as_ndarray::<f64>().unwrap().to_owned()
}

#[track_caller]
pub(crate) fn assert_near(got: &Tensor, want: ArrayViewD<f64>, tolerance: f64) {
    let got = array(got);
    assert_eq!(got.shape(), want.shape());
    for (&got, &want) in got.iter().zip(&want) {
        let is_near = got == want || (got - want).abs() <= tolerance * want.abs().clamp(1.0, f64::MAX);
        assert!(is_near || (got.is_nan() && want.is_nan()), "got {got}, want {want}");
    }
}

#[track_caller]
pub(crate) fn assert_values(got: Result<Tensor>, want: &[f64]) {
    let got = got.unwrap();
    assert_near(&got, ArrayViewD::from_shape(&got.shape()[..], want).unwrap(), 1e-14);
    assert_eq!(got.len(), want.len());
}

pub(crate) fn vector(values: &[f64]) -> Tensor {
    Tensor::from_slice(values, [values.len()]).unwrap()
}

pub(crate) fn counting(shape: &[usize]) -> Tensor {
    Tensor::from_fn(shape, |index| index as f64).unwrap()
}
