use proptest::prelude::*;
use tensor_core::ndarray::{ArrayD, Axis};
use tensor_core::{DType, Keep, RandomStream, Result, Tensor};

use crate::support::*;

type Case = (fn(&Tensor, &[usize]) -> Result<Tensor>, fn(&[f64]) -> f64);

fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

fn squared_deviations(values: &[f64]) -> f64 {
    let mean = mean(values);
    values.iter().map(|value| (value - mean).powi(2)).sum()
}

const CASES: [Case; 12] = [
    (|x, axes| x.sum_over(axes), |values| values.iter().sum()),
    (|x, axes| x.mean_over(axes), mean),
    (|x, axes| x.clone().tanh()?.product_over(axes), |values| values.iter().map(|value| value.tanh()).product()),
    (|x, axes| x.norm_over(axes), |values| values.iter().map(|value| value * value).sum::<f64>().sqrt()),
    (|x, axes| x.log_sum_exp_over(axes), |values| values.iter().map(|value| value.exp()).sum::<f64>().ln()),
    (|x, axes| x.variance_with(axes, 0), |values| squared_deviations(values) / values.len() as f64),
    (|x, axes| x.std_over(axes), |values| (squared_deviations(values) / values.len().saturating_sub(1) as f64).sqrt()),
    (|x, axes| x.greater(1)?.sum_over(axes), |values| values.iter().filter(|&&value| value > 1.0).count() as f64),
    (|x, axes| x.greater(1)?.any_over(axes), |values| values.iter().any(|&value| value > 1.0).into()),
    (|x, axes| x.less(1)?.all_over(axes), |values| values.iter().all(|&value| value < 1.0).into()),
    (|x, axes| x.max_over(axes), |values| values.iter().copied().fold(f64::MIN, f64::max)),
    (|x, axes| x.min_over(axes), |values| values.iter().copied().fold(f64::MAX, f64::min)),
];

/// Applies `reduce` to the inputs of each output.
fn oracle(x: &Tensor, axes: &[usize], reduce: fn(&[f64]) -> f64) -> ArrayD<f64> {
    let kept: Vec<usize> = (0..x.rank()).filter(|axis| !axes.contains(axis)).collect();
    let mut shape: Vec<usize> = kept.iter().map(|&axis| x.shape()[axis]).collect();
    shape.push(axes.iter().map(|&axis| x.shape()[axis]).product());
    let values = array(x).permuted_axes([&kept[..], axes].concat()).iter().copied().collect();
    ArrayD::from_shape_vec(shape, values).unwrap().map_axis(Axis(kept.len()), |line| reduce(&line.to_vec()))
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn reductions_match_plain_loops(shape in shapes(0..=6), seed: u64) {
        let random = &mut RandomStream::new(seed);
        let x = strided(random, &shape)?;
        let axes = &shuffled(random, shape.len())?[..below(random, shape.len() + 1)];
        let is_empty = axes.iter().any(|&axis| shape[axis] == 0);
        for (op, reduce) in &CASES[..if is_empty { 10 } else { 12 }] {
            assert_near(&op(&x, axes)?, oracle(&x, axes, *reduce).view(), 1e-11);
        }
        prop_assert_eq!(x.max_over(axes).is_err(), is_empty);
        prop_assert_eq!(x.sum_over(Keep(axes))?.rank(), x.rank());
    }
}

#[test]
fn many_short_rows_match_plain_loops_also_beside_other_columns() -> Result<()> {
    for (rows, pitch, columns) in [(1024, 3, 0..3), (70_001, 5, 0..5), (30_011, 32, 16..32), (1500, 12, 1..4)] {
        let x = RandomStream::new(0).normal([rows, pitch], DType::F64)?.narrow(1, columns)?;
        for (op, reduce) in [CASES[0], CASES[7], CASES[10]] {
            assert_near(&op(&x, &[0])?, oracle(&x, &[0], reduce).view(), 1e-11);
        }
    }
    Ok(())
}

#[test]
fn reductions_that_are_cut_into_parts_match_plain_loops() -> Result<()> {
    let x = RandomStream::new(0).normal([3, 700, 301], DType::F64)?;
    for axes in [&[0][..], &[1], &[2], &[0, 1], &[1, 2], &[0, 2], &[0, 1, 2]] {
        for (op, reduce) in [CASES[0], CASES[10]] {
            assert_near(&op(&x, axes)?, oracle(&x, axes, reduce).view(), 1e-11);
        }
    }
    Ok(())
}

#[test]
fn long_sums_keep_their_accuracy_in_f32() -> Result<()> {
    let (count, tenth) = (20_000_000, f64::from(0.1f32));
    let x = Tensor::scalar(0.1f32)?.expand([count])?;
    let product = x.narrow(0, ..count / 4)?.matmul(&x.narrow(0, ..count / 4)?)?;
    for (got, want) in [
        (x.sum()?, count as f64 * tenth),
        (x.reshape([count / 10, 10])?.sum_over(0)?.select(0, 3)?, count as f64 * tenth / 10.0),
        (x.narrow(0, ..count / 4)?.cumsum(0)?.select(0, count / 4 - 1)?, count as f64 * tenth / 4.0),
        (product, count as f64 * tenth * tenth / 4.0),
    ] {
        assert!((got.item::<f64>()? / want - 1.0).abs() < 5e-6, "got {got}, want {want}");
    }
    Ok(())
}

#[test]
fn edge_cases_follow_pytorch() {
    let with_nan = (counting(&[100]) / counting(&[100]).flip(0).unwrap().minimum(counting(&[100]))).unwrap();
    assert_values(with_nan.max(), &[f64::NAN]);
    assert_values(with_nan.flip(0).unwrap().min(), &[f64::NAN]);
    assert_values(vector(&[]).mean(), &[f64::NAN]);
    assert_values(vector(&[]).product(), &[1.0]);
    assert_values(vector(&[1.0]).variance(), &[f64::NAN]);
    assert_values(vector(&[1e9 + 1.0, 1e9 + 3.0]).variance(), &[2.0]);
    assert_values(vector(&[f64::NEG_INFINITY; 2]).log_sum_exp(), &[f64::NEG_INFINITY]);
    assert_values(vector(&[1e4, 1e4]).log_sum_exp(), &[1e4 + 2f64.ln()]);
    assert_values(counting(&[2, 2, 3]).sum_to([2, 1]), &[24.0, 42.0]);
}
