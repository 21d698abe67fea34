//! The inner loops for channels that are convolved alone, where a vector of the patch meets a vector of weights.
//!
//! They take the arguments of their namesakes in [`product`](super::product), with a run of length 1 for each tap.

use std::array;

use tensor_core::cpu::simd::prelude::*;
use tensor_core::{Float, with_simd};

use super::product::{Panel, Place, Run, load, store};

/// Independent sums, which hide the latency of a multiply-add.
const SUMS: usize = 4;

/// For each place, `out[place.output + j] = bias[j] + Σ patch[place.input + tap.input + j] · weights[tap.row][j]`.
pub(super) fn multiply<T: Float>(
    out: &mut [T],
    places: &[Place],
    patch: &[T],
    taps: &[Run],
    weights: Panel<T>,
    bias: &[T],
) {
    #[inline(always)]
    fn run<S: Simd, T: Float>(
        simd: S,
        out: &mut [T],
        places: &[Place],
        patch: &[T],
        taps: &[Run],
        weights: Panel<T>,
        bias: &[T],
    ) {
        let lanes = T::Native::<S>::LEN;
        for places in places.chunks(SUMS) {
            let inputs: [usize; SUMS] = array::from_fn(|i| places[i.min(places.len() - 1)].input);
            for left in (0..weights.columns).step_by(lanes) {
                let mut sums = [load::<S, T, 1>(simd, &bias[left..])[0]; SUMS];
                for tap in taps {
                    let [weight] = load(simd, &weights.values[tap.row * weights.pitch + left..]);
                    for i in 0..SUMS {
                        let [value] = load(simd, &patch[inputs[i] + tap.input + left..]);
                        sums[i] = value.mul_add(weight, sums[i]);
                    }
                }
                for (place, &sum) in places.iter().zip(&sums) {
                    store(simd, sum, &mut out[place.output + left..][..lanes.min(weights.columns - left)], false);
                }
            }
        }
    }
    with_simd!(simd => run(simd, out, places, patch, taps, weights, bias));
}

/// For each tap, `sums[tap.row][j] += Σ patch[place.input + tap.input + j] · cotangents[place.output + j]`.
pub(super) fn correlate<T: Float>(sums: &mut [T], places: &[Place], patch: &[T], taps: &[Run], cotangents: Panel<T>) {
    #[inline(always)]
    fn run<S: Simd, T: Float>(
        simd: S,
        out: &mut [T],
        places: &[Place],
        patch: &[T],
        taps: &[Run],
        cotangents: Panel<T>,
    ) {
        let lanes = T::Native::<S>::LEN;
        for left in (0..cotangents.columns).step_by(lanes) {
            for taps in taps.chunks(SUMS) {
                let inputs: [usize; SUMS] = array::from_fn(|i| taps[i.min(taps.len() - 1)].input + left);
                let mut sums = [T::Native::<S>::splat(simd, T::zero()); SUMS];
                for place in places {
                    let [cotangent] = load(simd, &cotangents.values[place.output + left..]);
                    for i in 0..SUMS {
                        let [value] = load(simd, &patch[place.input + inputs[i]..]);
                        sums[i] = value.mul_add(cotangent, sums[i]);
                    }
                }
                for (tap, &sum) in taps.iter().zip(&sums) {
                    store(simd, sum, &mut out[tap.row * cotangents.pitch + left..][..lanes], true);
                }
            }
        }
    }
    with_simd!(simd => run(simd, sums, places, patch, taps, cotangents));
}
