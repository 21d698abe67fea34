//! Tests of the public API. The reference files have a runner of their own, `benches/reference.rs`.

mod adaptive;
mod cuda;
mod errors;
mod general;
mod memory;
mod transforms;

use autograd::{Module, Result, Tensor};
use losses_adaptive::AdaptiveLoss;
use tensor_core::{DType, RandomStream, Shape};

fn normal(seed: u64, shape: impl Into<Shape>) -> Tensor {
    RandomStream::new(seed).normal(shape, DType::F64).unwrap()
}

fn values(tensor: &Tensor) -> Vec<f64> {
    tensor.to_dtype(DType::F64).unwrap().to_vec().unwrap()
}

/// Moves the latents off their start, where all columns are alike.
fn perturbed(robust: Result<AdaptiveLoss>) -> AdaptiveLoss {
    let robust = robust.unwrap();
    for (seed, latent) in (100..).zip(robust.params()) {
        let old = latent.value();
        latent.set(normal(seed, old.shape()).to_dtype(old.dtype()).unwrap()).unwrap();
    }
    robust
}

/// Asserts |got − want| ≤ tolerance·max(1, |want|) for each element.
#[track_caller]
fn assert_close(got: &Tensor, want: &Tensor, tolerance: f64) {
    assert_eq!(got.shape(), want.shape());
    for (index, (got, want)) in values(got).into_iter().zip(values(want)).enumerate() {
        assert!((got - want).abs() <= tolerance * want.abs().max(1.0), "element {index} is {got}, not {want}");
    }
}
