//! What a mask, an ignored label or a weight of 0 leaves out must change nothing, whatever it holds.

use autograd::{Module, Result, Tape, Tensor, Var};
use ops_nn::{Attention, CrossEntropy, MultiHeadAttention, Reduction, cross_entropy, softmax};
use tensor_core::{DType, Device, RandomStream};

use crate::losses::POINTWISE;
use crate::support::{assert_close, normal, numbers};

const JUNK: [f64; 3] = [f64::NAN, f64::NEG_INFINITY, 3e38];

/// Checks that the output where `is_used`, and all gradients, are the same with junk as with zeros. Each input comes with
/// the mask of its real values.
fn check<const N: usize>(
    device: Device,
    module: &dyn Module,
    inputs: [(Tensor, &Tensor); N],
    is_used: &Tensor,
    function: &dyn for<'t> Fn([Var<'t>; N]) -> Result<Var<'t>>,
) -> Result<()> {
    let run = |padding: f64| -> Result<Vec<f64>> {
        let (tape, place) = (Tape::new(), |x: Tensor| x.to_dtype(DType::F32)?.to_device(device));
        let padded = inputs.iter().map(|(x, is_real)| place(x.keep_where(is_real, padding)?));
        let padded = padded.collect::<Result<Vec<_>>>()?;
        let inputs: [Var; N] = std::array::from_fn(|index| tape.watch(padded[index].clone()));
        let y = function(inputs.clone())?.keep_where(&is_used.to_device(device)?, 0.0)?;
        let gradients = tape.backward_from([(y.clone(), place(normal(y.shape(), 9))?)])?;
        let of_inputs = inputs.iter().map(|input| gradients.of(input));
        let all =
            of_inputs.chain(module.params().iter().map(|param| gradients.of(param))).collect::<Result<Vec<_>>>()?;
        Ok(all.iter().chain([y.value()]).flat_map(numbers).collect())
    };
    let want = run(0.0)?;
    assert!(want.iter().all(|value| value.is_finite()) && want.iter().any(|&value| value != 0.0));
    JUNK.into_iter().try_for_each(|junk| run(junk).map(|got| assert_close(&got, &want, 0.0)))
}

/// `length` should span more than one tile.
pub(crate) fn check_attention(device: Device, length: usize) -> Result<()> {
    let (all, rows) = (Tensor::scalar(true)?, |seed| normal(&[2, length, 4], seed));
    let is_real = Tensor::from_fn([2, length, 1], |row| row % length < length - 5 - row / length * 20)?;
    let (of_keys, masked) =
        (is_real.transpose(1, 2)?, |mask: &Tensor| mask.to_device(device).map(|mask| Attention::new().mask(mask)));
    for (attention, real_queries, is_used) in [
        (masked(&of_keys)?, &all, &all),
        (masked(&of_keys)?, &is_real, &is_real),
        (masked(&(of_keys.clone() & is_real.clone())?)?, &is_real, &all),
        (Attention::new().causal(true), &is_real, &is_real),
    ] {
        let inputs = [(rows(0), real_queries), (rows(1), &is_real), (rows(2), &is_real)];
        check(device, &(), inputs, is_used, &|[q, k, v]| attention.forward(q, k, v))?;
    }
    let layer = MultiHeadAttention::new(4, 2, &mut RandomStream::new(0))?.to_device(device)?;
    let mask = of_keys.unsqueeze(1)?.to_device(device)?;
    check(device, &layer, [(rows(0), &is_real)], &is_real, &|[x]| layer.attend(x.clone(), x.clone(), x, Some(&mask)))?;

    // A NaN that is seen must still show, in its own column.
    let (tape, mut values) = (Tape::new(), rows(2));
    values.slice_assign(tensor_core::s![0, 7, 1], f64::NAN)?;
    let [x, values] = [tape.input(rows(0).to_device(device)?), tape.input(values.to_device(device)?)];
    let y = Attention::new().causal(true).forward(x.clone(), x, values)?;
    for (index, y) in numbers(y.value()).into_iter().enumerate() {
        assert_eq!(y.is_nan(), (7..length).contains(&(index / 4)) && index % 4 == 1);
    }
    Ok(())
}

pub(crate) fn check_losses(device: Device) -> Result<()> {
    let (all, is_real) = (Tensor::scalar(true)?, Tensor::from_slice(&[true, false, true], [3, 1])?);
    // The two counts take different kernels on the CPU.
    for classes in [3, 20] {
        let (x, labels) = (normal(&[3, classes], 0), |middle| Tensor::from_slice(&[2i64, middle, 1], [3]));
        let logits = || [(x.clone(), &is_real)];
        let is_weighed = Tensor::from_fn([classes], |class| class > 0)?;
        let weighted = CrossEntropy::new().class_weights(is_weighed.to_dtype(DType::F32)?);
        check(device, &(), logits(), &all, &|[x]| cross_entropy(x, labels(-100)))?;
        check(device, &(), logits(), &all, &|[x]| {
            Ok(cross_entropy(x.clone(), labels(-100))?.vjp(1.0, &[&x])?.remove(0))
        })?;
        check(device, &(), logits(), &all, &|[x]| weighted.forward(x, labels(0)))?;
        check(device, &(), logits(), &is_real, &|[x]| softmax(x, 1))?;
        let smoothed = weighted.label_smoothing(0.1);
        check(device, &(), logits(), &all, &|[x]| smoothed.forward(x, labels(-100)))?;
        check(device, &(), [(x.clone(), &is_weighed)], &all, &|[x]| smoothed.nll(x, labels(0)))?;
        let soft = labels(0)?.one_hot(classes, DType::F32)?.keep_where(&is_real, 0.0)?.to_device(device)?;
        check(device, &(), logits(), &all, &|[x]| cross_entropy(x, &soft))?;
    }
    POINTWISE.into_iter().try_for_each(|loss| {
        let inputs = [(normal(&[3, 2], 0), &is_real), (normal(&[3, 2], 1), &is_real)];
        check(device, &(), inputs, &is_real, &|[x, target]| loss(Reduction::None, x, target))
    })
}

#[test]
fn padding_reaches_no_result_of_attention() -> Result<()> {
    check_attention(Device::CPU, 270)
}

#[test]
fn a_term_that_is_left_out_reaches_no_result_of_a_loss() -> Result<()> {
    check_losses(Device::CPU)
}
