//! Multi-head attention.

use autograd::{Layer, Module, Param, Var};
use tensor_core::{Context, DType, RandomStream, Result, Tensor, ensure};

use super::Attention;
use crate::{Init, Linear, linear};

/// Attention with learnt projections, on batch × length × width. Its params are those of PyTorch's
/// `MultiheadAttention`.
///
/// As a [`Layer`] it attends to its own input, and takes the first `bool` among the extras as its mask.
#[derive(Debug, Module)]
pub struct MultiHeadAttention {
    /// The projections to queries, keys and values, one above the other: 3·width × width.
    pub in_proj_weight: Param,
    /// Their biases.
    pub in_proj_bias: Option<Param>,
    /// The projection of the joined heads.
    pub out_proj: Linear,
    heads: usize,
    is_causal: bool,
}

impl MultiHeadAttention {
    /// A layer whose heads share the width equally.
    #[track_caller]
    pub fn new(width: usize, heads: usize, random: &mut RandomStream) -> Result<Self> {
        ensure!(
            heads > 0 && width.is_multiple_of(heads),
            Argument,
            "multi_head_attention: the heads must divide the width, got {heads} and {width}"
        );
        let rows = width.saturating_mul(3);
        let in_proj_weight = Param::new(
            Init::XavierUniform { gain: 1.0 }.tensor([rows, width], random).context("multi_head_attention")?,
        );
        let in_proj_bias = Some(Param::new(Tensor::zeros([rows], DType::F32)?));
        let out_proj = Linear::new(width, width, random)?;
        out_proj.bias.iter().try_for_each(|bias| Init::Constant(0.0).apply(bias, random))?;
        Ok(Self { in_proj_weight, in_proj_bias, out_proj, heads, is_causal: false })
    }

    /// See [`Attention::causal`].
    #[must_use]
    pub fn causal(self, is_causal: bool) -> Self {
        Self { is_causal, ..self }
    }

    /// Drops the biases of all four projections.
    #[must_use]
    pub fn without_bias(self) -> Self {
        Self { in_proj_bias: None, out_proj: self.out_proj.without_bias(), ..self }
    }

    /// Projects the three inputs, and lets the queries attend. The keys and the values have one length.
    ///
    /// The mask broadcasts to batch × heads × queries × keys, and is **true where a key is visible**. So one that hides
    /// each sample's padding has the shape batch × 1 × 1 × keys.
    pub fn attend<'t>(
        &self,
        queries: Var<'t>,
        keys: Var<'t>,
        values: Var<'t>,
        mask: Option<&Tensor>,
    ) -> Result<Var<'t>> {
        let run = || {
            let attention = Attention { scale: None, is_causal: self.is_causal, mask: mask.cloned() };
            let heads =
                attention.forward(self.project(queries, 0)?, self.project(keys, 1)?, self.project(values, 2)?)?;
            self.out_proj.forward(heads.transpose(-2, -3)?.flatten(-2, -1)?)
        };
        run().context("multi_head_attention")
    }

    /// The queries, keys or values, as batch × heads × length × head width.
    fn project<'t>(&self, x: Var<'t>, part: usize) -> Result<Var<'t>> {
        ensure!(x.rank() >= 2, Shape, "the input must be batch × length × width, got the shape {}", x.shape());
        let (tape, width) = (x.tape(), self.in_proj_weight.value().length(1)?);
        let rows = |param| tape.param(param)?.narrow(0, part * width..(part + 1) * width);
        let shape = x.shape().replace_axis(x.rank() - 1, &[self.heads, width / self.heads]);
        let (weight, bias) = (rows(&self.in_proj_weight)?, self.in_proj_bias.as_ref().map(rows).transpose()?);
        linear(x, weight, bias)?.reshape(shape)?.transpose(-2, -3)
    }
}

impl Layer for MultiHeadAttention {
    fn forward<'t>(&self, x: Var<'t>) -> Result<Var<'t>> {
        self.forward_with(x, &[])
    }

    fn forward_with<'t>(&self, x: Var<'t>, extras: &[Var<'t>]) -> Result<Var<'t>> {
        self.attend(x.clone(), x.clone(), x, extras.iter().map(Var::value).find(|extra| extra.dtype() == DType::Bool))
    }
}
