//! Multi-head attention.

use std::ops::Range;

use autograd::{Layer, Module, Param, Var};
use tensor_core::{Context, DType, RandomStream, Result, Tensor, bail, ensure, located};

use super::op::Attention;
use super::projection::project;
use crate::{Init, Linear};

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
    dropout: f64,
}

#[located]
impl MultiHeadAttention {
    /// A layer whose heads share the width equally.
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
        Ok(Self { in_proj_weight, in_proj_bias, out_proj, heads, is_causal: false, dropout: 0.0 })
    }

    /// See [`Attention::causal`].
    #[must_use]
    pub fn causal(self, is_causal: bool) -> Self {
        Self { is_causal, ..self }
    }

    /// See [`Attention::dropout`].
    #[must_use]
    pub fn dropout(self, dropout: f64) -> Self {
        Self { dropout, ..self }
    }

    /// Drops the biases of all four projections.
    #[must_use]
    pub fn without_bias(self) -> Self {
        Self { in_proj_bias: None, out_proj: self.out_proj.without_bias(), ..self }
    }

    /// Projects the three inputs, and lets the queries attend. The keys and the values have one length.
    ///
    /// The mask broadcasts to batch × heads × queries × keys, and is **true where a key is visible**. So one that hides
    /// each sample's padding has the shape batch × 1 × 1 × keys. Padding may hold anything, even NaN, as long as the
    /// loss does not use the outputs of padded queries.
    pub fn attend<'t>(
        &self,
        queries: Var<'t>,
        keys: Var<'t>,
        values: Var<'t>,
        mask: Option<&Tensor>,
    ) -> Result<Var<'t>> {
        let run = || {
            let attention = Attention::new().causal(self.is_causal).dropout(self.dropout);
            let attention = mask.cloned().into_iter().fold(attention, Attention::mask);
            let (tape, width) = (queries.tape(), self.width()?);
            let heads = |x, part| self.split_heads(x, part * width..(part + 1) * width);
            let attended = attention.forward(heads(queries, 0)?, heads(keys, 1)?, heads(values, 2)?)?;
            let Linear { weight, bias } = &self.out_proj;
            let (weight, bias) = (tape.param(weight)?, bias.as_ref().map(|bias| tape.param(bias)).transpose()?);
            project(attended.transpose(-2, -3)?.flatten(-2, -1)?, weight, bias)
        };
        run().context("multi_head_attention")
    }

    /// The width, or an error if the params of the first three projections do not agree on one.
    fn width(&self) -> Result<usize> {
        let (weight, heads) = (self.in_proj_weight.value(), self.heads);
        let width = match weight.shape()[..] {
            [rows, width] if rows == width.saturating_mul(3) && width.is_multiple_of(heads) => width,
            _ => bail!(
                Shape,
                "`in_proj_weight` must be 3·width × width, for a width that {heads} heads divide, got the shape {}",
                weight.shape()
            ),
        };
        if let Some(bias) = self.in_proj_bias.as_ref().map(Param::value) {
            let (rows, got) = (3 * width, bias.shape());
            ensure!(got == [rows], Shape, "`in_proj_bias` must have the shape [{rows}], got {got}");
        }
        Ok(width)
    }

    /// Projects `x` by these rows of the params, as batch × heads × length × head width.
    fn split_heads<'t>(&self, x: Var<'t>, rows: Range<usize>) -> Result<Var<'t>> {
        ensure!(x.rank() >= 2, Shape, "the input must be batch × length × width, got the shape {}", x.shape());
        let (tape, shape) = (x.tape(), x.shape().replace_axis(x.rank() - 1, &[self.heads, rows.len() / self.heads]));
        let part = |param| tape.param(param)?.narrow(0, rows.clone());
        let (weight, bias) = (part(&self.in_proj_weight)?, self.in_proj_bias.as_ref().map(part).transpose()?);
        project(x, weight, bias)?.reshape(shape)?.transpose(-2, -3)
    }
}

#[located]
impl Layer for MultiHeadAttention {
    fn forward<'t>(&self, x: Var<'t>) -> Result<Var<'t>> {
        self.forward_with(x, &[])
    }

    fn forward_with<'t>(&self, x: Var<'t>, extras: &[Var<'t>]) -> Result<Var<'t>> {
        self.attend(x.clone(), x.clone(), x, extras.iter().map(Var::value).find(|extra| extra.dtype() == DType::Bool))
    }
}
