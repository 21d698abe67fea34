//! What the stand-in counts: waits and multiply-adds.

use autograd::{Layer, Module, Result, Tape, Tensor};
use cuda_stand_in::count;
use ops_nn::{
    Adam, Attention, CrossEntropy, Dropout, Embedding, LayerNorm, Linear, MultiHeadAttention, Optimizer, Sequential,
    cross_entropy,
};
use tensor_core::{DType, Device, RandomStream};

#[test]
#[ignore = "needs the stand-in"]
fn only_the_optimiser_waits_in_a_step_on_the_stand_in() -> Result<()> {
    let (device, random) = (Device::cuda(0)?, &mut RandomStream::new(0));
    let model = Sequential::new()
        .then(Embedding::new(5, 4, random)?.padding_index(0)?)
        .then(MultiHeadAttention::new(4, 2, random)?);
    let model =
        model.then(Dropout::new(0.5)?).then(LayerNorm::new([4])?).then(Linear::new(4, 3, random)?).to_device(device)?;
    let (mut optimizer, tape) = (Adam::new(&model, 0.1), Tape::new());
    let (tokens, labels) = (Tensor::from_slice(&[4i64, 0, 1], [1, 3])?, Tensor::from_slice(&[2i64, -100, 0], [3])?);
    let (gradients, passes) = count(|| {
        let logits = model.forward(tape.input(tokens))?.squeeze(0)?;
        let weighted =
            CrossEntropy::new().class_weights(Tensor::ones([3], DType::F32)?).forward(logits.clone(), &labels)?;
        (weighted + cross_entropy(logits, &labels.clone().abs()?.minimum(1)?.to_device(device)?))?.backward()
    });
    let (outcome, step) = count(|| optimizer.step(gradients?));
    assert_eq!([passes.waits, step.waits], [0, 1]);
    outcome
}

#[test]
#[ignore = "needs the stand-in"]
fn the_gradients_of_attention_take_five_products_on_the_stand_in() -> Result<()> {
    let (device, tape) = (Device::cuda(0)?, Tape::new());
    let x = tape.watch(RandomStream::new(0).normal_on([64, 64], DType::F32, device)?);
    let (y, forward) = count(|| Attention::new().forward(x.clone(), x.clone(), x));
    let (gradients, backward) = count(|| y?.sum()?.backward());
    assert_eq!([forward, backward].map(|counts| counts.multiply_adds / 64u64.pow(3)), [2, 5]);
    gradients.map(drop)
}

/// Were a score rounded differently in the two passes, its weight would be off by e to that difference.
#[test]
#[ignore = "needs a CUDA device"]
fn both_passes_of_attention_agree_on_huge_scores() -> Result<()> {
    let device = Device::cuda(0)?;
    for size in [300.0, 5e4] {
        let (tape, x) = (Tape::new(), (RandomStream::new(0).normal_on([9, 3], DType::F32, device)? * size)?);
        let values = tape.watch(x.clone());
        let y = Attention::new().forward(tape.input(x.clone()), tape.input(x), values.clone())?;
        assert!((y.sum()?.backward()?.of(&values)?.sum()?.item::<f64>()? - 27.0).abs() < 1e-4);
    }
    Ok(())
}
