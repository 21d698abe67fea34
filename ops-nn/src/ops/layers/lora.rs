//! Low-rank adaptation (Hu et al., 2022): a frozen linear layer, and a small update of it that is trained.

use autograd::{Layer, Module, Param, Var};
use tensor_core::{Context, DType, RandomStream, Result, Tensor, bail, ensure, located};

use crate::{Dropout, Init, Linear, linear};

/// base(x) + (α/rank)·dropout(x)·Aᵀ·Bᵀ. B starts at zero, so at first this is its base.
///
/// The base's params keep their names, so a pretrained file loads as before. The factors are named as in Hugging Face's
/// PEFT, and are `f32` beside a base in half precision.
///
/// ```
/// use autograd::Module;
/// use ops_nn::{Linear, Lora};
///
/// let random = &mut tensor_core::RandomStream::new(0);
/// let adapted = Lora::new(Linear::new(384, 384, random)?, 8, random)?.alpha(16.0);
/// let trained = adapted.named_params().into_iter().filter(|(_, param)| param.is_trainable());
/// assert!(trained.map(|(name, _)| name).eq(["lora_A.weight", "lora_B.weight"]));
/// let plain: Linear = adapted.merge()?;
/// # Ok::<(), ops_nn::Error>(())
/// ```
#[derive(Debug, Module)]
pub struct Lora {
    /// The frozen layer.
    #[module(flatten)]
    pub base: Linear,
    /// A, which is rank × inputs.
    #[module(rename = "lora_A.weight")]
    pub down: Param,
    /// B, which is outputs × rank.
    #[module(rename = "lora_B.weight")]
    pub up: Param,
    dropout: Dropout,
    alpha: f64,
}

#[located]
impl Lora {
    /// Freezes `base` and gives it an update of this rank. α is the rank, and there is no dropout.
    pub fn new(base: Linear, rank: usize, random: &mut RandomStream) -> Result<Self> {
        let weight = base.weight.value();
        let [outputs, inputs] = weight.shape()[..] else {
            bail!(Shape, "lora: the weight must be outputs × inputs, got the shape {}", weight.shape())
        };
        ensure!(rank > 0, Argument, "lora: the rank must be at least 1");
        let zeros = |shape| Tensor::zeros_on(shape, weight.dtype().widened(), weight.device()).context("lora");
        let (down, up) = (Param::new(zeros([rank, inputs])?), Param::new(zeros([outputs, rank])?));
        Init::by_fan_in(&[rank, inputs]).apply(&down, random)?;
        base.set_frozen(true);
        Ok(Self { base, down, up, dropout: Dropout::new(0.0)?, alpha: rank as f64 })
    }

    /// Sets α, which scales the update by α/rank.
    #[must_use]
    pub fn alpha(self, alpha: f64) -> Self {
        Self { alpha, ..self }
    }

    /// Drops each input of the update with this probability, in training mode.
    pub fn dropout(self, probability: f64) -> Result<Self> {
        Ok(Self { dropout: Dropout::new(probability)?, ..self })
    }

    /// The base with the update added to its weight. That is a new param, so a layer that was tied to the old one does not
    /// change. It is at least `f32`, because 16 bits would round a small update away.
    pub fn merge(&self) -> Result<Linear> {
        let merge = || -> Result<_> {
            let update = (self.up.value() * self.scale()?)?.matmul_to(&self.down.value(), self.dtype())?;
            let weight = Param::new((update + self.base.weight.value())?);
            weight.set_frozen(!self.base.weight.is_trainable());
            Ok(Linear { weight, bias: self.base.bias.clone() })
        };
        merge().context("lora")
    }

    fn dtype(&self) -> DType {
        self.base.weight.value().dtype().widened()
    }

    fn scale(&self) -> Result<f64> {
        ensure!(self.alpha.is_finite(), Argument, "alpha must be finite, got {}", self.alpha);
        Ok(self.alpha / self.down.value().length(0)? as f64)
    }
}

#[located]
impl Layer for Lora {
    fn forward<'t>(&self, x: Var<'t>) -> Result<Var<'t>> {
        let (tape, scale) = (x.tape(), self.scale().context("lora")?);
        let y = self.base.forward(x.clone())?;
        // The scale goes on the narrow tensor, where it costs least.
        let narrow = (linear(self.dropout.forward(x)?, tape.param(&self.down)?, None)? * scale)?;
        y + linear(narrow, tape.param(&self.up)?, None)
    }
}
