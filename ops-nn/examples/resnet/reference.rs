//! What timm computes with the weights of timm/resnet18.a1_in1k, in `f32` and in evaluation mode.

use std::collections::BTreeMap;

use autograd::{Error, ErrorKind, Result, Tensor};
use serde::Deserialize;
use tensor_core::ensure;

#[derive(Deserialize)]
pub(crate) struct Reference {
    pub tolerance: Tolerances,
    pub activations: BTreeMap<String, Checksums>,
    /// The class whose logit is differentiated.
    pub gradient_of_logit: usize,
    /// By the param's name, or `input`.
    pub gradients: BTreeMap<String, Checksums>,
    pub logits: Vec<f32>,
}

/// The logits' is absolute. The gradients' is wide, since rounding can flip a ReLU or a maximum.
#[derive(Deserialize)]
pub(crate) struct Tolerances {
    pub logits: f64,
    pub activations: f64,
    pub gradients: f64,
}

/// Sums over a tensor in row-major order.
#[derive(Deserialize)]
pub(crate) struct Checksums {
    shape: Vec<usize>,
    sum: f64,
    abs_sum: f64,
    l2: f64,
    /// A weighted sum, which notices values in the wrong place.
    probe: f64,
}

impl Reference {
    pub(crate) fn read() -> Result<Self> {
        serde_json::from_str(include_str!("resnet18.json")).map_err(|error| Error::new(ErrorKind::Format, error))
    }

    /// The image that it was given, whose values are exact in `f32`.
    pub(crate) fn image() -> Result<Tensor> {
        Tensor::from_fn([1, 3, 224, 224], |index| {
            let (c, h, w) = (index / (224 * 224), index / 224 % 224, index % 224);
            let residue = (3 * h * h + 5 * w * w + 7 * h * w + 11 * h + 13 * w + 97 * c * (h + 1)) % 509;
            (residue as f32 - 254.0) / 128.0
        })
    }
}

impl Checksums {
    /// The relative errors of a tensor's checksums.
    pub(crate) fn errors(&self, tensor: &Tensor) -> Result<[f64; 4]> {
        ensure!(tensor.shape()[..] == self.shape, Check, "the shape is {}, not {:?}", tensor.shape(), self.shape);
        let values = tensor.to_vec::<f32>()?;
        let total = |term: fn(usize, f64) -> f64| {
            values.iter().enumerate().map(|(index, &value)| term(index, value.into())).sum::<f64>()
        };
        Ok([
            (total(|_, value| value) - self.sum) / self.l2,
            total(|_, value| value.abs()) / self.abs_sum - 1.0,
            total(|_, value| value * value).sqrt() / self.l2 - 1.0,
            (total(|index, value| value * ((7919 * index as u64 % 1009) as f64 - 504.0) / 504.0) - self.probe)
                / self.l2,
        ])
    }
}
