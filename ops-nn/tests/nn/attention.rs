use autograd::check::GradientCheck;
use autograd::{Layer, Module, Result, Tape, Tensor, Var};
use ops_nn::{Attention, MultiHeadAttention, softmax};
use tensor_core::memory::{Account, MIB};
use tensor_core::{DType, Device, RandomStream};

use crate::support::{assert_close, assert_fails, check_levels, check_op, normal, numbers, value_and_gradients};

fn inputs(batch: &[usize], queries: usize, keys: usize) -> [Tensor; 3] {
    let make = |sides: [usize; 2], seed| normal(&[batch, &sides].concat(), seed);
    [make([queries, 4], 1), make([keys, 4], 2), make([keys, 3], 3)]
}

/// With the whole matrix of scores. A query that sees nothing gives zeros.
fn plain<'t>([q, k, v]: [Var<'t>; 3], visible: &Tensor) -> Result<Var<'t>> {
    let scores = (q.matmul(k.transpose(-1, -2))? * 0.5)?.keep_where(visible, -1e300)?;
    softmax(scores, -1)?.keep_where(visible, 0.0)?.matmul(v)
}

#[test]
fn tiles_agree_with_the_whole_matrix() -> Result<()> {
    for (queries, keys) in [(400, 300), (193, 520)] {
        let inputs = inputs(&[2, 2], queries, keys);
        let causal = Tensor::from_fn([queries, keys], |place| place % keys <= place / keys)?;
        let random = |shape: &[usize]| normal(shape, 4).greater(0.0);
        let late_keys = Tensor::from_fn([keys], |key| key > 280)?;
        for (is_causal, mask) in [
            (false, Tensor::scalar(true)?),
            (true, random(&[2, 1, 1, keys])?),
            (false, random(&[2, keys, queries])?.transpose(1, 2)?),
            (true, random(&[queries, 1])?),
            (false, late_keys),
        ] {
            let visible = if is_causal { causal.keep_where(&mask, 0)? } else { mask.clone() };
            let attention = Attention::new().causal(is_causal).mask(mask);
            let got = value_and_gradients(&inputs, &|[q, k, v]| attention.forward(q, k, v))?;
            assert_close(&got.concat(), &value_and_gradients(&inputs, &|all| plain(all, &visible))?.concat(), 1e-12);
        }
        check_levels(&inputs, &|[q, k, v]| Attention::new().causal(true).forward(q, k, v))?;
    }
    Ok(())
}

/// The factors that a dropout gives the weights. With equal scores and unit vectors as the values, the output shows them.
fn dropout_factors(attention: &Attention, scores: [usize; 4]) -> Result<Tensor> {
    let ([batch, heads, queries, keys], tape) = (scores, Tape::seeded(0, 0));
    let zeros = |length| Tensor::zeros([batch, heads, length, 1], DType::F64).map(|zeros| tape.input(zeros));
    let values = tape.input(Tensor::eye(keys, DType::F64)?.expand([batch, heads, keys, keys])?);
    attention.forward(zeros(queries)?, zeros(keys)?, values)?.value() * keys as f64
}

#[test]
fn bias_dropout_and_groups_agree_with_the_whole_matrix() -> Result<()> {
    let (scores @ [_, _, queries, keys], attention) = ([2, 4, 200, 270], Attention::new().dropout(0.3));
    let factors = dropout_factors(&attention, scores)?;
    let dropped: f64 = factors.equal(0.0)?.to_dtype(DType::F64)?.mean()?.item()?;
    assert!((dropped - 0.3).abs() < 0.005 && (factors.max()?.item::<f64>()? * 0.7 - 1.0).abs() < 1e-12);
    assert!(factors.select(1, 0)?.not_equal(factors.select(1, 1))?.any()?.item::<bool>()?);
    let shapes: [&[usize]; 5] = [&scores, &[4, queries, keys], &[2, 1, 1, keys], &[queries, 1], &[]];
    for (shape, groups) in shapes.into_iter().zip([4, 2, 1, 2, 4]) {
        let ([q, ..], [_, k, v]) = (inputs(&[2, 4], queries, keys), inputs(&[2, groups], queries, keys));
        let all = [q, k, v, normal(shape, 4)];
        let got = value_and_gradients(&all, &|[q, k, v, bias]| attention.forward_with_bias(q, k, v, bias))?;
        let shared = Tensor::from_fn([4], |head| (head * groups / 4) as i64)?;
        let want = value_and_gradients(&all, &|[q, k, v, bias]| {
            let scores = ((q.matmul(k.index_select(1, &shared)?.transpose(-1, -2))? * 0.5)? + bias)?;
            (softmax(scores, -1)? * &factors)?.matmul(v.index_select(1, &shared))
        })?;
        assert_close(&got.concat(), &want.concat(), 1e-11);
    }
    let ([q, ..], [_, k, v]) = (inputs(&[2], 3, 4), inputs(&[1], 3, 4));
    check_op(1, [q, k, v, normal(&[4, 3], 4).transpose(0, 1)?], &|[q, k, v, bias]| {
        attention.forward_with_bias(q, k, v, bias)
    })
}

#[test]
fn a_bias_can_mask() -> Result<()> {
    let [q, mut k, v] = inputs(&[], 3, 4).map(|x| x.to_dtype(DType::F32).unwrap());
    let with = |inputs: [&Tensor; 3], bias: &Tensor| {
        value_and_gradients(&inputs.map(Tensor::clone), &|[q, k, v]| {
            let bias = q.tape().input(bias.clone());
            Attention::new().forward_with_bias(q, k, v, bias)
        })
    };
    // A row that is all −10⁹, as padding is in Hugging Face's masks, weighs its keys equally in both passes.
    let (flat, huge) =
        (with([&(&q * 0.0)?, &k, &v], &Tensor::scalar(0f32)?)?, with([&q, &k, &v], &Tensor::scalar(-1e9f32)?)?);
    assert_close(&huge[3], &flat[3], 1e-6);

    k.slice_assign(tensor_core::s![3], f64::NAN)?;
    let (visible, all) = (Tensor::from_fn([4], |key| key < 3)?, [q.clone(), k.clone(), v.clone()]);
    let want = value_and_gradients(&all, &|[q, k, v]| Attention::new().mask(visible.clone()).forward(q, k, v))?;
    assert_eq!(with([&q, &k, &v], &Tensor::zeros([4], DType::F32)?.keep_where(&visible, f64::NEG_INFINITY)?)?, want);
    assert_fails(with([&q, &k, &v], &Tensor::zeros([5], DType::F32)?), &["bias", "[5]"]);
    Ok(())
}

#[test]
fn each_gradient_can_be_wanted_alone() -> Result<()> {
    let all = inputs(&[2], 5, 6);
    check_op(1, all.clone(), &|[q, k, v]| Attention::new().causal(true).forward(q, k, v))?;
    for wanted in 0..3 {
        GradientCheck::new().run([all[wanted].clone()], |[x]| {
            let [q, k, v] = [0, 1, 2].map(|i| if i == wanted { x.clone() } else { x.tape().input(all[i].clone()) });
            Attention::new().forward(q, k, v)
        })?;
    }
    Ok(())
}

#[test]
fn the_scores_are_never_held() -> Result<()> {
    let account = Account::new(Device::CPU);
    let run = || value_and_gradients(&inputs(&[], 2000, 2000), &|[q, k, v]| Attention::new().forward(q, k, v));
    account.run(|| tensor_core::cpu::parallel::with_threads(2, run))?;
    // The scores alone would take 30 MiB.
    assert!(account.usage().peak < 3 * MIB);
    Ok(())
}

#[test]
fn empty_nan_and_bad_inputs() -> Result<()> {
    for (batch, queries, keys) in [(0, 2, 2), (2, 0, 2), (2, 2, 0)] {
        let results =
            value_and_gradients(&inputs(&[batch], queries, keys), &|[q, k, v]| Attention::new().forward(q, k, v))?;
        assert!(results[0].len() == batch * queries * 3 && results.concat().iter().all(|&value| value == 0.0));
    }
    let tape = Tape::new();
    let [q, k, v] = inputs(&[], 2, 5).map(|input| tape.watch(input));
    let attend = |attention: Attention| attention.forward(q.clone(), k.clone(), v.clone());
    let y = Attention::new().forward((&q * f64::NAN)?, k.clone(), v.clone())?;
    assert!(numbers(y.value()).iter().all(|value| value.is_nan()));
    assert_fails(Attention::new().forward(q.clone(), v.clone(), v.clone()), &["attention", "[2, 4]", "[5, 3]"]);
    assert_fails(attend(Attention::new().mask(normal(&[2, 5], 0))), &["mask", "bool", "f64"]);
    assert_fails(attend(Attention::new().mask(Tensor::ones([5, 2], DType::Bool)?)), &["mask", "[5, 2]"]);
    assert_fails(attend(Attention::new().scale(f64::NAN)), &["scale", "NaN"]);
    assert_fails(attend(Attention::new())?.vjp(1.0, &[&q])?.remove(0).sum()?.backward(), &["attention", "softmax"]);
    assert_fails(MultiHeadAttention::new(6, 4, &mut RandomStream::new(0)), &["heads", "4", "6"]);
    Ok(())
}

#[test]
fn multi_head_attention_honours_its_mask() -> Result<()> {
    let layer = MultiHeadAttention::new(6, 3, &mut RandomStream::new(0))?;
    layer.set_dtype(DType::F64)?;
    let (tape, x) = (Tape::new(), normal(&[2, 4, 6], 1));
    let mask = tape.input(Tensor::from_fn([4], |key| key < 3)?);
    let masked = layer.forward_with(tape.input(x.clone()), &[mask])?;
    let visible = tape.input(x.narrow(1, ..3)?);
    let shortened = layer.attend(tape.input(x.clone()), visible.clone(), visible, None)?;
    assert_close(&numbers(masked.value()), &numbers(shortened.value()), 1e-13);
    let layer = layer.causal(true);
    GradientCheck::new()
        .with_params(&layer)
        .run([x, normal(&[2, 5, 6], 2), normal(&[2, 5, 6], 3)], |[q, k, v]| layer.attend(q, k, v, None))
}

#[test]
fn multi_head_attention_without_bias_is_linear_in_its_values() -> Result<()> {
    let layer = MultiHeadAttention::new(6, 2, &mut RandomStream::new(0))?.without_bias();
    layer.set_dtype(DType::F64)?;
    let names: Vec<_> = layer.named_params().into_iter().map(|(name, _)| name).collect();
    assert_eq!(names, ["in_proj_weight", "out_proj.weight"]);
    let tape = Tape::new();
    let x = tape.input(normal(&[2, 4, 6], 1));
    let tripled = layer.attend(x.clone(), x.clone(), (&x * 3.0)?, None)?;
    assert_close(&numbers(tripled.value()), &numbers((layer.forward(x)? * 3.0)?.value()), 1e-13);
    Ok(())
}
