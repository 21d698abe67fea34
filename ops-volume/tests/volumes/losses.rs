//! The losses of segmentation.

use autograd::check::{GradientCheck, sweep_op_allocations};
use autograd::{Budget, Budgeted, Layer, Module, Result, Tape, Tensor, Var};
use ops_nn::{Conv, ConvOptions};
use ops_volume::{DiceCrossEntropy, Focal};
use tensor_core::memory::MIB;
use tensor_core::{DType, Device, RandomStream, s};

use crate::{assert_close, assert_refused, assert_same_for_any_layout, normal, values, with_gradients, with_peak};

pub(crate) type Loss = for<'t> fn(Var<'t>, &Tensor) -> Result<Var<'t>>;

/// Each takes three channels.
pub(crate) const LOSSES: [Loss; 6] = [
    |x, labels| DiceCrossEntropy::new().forward(x, labels),
    |x, labels| {
        DiceCrossEntropy::new().squared().label_smoothing(0.1).class_weights([1.0, 2.0, 0.5]).forward(x, labels)
    },
    |x, labels| DiceCrossEntropy::new().sigmoid().over_batch().without_background().forward(x, labels),
    |x, labels| DiceCrossEntropy::new().regions(&[&[1, 2], &[2], &[0, 2]]).forward(x, labels),
    |x, labels| Focal::new().gamma(1.5).alpha(0.3).without_background().forward(x, labels),
    |x, labels| Focal::new().sigmoid().forward(x, labels),
];

pub(crate) fn classes(shape: &[usize], count: usize) -> Tensor {
    Tensor::from_fn(shape, |index| (index * index / 7 % count) as u8).unwrap()
}

#[test]
fn gradients_match_finite_differences_for_any_layout_and_integer() -> Result<()> {
    let (small, large) = (classes(&[2, 3, 4], 3), classes(&[2, 150, 131], 3));
    for loss in LOSSES {
        GradientCheck::new().run([normal(0, [2, 3, 3, 4])], |[x]| loss(x, &small))?;
        assert!(sweep_op_allocations([normal(0, [2, 3, 3, 4])], |[x]| loss(x, &small))? > 0);
        let (x, wide) =
            (normal(1, [2, 3, 150, 131]), large.to_dtype(DType::I64)?.transpose(1, 2)?.contiguous()?.transpose(1, 2)?);
        assert_same_for_any_layout(Device::CPU, [&x], |[x]| loss(x, &large))?;
        assert_eq!(
            values(&with_gradients([x.clone()], |[x]| loss(x, &wide))?[1]),
            values(&with_gradients([x], |[x]| loss(x, &large))?[1])
        );
    }
    Ok(())
}

#[test]
fn a_region_is_the_sigmoid_of_its_labels() -> Result<()> {
    let (tape, x, labels) = (Tape::inference(), normal(0, [2, 1, 30]), classes(&[2, 30], 5));
    let got = DiceCrossEntropy::new().regions(&[&[3, 4]]).forward(tape.input(x.clone()), &labels)?;
    let want = DiceCrossEntropy::new().forward(tape.input(x), labels.greater(2)?)?;
    assert_close(got.value(), want.value(), 1e-14);
    Ok(())
}

#[test]
fn awkward_logits_and_labels() -> Result<()> {
    let labels = classes(&[1, 6], 3);
    for loss in LOSSES {
        let mut x = (normal(0, [1, 3, 6]) * 1e4)?;
        assert!(with_gradients([x.clone()], |[x]| loss(x, &labels))?.iter().flat_map(values).all(f64::is_finite));
        x.slice_assign(s![0, 1, 3], f64::NAN)?;
        assert!(values(&with_gradients([x], |[x]| loss(x, &labels))?[0])[0].is_nan());
        assert!(with_gradients([normal(0, [0, 3, 6])], |[x]| loss(x, &labels.narrow(0, ..0)?))?[1].is_empty());
    }
    let tape = Tape::new();
    let loss = |labels: &Tensor| LOSSES[0](tape.watch(normal(0, [1, 3, 6])), labels);
    assert_refused(loss(&labels.full_like(3.0)?), "3");
    assert_refused(loss(&labels.to_dtype(DType::I64)?.full_like(-1.0)?), "-1");
    assert_refused(loss(&labels.to_dtype(DType::F32)?), "integers");
    assert_refused(loss(&labels.narrow(1, 1..)?), "shape");
    Ok(())
}

#[test]
fn a_loss_takes_one_tensor_beyond_its_logits() -> Result<()> {
    let (x, labels) = (normal(0, [2, 3, 64, 64, 64]).to_dtype(DType::F32)?, classes(&[2, 64, 64, 64], 3));
    for loss in LOSSES {
        let (_, peak) = with_peak(|| loss(Tape::new().watch(x.clone()), &labels)?.backward())?;
        assert!(peak <= x.storage_bytes() + x.storage_bytes() / 50, "the peak is {peak}");
    }
    Ok(())
}

#[test]
fn under_a_budget_the_logits_never_exist_whole() -> Result<()> {
    let head = Budgeted::new(Conv::new(1, 40, [1; 3], ConvOptions::new(), &mut RandomStream::new(0))?);
    let (x, labels) = (normal(0, [2, 1, 40, 50, 60]).to_dtype(DType::F32)?, classes(&[2, 40, 50, 60], 40));
    let step = || {
        let (tape, labels) = (Tape::new(), labels.clone());
        let loss = head.run([tape.input(x.clone())], move |head, [x]| {
            DiceCrossEntropy::new().forward(head.forward(x)?, &labels)
        })?;
        Ok([loss.value().clone(), loss.backward()?.of(&head.params()[0])?])
    };
    // The logits take 37 MiB.
    let (got, peak) = with_peak(|| Budget::new(12 * MIB).and_then(|_budget| step()))?;
    assert!(peak <= 12 * MIB);
    got.iter().zip(&step()?).for_each(|(got, want)| assert_close(got, want, 1e-5));
    Ok(())
}
