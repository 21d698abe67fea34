//! Softmax along lines of adjacent elements, in place and without scratch.

use tensor_core::cpu::{math, parallel};
use tensor_core::{Float, Result, Tensor, with_simd};

use super::formulas;
use crate::ops::lanes;

/// A shorter line would leave most lanes of a vector idle.
const SHORTEST: usize = 16;

/// Whether the lines along `axis` are long enough, and their elements adjacent.
pub(super) fn are_adjacent(x: &Tensor, axis: usize) -> Result<bool> {
    Ok(x.shape()[axis] >= SHORTEST && x.move_axis(axis, -1)?.is_contiguous())
}

pub(super) fn forward<T: Float>(x: Tensor, axis: usize, is_log: bool) -> Result<Tensor> {
    let (length, mut lines) = (x.shape()[axis], into_lines(x, axis)?);
    parallel::for_each(lines.as_slice_mut::<T>()?.chunks_mut(job_size(length)), |lines| {
        with_simd!(_ => for line in lines.chunks_mut(length) {
            normalise(line, is_log);
        });
    });
    lines.move_axis(-1, axis)
}

pub(super) fn backward<T: Float>(y: &Tensor, dy: Tensor, axis: usize, is_log: bool) -> Result<Tensor> {
    let (length, y, mut dy) = (y.shape()[axis], y.move_axis(axis, -1)?, into_lines(dy, axis)?);
    let jobs = dy.as_slice_mut::<T>()?.chunks_mut(job_size(length)).zip(y.as_slice()?.chunks(job_size(length)));
    parallel::for_each(jobs, |(dy, y)| {
        with_simd!(_ => for (dy, y) in dy.chunks_mut(length).zip(y.chunks(length)) {
            if is_log { pull_back(dy, y, true) } else { pull_back(dy, y, false) }
        });
    });
    dy.move_axis(-1, axis)
}

/// It takes the tensor by value, so that the view is the only owner of the storage.
fn into_lines(x: Tensor, axis: usize) -> Result<Tensor> {
    x.move_axis(axis, -1)
}

fn job_size(length: usize) -> usize {
    (parallel::GRAIN / 4).next_multiple_of(length)
}

#[inline(always)]
fn normalise<T: Float>(line: &mut [T], is_log: bool) {
    let largest = lanes::largest(line, T::neg_infinity());
    if is_log {
        let lesser = lanes::sum(
            [line],
            #[inline(always)]
            |[x]| formulas::lesser_weight(x, largest),
        );
        let ties = line.iter().filter(|&&x| x == largest).count();
        let log_total = T::from_f64(formulas::log_total(lesser, ties as f64));
        for x in line {
            *x = *x - largest - log_total;
        }
    } else {
        for x in &mut *line {
            *x = math::exp(*x - largest);
        }
        let total = T::from_f64(lanes::sum([line], |[weight]| weight));
        for weight in line {
            *weight /= total;
        }
    }
}

#[inline(always)]
fn pull_back<T: Float>(dy: &mut [T], y: &[T], is_log: bool) {
    let total = T::from_f64(lanes::sum(
        [dy, y],
        #[inline(always)]
        |[dy, y]| formulas::term(dy, y, is_log),
    ));
    for (dy, &y) in dy.iter_mut().zip(y) {
        *dy = formulas::lesser_gradient(*dy, y, total, is_log);
    }
    let others = T::from_f64(lanes::sum([dy], |[lesser]| lesser));
    for (dy, &y) in dy.iter_mut().zip(y) {
        *dy = formulas::gradient(*dy, y, others, is_log);
    }
}
