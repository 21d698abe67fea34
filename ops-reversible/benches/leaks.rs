//! The leak scenarios of reversible sequences.

#[path = "common/two_heads.rs"]
mod two_heads;

use autograd::check::Steps;
use autograd::{Gradients, Layer, Module, Result, Tape, Tensor};
use harness::{Scenario, device, sized};
use ops_nn::{Activation, Conv, ConvOptions, Sequential, Sgd};
use ops_reversible::{AdditiveCoupling, ReversibleSequence};
use tensor_core::cpu::parallel;
use tensor_core::memory::Account;
use tensor_core::{DType, RandomStream, ensure};
use two_heads::TwoHeads;

harness::leak_scenarios![
    // A batch is 0.5 MiB. Seven such tensors are live at the peak, and an eighth would exceed the bound.
    Scenario::new("unused-output")
        .steps(20, 500)
        .peak_mib(4)
        .on_cuda()
        // The same count, of batches of 2 KiB.
        .when_emulated("batches of 4×2×8×8, and 30 steps", |scenario| scenario.steps(10, 30).peak_bytes(8 * 2048))
        .run(unused_output),
    // The state is 1 MiB: input, output, cotangent, two snapshots, and under two for one replay, params and scratch.
    Scenario::new("reversible-depth")
        .steps(2, 4)
        .peak_mib(7)
        .on_cuda()
        // States of 32 KiB. The params and their gradients, with 16 blocks, take one more.
        .when_emulated("a state of 1×8×32×32, and 16 blocks", |scenario| scenario
            .steps(1, 1)
            .peak_bytes(8 * (32 << 10)))
        .run(reversible_depth),
];

fn unused_output(steps: &mut Steps) -> Result<()> {
    let mut random = RandomStream::new(0);
    let model = TwoHeads::new(&mut random)?.to_device(device())?;
    let (mut optimizer, mut total) = (Sgd::new(&model, 1e-4), Gradients::new());
    let values = |head: &ReversibleSequence| head.to_flat()?.to_vec::<f32>();
    let before = [values(&model.rev1)?, values(&model.rev2)?];
    for _ in steps {
        let tape = Tape::new();
        let batch = random.normal_on(sized([64, 2, 32, 32], [4, 2, 8, 8]), DType::F32, device())?;
        model.train(tape.input(batch), &mut optimizer, &mut total)?;
    }
    ensure!(values(&model.rev1)? != before[0], Check, "the head that the loss uses did not train");
    ensure!(values(&model.rev2)? == before[1], Check, "the head that the loss ignores changed");
    Ok(())
}

fn reversible_depth(steps: &mut Steps) -> Result<()> {
    let x = RandomStream::new(0).normal_on(sized([8, 8, 64, 64], [1, 8, 32, 32]), DType::F32, device())?;
    let count = sized(64, 16);
    let (shallow, deep) = (blocks(4)?.to_device(device())?, blocks(count)?.to_device(device())?);
    for _ in steps {
        let (shallow, deep) = (working_memory(&shallow, &x)?, working_memory(&deep, &x)?);
        ensure!(
            deep < shallow + x.storage_bytes() / 10,
            Check,
            "4 blocks work in {shallow} bytes, but {count} need {deep}"
        );
    }
    Ok(())
}

fn blocks(count: usize) -> Result<ReversibleSequence> {
    let mut random = RandomStream::new(1);
    let mut inner = || -> Result<Sequential> {
        let conv = Conv::new(4, 4, [3, 3], ConvOptions::new().padding(1), &mut random)?;
        // Small weights keep inversion stable without a norm.
        conv.weight.set((conv.weight.value() * 0.1)?)?;
        Ok(Sequential::new().then(Activation::Relu).then(conv))
    };
    (0..count).map(|_| Ok(AdditiveCoupling::new(inner()?, inner()?))).collect()
}

/// The peak of one step, less the params' gradients. One thread runs it, so that the scratch is the same each time.
fn working_memory(model: &ReversibleSequence, x: &Tensor) -> Result<usize> {
    let (account, tape) = (Account::new(device()), Tape::new());
    let step = || model.forward(tape.input(x.clone()))?.mean()?.backward();
    let gradients = account.run(|| parallel::with_threads(1, step))?;
    // The last bias is added to one channel in eight of the output, and to nothing else.
    let of_last_bias = gradients.params().last().map(|(_, gradient)| gradient.to_vec::<f32>()).transpose()?;
    let is_right = of_last_bias.is_some_and(|values| values.iter().all(|value| (value - 0.125).abs() < 1e-5));
    ensure!(is_right && gradients.len() == 4 * model.layers().len(), Check, "the gradients are wrong");
    Ok(account.usage().peak - model.param_count() * size_of::<f32>())
}
