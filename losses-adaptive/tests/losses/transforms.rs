//! The DCT and the wavelets.

use std::f64::consts::{PI, SQRT_2};

use autograd::check::{GradientCheck, scrambled};
use autograd::{Result, Tape, Tensor};
use losses_adaptive::{Wavelet, dct, inverse_dct, wavelet_transform};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tensor_core::DType;
use tensor_core::cpu::{parallel, simd};

use crate::{assert_close, normal, values};

/// Multiplies the lines along `axis` by the matrix whose entries `entry(output, input)` gives.
fn along(x: &Tensor, axis: usize, entry: impl Fn(usize, usize) -> f64) -> Result<Tensor> {
    let length = x.shape()[axis];
    let matrix = Tensor::from_fn([length, length], |index| entry(index % length, index / length))?;
    x.move_axis(axis, -1)?.matmul(&matrix)?.move_axis(-1, axis)
}

fn check_against_definition(shape: &[usize], axis: usize) -> Result<()> {
    let (tape, x, n) = (Tape::inference(), normal(0, shape), shape[axis] as f64);
    let cosine = |k: usize, j: usize| (PI * k as f64 * (j as f64 + 0.5) / n).cos() * if k == 0 { 1.0 } else { SQRT_2 };
    let want = along(&x, axis, |k, j| cosine(k, j) / n.sqrt())?;
    for (dtype, tolerance) in [(DType::F64, 1e-11), (DType::F32, 1e-5)] {
        let shared = x.to_dtype(dtype)?;
        for input in [shared.clone(), shared.copy()?, scrambled(&shared)?] {
            let coefficients = dct(tape.input(input), axis)?;
            assert_close(coefficients.value(), &want, tolerance);
            assert_close(inverse_dct(coefficients, axis)?.value(), &x, tolerance);
        }
    }
    Ok(())
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 60, rng_seed: RngSeed::Fixed(0), failure_persistence: None, ..Default::default() })]

    #[test]
    fn the_dct_matches_its_definition(outer in 1..40usize, length in 1..70usize, inner in 1..40usize) {
        check_against_definition(&[outer, length, inner], 1).unwrap();
    }
}

#[test]
fn every_kernel_of_the_dct_runs_on_every_instruction_set() -> Result<()> {
    let shapes =
        [[70, 128, 1], [1, 96, 250], [35, 37, 3], [2, 101, 1], [5, 701, 3], [2, 189, 40], [1, 175, 33], [40, 238, 1]];
    for level in simd::levels() {
        simd::with_level(level, || shapes.iter().try_for_each(|shape| check_against_definition(shape, 1)))?;
    }
    Ok(())
}

#[test]
fn few_long_lines_match_the_definition_at_any_length() -> Result<()> {
    let tape = Tape::inference();
    for shape @ [lines, length] in [[1, 2731], [3, 4096], [1, 30_011], [2, 65_536], [1, 100_002], [7, 20_001]] {
        let (x, n) = (normal(0, shape), length as f64);
        for (dtype, tolerance) in [(DType::F64, 1e-11), (DType::F32, 1e-5)] {
            let coefficients = dct(tape.input(x.to_dtype(dtype)?.transpose(0, 1)?.copy()?), 0)?;
            for k in [0, 1, length / 5, length / 2 - 1, length / 2, length / 2 + 1, length - 1] {
                let norm = if k == 0 { 1.0 } else { SQRT_2 } / n.sqrt();
                let cosine = |j: usize| norm * (PI * (k * (2 * j + 1) % (4 * length)) as f64 / (2.0 * n)).cos();
                let want = x.matmul(&Tensor::from_fn([length, 1], cosine)?)?.reshape([lines])?;
                assert_close(&coefficients.value().select(0, k)?, &want, tolerance);
            }
            assert_close(inverse_dct(coefficients, 0)?.value(), &x.transpose(0, 1)?, tolerance);
        }
    }
    Ok(())
}

#[test]
fn several_axes_at_once_equal_one_after_another() -> Result<()> {
    // The first axis is too large for a slab, and the others are transformed slab by slab.
    let (tape, x) = (Tape::inference(), normal(0, [24, 40, 52, 2]));
    let want = (0..3).try_fold(tape.input(x.clone()), dct)?;
    let got = dct(tape.input(x.clone()), 0..3)?;
    assert_close(got.value(), want.value(), 1e-13);
    assert_close(inverse_dct(got, 0..3)?.value(), &x, 1e-13);
    Ok(())
}

#[test]
fn transforms_do_not_depend_on_the_number_of_threads() -> Result<()> {
    let x = normal(0, [40, 50, 60]).to_dtype(DType::F32)?;
    let run = || wavelet_transform(dct(Tape::inference().input(x.clone()), ..)?, Wavelet::default())?.detach();
    assert_eq!(values(&parallel::with_threads(1, run)?), values(&run()?));
    Ok(())
}

#[test]
fn transforms_have_derivatives_of_any_order() -> Result<()> {
    let (check, x) = (GradientCheck::new().order(2), [normal(0, [2, 5, 6])]);
    check.run(x.clone(), |[x]| dct(x, [0, 2]))?;
    check.run(x.clone(), |[x]| inverse_dct(x, 1..))?;
    check.run(x.clone(), |[x]| wavelet_transform(x, Wavelet::cdf_9_7(3).scale_base(1.5)))?;
    check.run(x, |[x]| wavelet_transform(x, Wavelet::le_gall_5_3(2)))
}

/// Undoes one pass: each coefficient goes back to its centre, and is spread by the other filter with alternating signs.
fn synthesise(coefficients: &Tensor, axis: usize, [low, high]: [&[f64]; 2]) -> Result<Tensor> {
    let length = coefficients.shape()[axis] as isize;
    let lows = (length + 1) / 2;
    along(coefficients, axis, |sample, coefficient| {
        let (index, period) = (coefficient as isize, 2 * length - 2);
        let (centre, taps) = if index < lows { (2 * index, high) } else { (2 * (index - lows) + 1, low) };
        let reaches = |offset: &isize| {
            let wrapped = (sample as isize + offset).rem_euclid(period);
            wrapped.min(period - wrapped) == centre
        };
        let offsets = (1 - taps.len() as isize..taps.len() as isize).filter(reaches);
        offsets.map(|offset| taps[offset.unsigned_abs()] * (-1f64).powi(offset as i32)).sum()
    })
}

#[test]
fn the_dual_filters_undo_a_wavelet_level_on_every_instruction_set() -> Result<()> {
    let cdf: [&[f64]; 2] = [
        &[0.852698679009, 0.377402855613, -0.110624404418, -0.023849465020, 0.037828455507],
        &[0.788485616406, -0.418092273222, -0.040689417609, 0.064538882629],
    ];
    let le_gall: [&[f64]; 2] = [&[0.75, 0.25, -0.125].map(|tap| tap * SQRT_2), &[1.0, -0.5].map(|tap| tap / SQRT_2)];
    for (wavelet, filters) in [(Wavelet::cdf_9_7(1), cdf), (Wavelet::le_gall_5_3(1), le_gall)] {
        for x in [[2, 2, 3], [1, 37, 50]].map(|shape| normal(0, shape)) {
            for level in simd::levels() {
                let packed =
                    simd::with_level(level, || wavelet_transform(Tape::new().input(x.clone()), wavelet)?.detach())?;
                assert_close(&synthesise(&synthesise(&packed, 1, filters)?, 2, filters)?, &x, 1e-11);
            }
        }
    }
    Ok(())
}

#[test]
fn empty_batches_pass_and_nan_stays_in_its_own_line() -> Result<()> {
    let tape = Tape::inference();
    assert_eq!(dct(tape.input(normal(0, [0, 4])), 1)?.shape(), [0, 4]);
    assert_eq!(wavelet_transform(tape.input(normal(0, [0, 4, 4])), Wavelet::cdf_9_7(2))?.shape(), [0, 4, 4]);
    let mut x = normal(0, [40, 2, 3]);
    x.as_slice_mut::<f64>()?[1] = f64::NAN;
    for y in [dct(tape.input(x.clone()), 1..)?, wavelet_transform(tape.input(x), Wavelet::cdf_9_7(1))?] {
        assert!(values(y.value()).iter().enumerate().all(|(index, value)| value.is_nan() == (index < 6)));
    }
    Ok(())
}
