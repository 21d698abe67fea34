//! The fully connected layer.

use autograd::{Layer, Module, Param, Var};
use tensor_core::{Context, RandomStream, Result, bail, ensure, located};

use crate::Init;

/// x·weightᵀ + bias, over the last axis of x.
#[derive(Debug, Module)]
#[non_exhaustive]
pub struct Linear {
    /// Outputs × inputs.
    pub weight: Param,
    /// One value for each output.
    pub bias: Option<Param>,
}

#[located]
impl Linear {
    /// A layer whose weight and bias are uniform within ±1/√inputs.
    pub fn new(inputs: usize, outputs: usize, random: &mut RandomStream) -> Result<Self> {
        let init = Init::by_fan_in(&[outputs, inputs]);
        let weight = Param::new(init.tensor([outputs, inputs], random).context("linear")?);
        let bias = Param::new(init.tensor([outputs], random).context("linear")?);
        Ok(Self { weight, bias: Some(bias) })
    }

    /// Drops the bias.
    #[must_use]
    pub fn without_bias(self) -> Self {
        Self { bias: None, ..self }
    }
}

#[located]
impl Layer for Linear {
    fn forward<'t>(&self, x: Var<'t>) -> Result<Var<'t>> {
        let tape = x.tape();
        linear(x, tape.param(&self.weight)?, self.bias.as_ref().map(|bias| tape.param(bias)).transpose()?)
    }
}

/// What [`Linear`] computes, for a weight and a bias that are not params of their own.
#[located]
pub fn linear<'t>(x: Var<'t>, weight: Var<'t>, bias: Option<Var<'t>>) -> Result<Var<'t>> {
    linear_with(x, weight, bias, |x, weight| x.matmul(weight.transpose(0, 1)))
}

/// [`linear`], where `product` computes x·weightᵀ once the shapes are checked.
pub(crate) fn linear_with<'t>(
    x: Var<'t>,
    weight: Var<'t>,
    bias: Option<Var<'t>>,
    product: impl FnOnce(Var<'t>, Var<'t>) -> Result<Var<'t>>,
) -> Result<Var<'t>> {
    let run = || {
        let [outputs, inputs] = weight.shape()[..] else {
            bail!(Shape, "the weight must be outputs × inputs, got the shape {}", weight.shape())
        };
        ensure!(
            x.shape().last() == Some(&inputs),
            Shape,
            "the input's last axis must have length {inputs}, got the shape {}",
            x.shape()
        );
        let y = product(x, weight)?;
        let Some(bias) = bias else { return Ok(y) };
        ensure!(bias.shape() == [outputs], Shape, "the bias must have the shape [{outputs}], got {}", bias.shape());
        // Under mixed precision an `f32` bias must not widen the result again.
        let dtype = y.dtype();
        y + if dtype.is_half() && bias.dtype().widened() == dtype.widened() { bias.to_dtype(dtype)? } else { bias }
    };
    run().context("linear")
}
