//! Convolutions, pooling and resizing, against loops that follow their definitions.

mod conv;
pub(crate) mod long_sums;
mod outliers;
mod pool;
mod resize;

use autograd::check::scrambled;
use autograd::{Result, Tensor};
use tensor_core::{DType, RandomStream};

fn normal(shape: &[usize], seed: u64) -> Result<Tensor> {
    RandomStream::new(seed).normal(shape, DType::F64)
}

/// A number in `range`.
fn draw(random: &mut RandomStream, range: std::ops::RangeInclusive<usize>) -> usize {
    range.start() + (random.next_f64() * range.clone().count() as f64) as usize
}

/// The same batch with its channels first, last, last in a wider batch, and with awkward strides.
fn layouts(x: &Tensor) -> Result<[Tensor; 4]> {
    let last = |x: &Tensor| x.move_axis(1, -1)?.copy()?.move_axis(-1, 1);
    let half = last(&Tensor::cat(&[x.full_like(f64::NAN)?, x.clone()], 1)?)?.narrow(1, x.shape()[1]..)?;
    Ok([x.contiguous()?, last(x)?, half, scrambled(x)?])
}

/// Every index of a shape, in row-major order.
fn indices(shape: &[usize]) -> Vec<Vec<usize>> {
    shape.iter().fold(vec![Vec::new()], |outer, &length| {
        outer.iter().flat_map(|outer| (0..length).map(move |index| [&outer[..], &[index]].concat())).collect()
    })
}

/// The row-major position of a cell, unless it is outside.
fn position(cell: impl IntoIterator<Item = isize>, sides: &[usize]) -> Option<usize> {
    cell.into_iter().zip(sides).try_fold(0, |position, (index, &side)| {
        usize::try_from(index).ok().filter(|&index| index < side).map(|index| position * side + index)
    })
}

/// `got` must be within `tolerance` times the largest expected value, and finite just where that is.
#[track_caller]
fn assert_close(got: &Tensor, expected: &[f64], tolerance: f64, what: impl std::fmt::Debug) {
    let got: Vec<f64> = got.to_dtype(DType::F64).and_then(|got| got.to_vec()).unwrap();
    let largest =
        expected.iter().filter(|value| value.is_finite()).fold(0.0, |largest: f64, value| largest.max(value.abs()));
    assert_eq!(got.len(), expected.len(), "{what:?}");
    for (index, (got, expected)) in got.iter().zip(expected).enumerate() {
        let is_close =
            got == expected || (got - expected).abs() <= tolerance * largest || (got.is_nan() && expected.is_nan());
        assert!(is_close, "element {index} is {got}, not {expected}, in {what:?}");
    }
}

#[track_caller]
fn assert_fails<T: std::fmt::Debug>(result: Result<T>, expected: &str) {
    let message = result.unwrap_err().to_string();
    assert!(message.contains(expected), "`{message}` does not say `{expected}`");
}
