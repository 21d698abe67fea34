//! F and G from a case's description of them, such as `norm (group, 2 groups, eps 1e-5), leaky_relu 0.01, conv (…)`.

use std::str::FromStr;

use autograd::{Layer, Module, Param, Result, Var, visit_child};
use harness::Case;
use ops_nn::{Activation, BatchNorm, Conv, ConvOptions, GroupNorm, LayerNorm, Linear, MultiHeadAttention};
use tensor_core::{RandomStream, bail};

/// Layers in a row, whose params go by the layers' names.
pub(crate) struct Inner(Vec<(String, Box<dyn Layer>)>);

impl Inner {
    /// Builds what the option `key` describes, with the sizes of the tensors under `prefix`.
    pub(crate) fn new(case: &Case, key: &str, prefix: &str) -> Result<Self> {
        let (text, mut is_within) = (case.option::<String>(key)?, false);
        let descriptions = text.split(|character| {
            is_within = (is_within || character == '(') && character != ')';
            character == ',' && !is_within
        });
        let named = |description: &str| {
            let (name, details) = description.trim().split_once(' ').unwrap_or((description.trim(), ""));
            Ok((name.to_owned(), layer(case, name, details, &format!("{prefix}.{name}"))?))
        };
        descriptions.map(named).collect::<Result<_>>().map(Self)
    }
}

impl Module for Inner {
    fn visit(&self, visitor: &mut dyn FnMut(&str, &Param)) {
        self.0.iter().for_each(|(name, layer)| visit_child(name, layer, visitor));
    }
}

impl Layer for Inner {
    fn forward<'t>(&self, x: Var<'t>) -> Result<Var<'t>> {
        self.0.iter().try_fold(x, |x, (_, layer)| layer.forward(x))
    }
}

fn layer(case: &Case, name: &str, details: &str, prefix: &str) -> Result<Box<dyn Layer>> {
    let shape = |tensor: &str| case.stored(&format!("{prefix}.{tensor}")).map(|tensor| tensor.shape().clone());
    let (random, has_bias) = (&mut RandomStream::new(0), shape("bias").is_ok());
    Ok(match name.trim_end_matches(char::is_numeric) {
        "relu" => Box::new(Activation::Relu),
        "leaky_relu" => Box::new(Activation::LeakyRelu(number(details, "")?)),
        "tanh" => Box::new(Activation::Tanh),
        "gelu" => Box::new(if details.contains("tanh") { Activation::GeluTanh } else { Activation::Gelu }),
        "attn" => Box::new(MultiHeadAttention::new(shape("out_proj.weight")?[0], case.option("heads")?, random)?),
        "fc" => {
            let [outputs, inputs] = shape("weight")?.to_array()?;
            let linear = Linear::new(inputs, outputs, random)?;
            Box::new(if has_bias { linear } else { linear.without_bias() })
        }
        "conv" => {
            let (weight, options) =
                (shape("weight")?, ConvOptions::new().padding(number::<usize>(details, "padding")?));
            let conv = Conv::new(weight[1], weight[0], &weight[2..], options, random)?;
            Box::new(if has_bias { conv } else { conv.without_bias() })
        }
        "norm" => {
            let (weight, epsilon) = (shape("weight")?, number(details, "eps")?);
            if details.starts_with("(group") {
                Box::new(GroupNorm::new(number(details, "groups")?, weight[0])?.epsilon(epsilon))
            } else if details.starts_with("(batch") {
                Box::new(BatchNorm::new(weight[0])?.epsilon(epsilon).momentum(number(details, "momentum")?))
            } else {
                Box::new(LayerNorm::new(weight)?.epsilon(epsilon))
            }
        }
        _ => bail!(Format, "the layer `{name}` is unknown"),
    })
}

/// The number in the item of `details` that has `word`.
fn number<T: FromStr>(details: &str, word: &str) -> Result<T> {
    let items = details.split(['(', ',', ')']).filter(|item| item.contains(word));
    match items.flat_map(str::split_whitespace).find_map(|token| token.parse().ok()) {
        Some(number) => Ok(number),
        None => bail!(Format, "`{details}` has no number for `{word}`"),
    }
}
