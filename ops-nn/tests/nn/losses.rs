use autograd::{Result, Tape, Tensor, Var};
use ops_nn::{
    BceWithLogits, CrossEntropy, Dice, KlDiv, L1, Mse, Reduction, SmoothL1, bce_with_logits, cross_entropy, l1, mse,
    nll,
};
use tensor_core::memory::Account;
use tensor_core::{DType, Device};

use crate::support::{assert_close, assert_fails, check_levels, check_op, normal, numbers, value_and_gradients};

type Formula = fn(f64, f64) -> f64;

type Pointwise = for<'t> fn(Reduction, Var<'t>, Var<'t>) -> Result<Var<'t>>;

pub(crate) const POINTWISE: [Pointwise; 6] = [
    |reduction, x, target| Mse::new().reduction(reduction).forward(x, target),
    |reduction, x, target| L1::new().reduction(reduction).forward(x, target),
    |reduction, x, target| BceWithLogits::new().reduction(reduction).forward(x, target),
    |reduction, x, target| SmoothL1::new().beta(0.7).reduction(reduction).forward(x, target),
    |reduction, x, target| {
        BceWithLogits::new().positive_weights(Tensor::scalar(2.5)?).reduction(reduction).forward(x, target)
    },
    |reduction, x, target| KlDiv::new().log_target(true).reduction(reduction).forward(x, target),
];

pub(crate) const REDUCTIONS: [Reduction; 3] = [Reduction::Mean, Reduction::Sum, Reduction::None];

#[test]
fn pointwise_losses_follow_their_formulas() -> Result<()> {
    let formulas: [Formula; 6] = [
        |x, t| (x - t).powi(2),
        |x, t| (x - t).abs(),
        |x, t| x.exp().ln_1p() - x * t,
        |x, t| if (x - t).abs() < 0.7 { (x - t).powi(2) / 1.4 } else { (x - t).abs() - 0.35 },
        |x, t| 2.5 * t * (-x).exp().ln_1p() + (1.0 - t) * x.exp().ln_1p(),
        |x, t| t.exp() * (t - x),
    ];
    let inputs = [normal(&[5, 9], 1), normal(&[5, 9], 2).sigmoid()?];
    for ((loss, formula), reduction) in
        POINTWISE.into_iter().zip(formulas).flat_map(|loss| REDUCTIONS.map(|reduction| (loss, reduction)))
    {
        let terms = inputs[0].clone().zip_map(inputs[1].clone(), formula)?;
        let want = match reduction {
            Reduction::Mean => terms.mean()?,
            Reduction::Sum => terms.sum()?,
            _ => terms,
        };
        assert_close(&value_and_gradients(&inputs, &|[x, t]| loss(reduction, x, t))?[0], &numbers(&want), 1e-13);
        check_op(2, inputs.clone(), &|[x, t]| loss(reduction, x, t))?;
    }
    Ok(())
}

#[test]
fn long_sums_keep_their_accuracy() -> Result<()> {
    let (tape, x) = (Tape::new(), Tensor::full([1_000_003], 0.1, DType::F32)?);
    assert_eq!(l1(tape.input(x), 0.0)?.item::<f32>()?, 0.1);
    check_levels(&[normal(&[150_001], 1)], &|[x]| mse(x, 1.0))
}

#[test]
fn mse_saves_only_the_residual() -> Result<()> {
    let tape = Tape::new();
    let _loss = mse(tape.watch(normal(&[100], 1)), normal(&[100], 2))?;
    assert_eq!(tape.report().bytes, 800);
    Ok(())
}

#[test]
fn a_sum_copies_nothing_if_the_channels_are_last() -> Result<()> {
    let [x, target] = [1, 2].map(|seed| normal(&[2, 100, 100, 3], seed).move_axis(-1, 1).unwrap());
    for (loss, residuals) in POINTWISE.into_iter().zip([1, 1, 0]) {
        let (tape, account) = (Tape::new(), Account::new(Device::CPU));
        let run = |x: Tensor| loss(Reduction::Sum, tape.watch(x), tape.input(target.clone()))?.item::<f64>();
        assert_close(&[account.run(|| run(x.clone()))?], &[run(x.contiguous()?)?], 1e-13);
        assert!(account.usage().peak < residuals * x.storage_bytes() + x.storage_bytes() / 2);
    }
    Ok(())
}

#[test]
fn cross_entropy_with_every_option_has_pytorchs_values() -> Result<()> {
    let x = [Tensor::from_fn([2, 3, 2], |index| (index as f64).sin())?];
    let labels = Tensor::from_vec(vec![2i64, 7, 0, 1], [2, 2])?;
    let soft = Tensor::from_fn([2, 3, 2], |index| (index / 2 % 3 + 1) as f64 / 6.0)?;
    let loss = CrossEntropy::new().class_weights(Tensor::from_vec(vec![1.0, 2.0, 0.5], [3])?).label_smoothing(0.2);
    // From torch.nn.functional.cross_entropy in f64.
    for (target, want) in [(labels, 1.248751436784494), (soft, 1.2201392224752432)] {
        let loss = loss.clone().ignore_index(7);
        assert_close(&value_and_gradients(&x, &|[x]| loss.forward(x, &target))?[0], &[want], 1e-13);
        for reduction in REDUCTIONS {
            check_op(2, x.clone(), &|[x]| {
                let target = if target.dtype().is_float() { target.to_dtype(x.dtype())? } else { target.clone() };
                loss.clone().reduction(reduction).forward(x, target)
            })?;
        }
    }
    Ok(())
}

#[test]
fn impossible_classes_do_not_spoil_the_others() -> Result<()> {
    let x = [Tensor::from_vec(vec![f64::NEG_INFINITY, 0.0, f64::NEG_INFINITY, 3.0], [2, 2])?];
    let labels = Tensor::from_vec(vec![1i64, -100], [2])?;
    assert_eq!(value_and_gradients(&x, &|[x]| cross_entropy(x, &labels))?, [vec![0.0], vec![0.0; 4]]);
    Ok(())
}

#[test]
fn dice_averages_over_samples() -> Result<()> {
    let [x, t] = [normal(&[2, 3, 4, 5], 1).sigmoid()?, normal(&[2, 3, 4, 5], 2).sigmoid()?];
    let tape = Tape::inference();
    let dice = |range: std::ops::Range<usize>| {
        Dice::new().forward(tape.input(x.narrow(0, range.clone())?), t.narrow(0, range))?.item::<f64>()
    };
    assert_close(&[dice(0..2)?], &[(dice(0..1)? + dice(1..2)?) / 2.0], 1e-14);
    check_op(2, [x, t], &|[x, t]| Dice::new().forward(x, t))
}

#[test]
fn empty_and_nan_inputs_give_nan() -> Result<()> {
    let tape = Tape::new();
    for x in [Tensor::zeros([0, 2, 3], DType::F32)?, Tensor::full([1, 2, 3], f64::NAN, DType::F32)?] {
        let labels = Tensor::zeros([x.length(0)?, 3], DType::U8)?;
        let x = || tape.watch(x.clone());
        let losses =
            [mse(x(), 0), l1(x(), 0), bce_with_logits(x(), 0), cross_entropy(x(), labels), Dice::new().forward(x(), 0)];
        for loss in losses {
            let loss = loss?;
            assert!(loss.item::<f64>()?.is_nan());
            assert_eq!(loss.backward_keeping_graph()?.len(), 1);
        }
    }
    Ok(())
}

#[test]
fn bad_targets_are_errors() -> Result<()> {
    let tape = Tape::new();
    let (x, labels) = (|| tape.input(normal(&[2, 1], 1)), |label: i64| Tensor::from_vec(vec![0, label], [2]));
    assert_fails(mse(x(), normal(&[2], 2)), &["mse", "[2, 1]", "[2]"]);
    assert_fails(l1(x(), Tensor::zeros([2, 1], DType::F32)), &["l1", "f32", "f64"]);
    assert_fails(cross_entropy(x(), labels(1)), &["cross_entropy", "1"]);
    assert_fails(cross_entropy(x(), 1), &["cross_entropy", "class indices", "one float"]);
    assert_fails(nll(x(), labels(-1)), &["nll", "-1"]);
    assert_fails(cross_entropy(x(), normal(&[2], 2)), &["float target", "[2]"]);
    assert_fails(cross_entropy(x(), labels(0)?.unsqueeze(1)), &["[2]", "[2, 1]"]);
    assert_fails(CrossEntropy::new().label_smoothing(2.0).forward(x(), labels(0)), &["smoothing", "2"]);
    assert_fails(CrossEntropy::new().class_weights(normal(&[3], 0)).forward(x(), labels(0)), &["weights", "[3]"]);
    assert_fails(Dice::new().divisor(f64::INFINITY).forward(x().unsqueeze(2)?, 0), &["dice", "divisor", "inf"]);
    assert_fails(Dice::new().forward(x(), 0), &["dice", "[2, 1]"]);
    Ok(())
}
