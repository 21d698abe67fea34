//! Gradient penalties: the gradient of a function of a network's input gradient.

use std::collections::BTreeMap;

use autograd::{Layer, Result, Tape, from_fn};
use harness::{Case, Tolerance, Verdict};
use ops_nn::{Activation, Conv, ConvOptions, GroupNorm, Linear, mse};
use tensor_core::RandomStream;

use crate::ops::{compare, load};

/// Layers in order, by the names of their params.
type Network = Vec<(&'static str, Box<dyn Layer>)>;

pub(crate) fn run(case: &Case) -> Result<Verdict> {
    let Some(network) = network(case)? else { return Ok(Verdict::Unknown) };
    let module: BTreeMap<String, _> = network.iter().map(|(name, layer)| ((*name).to_owned(), layer)).collect();
    load(case, &module)?;

    let (tape, tolerance) = (Tape::new(), Tolerance::Mixed(case.by_dtype(1e-9, 1e-4)));
    let x = tape.watch(case.input("x")?);
    let score = network.iter().try_fold(x.clone(), |x, (_, layer)| layer.forward(x))?;
    case.expect("score", score.value(), tolerance)?;
    let input_gradient = score.vjp(1.0, &[&x])?.remove(0);
    case.expect("input_grad", input_gradient.value(), tolerance)?;
    let penalty = mse(input_gradient.flatten(1, -1)?.norm_over(1)?, 1.0)?;
    compare(case, penalty, &[("x", x)], &module, tolerance)
}

fn network(case: &Case) -> Result<Option<Network>> {
    let weight_shape = |layer: &str| case.stored(&format!("{layer}.weight")).map(|weight| weight.shape().clone());
    let linear = |name| -> Result<(_, Box<dyn Layer>)> {
        let [outputs, inputs] = weight_shape(name)?.to_array()?;
        Ok((name, Box::new(Linear::new(inputs, outputs, &mut RandomStream::new(0))?)))
    };
    Ok(Some(match case.text("net").filter(|_| case.text("op") == Some("gradient_penalty")) {
        Some("fc1, tanh, fc2, softplus, fc3") => vec![
            linear("fc1")?,
            ("tanh", Box::new(Activation::Tanh)),
            linear("fc2")?,
            ("softplus", Box::new(Activation::Softplus)),
            linear("fc3")?,
        ],
        Some("conv (3x3, stride 2, padding 1), norm (group, 1 group, eps 1e-5), leaky_relu 0.2, flatten, fc") => {
            let [outputs, inputs, height, width] = weight_shape("conv")?.to_array()?;
            let (options, random) = (ConvOptions::new().stride(2).padding(1), &mut RandomStream::new(0));
            vec![
                ("conv", Box::new(Conv::new(inputs, outputs, [height, width], options, random)?)),
                ("norm", Box::new(GroupNorm::new(1, outputs)?)),
                ("leaky_relu", Box::new(Activation::LeakyRelu(0.2))),
                ("flatten", Box::new(from_fn(|x| x.flatten(1, -1)))),
                linear("fc")?,
            ]
        }
        _ => return Ok(None),
    }))
}
