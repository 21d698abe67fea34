//! An outlier must not spoil the results that it is no term of. All these shapes take Winograd's method.

use autograd::{Result, Tensor};
use tensor_core::cpu::{parallel, simd};
use tensor_core::{DType, s};

use super::conv::Problem;
use crate::support::numbers;

/// Holds each result's error to its own terms, as that of a direct sum is. Their size is the root of the sum of their
/// squares, or the result itself if that is larger.
fn check(problem: &Problem, operands: &[Tensor; 4], case: impl std::fmt::Debug) -> Result<()> {
    let squares = operands.each_ref().map(|operand| (operand * operand).unwrap());
    let (expected, sizes) = (problem.expected(operands), problem.expected(&squares));
    for (layout, level) in simd::levels().into_iter().enumerate() {
        let run = |layout| simd::with_level(level, || problem.run(operands, DType::F32, layout));
        let (results, alone) = (run(layout)?, parallel::with_threads(1, || run(layout + 1))?);
        for (index, name) in ["y", "dx", "dw"].into_iter().enumerate() {
            let (results, alone) = (numbers(&results[index]), numbers(&alone[index]));
            for (place, (got, want)) in results.into_iter().zip(&expected[index]).enumerate() {
                let allowed = 3e-5 * sizes[index][place].sqrt().max(want.abs());
                let is_close = if want.is_finite() { (got - want).abs() <= allowed } else { !got.is_finite() };
                assert!(is_close, "{name}[{place}] is {got}, not {want}, for {case:?} in {problem:?}");
                assert!(got == alone[place] || got.is_nan());
            }
        }
    }
    Ok(())
}

fn problems() -> [Problem; 3] {
    [
        Problem::same([2, 1, 16, 17], &[22, 27]),
        Problem::same([1, 1, 16, 16], &[5, 16, 15]),
        Problem([2, 2, 16, 16], vec![[21, 3, 1, 0, 1], [18, 3, 1, 2, 1]]),
    ]
}

/// A mask that is true where `rule(row, column)` holds, in every plane and channel of `like`.
fn region(like: &Tensor, rule: impl Fn(usize, usize) -> bool + Sync) -> Result<Tensor> {
    let (height, width) = (like.length(-2)?, like.length(-1)?);
    Tensor::from_fn([height, width], |place| rule(place / width, place % width))
}

#[test]
fn one_value_spoils_nothing_outside_its_receptive_field() -> Result<()> {
    for (problem, operand) in problems().iter().flat_map(|problem| [(problem, 0), (problem, 3)]) {
        // The last two are away from the padding, whose zeros they would turn into NaN in any method.
        for (value, pixel) in [(1e3, 0), (1e4, 131), (-1e9, 200), (f64::NAN, 365), (f64::INFINITY, 365)] {
            let mut operands = problem.operands()?;
            // The other operand is as sparse as after a ReLU, so the outlier misses some taps of the weight's gradient.
            operands[3 - operand] = operands[3 - operand].clone().maximum(0.0)?;
            let pixels: usize = operands[operand].shape()[2..].iter().product();
            operands[operand].as_slice_mut::<f64>()?[3 * pixels + pixel] = value;
            check(problem, &operands, (operand, value))?;
        }
    }
    Ok(())
}

#[test]
fn a_region_of_markers_spoils_nothing_beside_it() -> Result<()> {
    for (problem, operand) in problems().iter().flat_map(|problem| [(problem, 0), (problem, 3)]) {
        for has_background in [false, true] {
            let mut operands = problem.operands()?;
            let (marked, other) = (&operands[operand], &operands[3 - operand]);
            let background = region(marked, |row, _| has_background && row < 13)?;
            let marked = marked
                .masked_fill(&background, 0.0)?
                .masked_fill(&region(marked, |row, column| row < 9 && column > 2)?, 1e6)?;
            // A loss leaves out what the markers reach.
            let other = other.masked_fill(&region(other, |row, _| row < 11)?, 0.0)?;
            (operands[operand], operands[3 - operand]) = (marked, other);
            check(problem, &operands, (operand, has_background))?;
        }
    }
    Ok(())
}

#[test]
fn a_channel_in_other_units_hides_no_outlier() -> Result<()> {
    let problem = Problem::same([2, 1, 16, 16], &[24, 24]);
    let mut operands = problem.operands()?;
    for (operand, factor) in [(0, 1e4), (1, 1e-4)] {
        let scaled = (operands[operand].slice(s![.., 0])? * factor)?;
        operands[operand].slice_assign(s![.., 0], scaled)?;
    }
    operands[0].slice_assign(s![0, 1, 0, 0], 1e4)?;
    check(&problem, &operands, "other units")
}

#[test]
fn a_background_of_zeros_gives_the_bias_and_tiny_values_are_no_zeros() -> Result<()> {
    for (problem, scale) in problems().iter().flat_map(|problem| [(problem, 1.0), (problem, 1e-25)]) {
        let mut operands = problem.operands()?;
        operands[0] = (operands[0].keep_where(&region(&operands[0], |row, column| row + column > 9)?, 0.0)? * scale)?;
        operands[2] = operands[2].full_like(0.0)?;
        check(problem, &operands, scale)?;
    }
    Ok(())
}
