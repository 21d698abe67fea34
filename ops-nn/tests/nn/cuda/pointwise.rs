//! Activations, dropout and losses.

use autograd::{Layer, Operand, Result, Tape, Tensor};
use ops_nn::{Activation, CrossEntropy, Dice, Dropout, accuracy, cross_entropy, hard_dice};
use tensor_core::{DType, Device, RandomStream};

use super::{agree, input_gradient, layer_agrees, with_nan};
use crate::losses::{POINTWISE, REDUCTIONS};
use crate::support::{assert_fails, normal};

#[test]
#[ignore = "needs a CUDA device"]
fn activations() -> Result<()> {
    use Activation::{Elu, Gelu, GeluTanh, LeakyRelu, Relu, Silu, Softplus};
    let device = Device::cuda(0)?;
    let edges = Tensor::from_slice(&[0.0, f64::NAN, 19.5, 20.5, -30.0, 1e-30], [2, 3])?;
    for activation in [Relu, LeakyRelu(0.1), LeakyRelu(-2.0), Elu(1.5), Gelu, GeluTanh, Silu, Softplus] {
        for x in [normal(&[3, 5, 7], 0), edges.clone(), Tensor::from_slice(&[1e15, -1e15], [2])?, normal(&[0], 0)] {
            layer_agrees(device, &activation, x)?;
        }
        agree(device, [normal(&[5], 0)], &|[x]| input_gradient(x, |x| activation.forward(x)))?;
    }
    Ok(())
}

#[test]
#[ignore = "needs a CUDA device"]
fn dropout_has_the_mask_of_the_cpu() -> Result<()> {
    let device = Device::cuda(0)?;
    for dropout in [Dropout::new(0.3)?, Dropout::new(1.0)?, Dropout::channels(0.5)?] {
        for x in [normal(&[3, 7, 59], 0), with_nan(&[2, 3])?, normal(&[0, 3], 0)] {
            layer_agrees(device, &dropout, x.clone())?;
            agree(device, [x], &|[x]| dropout.forward((x * 2.0)?)? * 2.0)?;
        }
    }
    Ok(())
}

#[test]
#[ignore = "needs a CUDA device"]
fn pointwise_losses() -> Result<()> {
    let device = Device::cuda(0)?;
    for loss in POINTWISE {
        for reduction in REDUCTIONS {
            for x in [(normal(&[3, 7, 101], 0) * 30.0)?, with_nan(&[2, 3])?, normal(&[0, 3], 0), normal(&[], 0)] {
                agree(device, [x.clone(), normal(x.shape(), 1)], &|[x, target]| loss(reduction, x, target))?;
            }
            agree(device, [normal(&[2, 3], 0)], &|[x]| loss(reduction, x.clone(), 0.25f64.into_var(&x)?))?;
        }
    }
    agree(device, [normal(&[2, 3, 9], 0), normal(&[2, 3, 9], 1)], &|[x, t]| {
        Dice::new().forward(x.sigmoid()?, t.sigmoid())
    })
}

#[test]
#[ignore = "needs a CUDA device"]
fn class_losses_and_scores_take_labels_from_either_side() -> Result<()> {
    let device = Device::cuda(0)?;
    let (logits, labels) = (normal(&[4, 3, 5], 0), RandomStream::new(0).integers([4, 5], 0..3)?);
    let weighted =
        CrossEntropy::new().class_weights(Tensor::from_slice(&[1.0f32, 0.5, 2.0], [3])?).label_smoothing(0.1);
    let padded = labels.masked_fill(&labels.equal(1)?, -100.0)?;
    for (loss, labels) in
        [(CrossEntropy::new(), &labels), (weighted.clone(), &padded), (weighted.ignore_index(2), &labels)]
    {
        agree(device, [logits.clone()], &|[x]| loss.forward(x, labels))?;
        agree(device, [logits.clone()], &|[x]| loss.forward(x.clone(), labels.to_device(x.value().device())))?;
    }
    agree(device, [logits.clone(), normal(&[4, 3, 5], 1)], &|[x, target]| cross_entropy(x, target.sigmoid()))?;
    agree(device, [normal(&[0, 3], 0)], &|[x]| cross_entropy(x, Tensor::zeros([0], DType::I64)))?;

    let (on_device, wrong) = (logits.to_device(device)?, (&labels + 1)?.to_device(device)?);
    assert_eq!(accuracy(&on_device, &labels)?, accuracy(&logits, &labels)?);
    assert_eq!(hard_dice(&on_device, &labels.to_device(device)?)?, hard_dice(&logits, &labels)?);
    assert_fails(cross_entropy(Tape::new().input(on_device), wrong), &["cross_entropy", "index 3"]);
    Ok(())
}

#[test]
#[ignore = "needs a CUDA device"]
fn tails_keep_their_relative_accuracy() -> Result<()> {
    let device = Device::cuda(0)?;
    crate::tails::check_losses(device)?;
    crate::tails::check_activations(device)
}

#[test]
#[ignore = "needs a CUDA device"]
fn a_term_that_is_left_out_reaches_no_result_of_a_loss() -> Result<()> {
    let device = Device::cuda(0)?;
    crate::masked::check_losses(device)
}

#[test]
#[ignore = "needs a CUDA device"]
fn what_ported_models_need() -> Result<()> {
    let device = Device::cuda(0)?;
    crate::ported::FUNCTIONS.iter().try_for_each(|function| agree(device, crate::ported::inputs(), function))
}
