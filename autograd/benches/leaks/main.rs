//! The leak scenarios of the core. Each bound is a count of tensors, with less room to spare than one more would take.

mod planted;

use autograd::check::Steps;
use autograd::{Backward, Fixed, Forward, One, Op, Param, Result, Tape, Var, apply, checkpoint_many};
use harness::{Scenario, device, sized};
use tensor_core::cpu::parallel;
use tensor_core::memory::{Account, MIB};
use tensor_core::{DType, Device, Error, ErrorKind, RandomStream, Tensor, ensure, s};

/// The `f32` elements in a mebibyte.
const MIB_OF_F32: usize = MIB / 4;
const CHAIN_LENGTH: usize = 1_000_000;
const RING_ROWS: usize = 2000;

harness::leak_scenarios![
    // One result of 800 MB, which is gone before the dense cotangent is made. Beside it are the two vectors of 80 kB,
    // and four for the partial sums of the gradient.
    Scenario::new("broadcast-grad")
        .steps(2, 4)
        .peak_bytes(800_000_000 + 7 * 80_000)
        .on_cuda()
        // One result of 1.9 MiB. Two would not fit.
        .when_emulated("vectors of 500", |it| it.peak_mib(3))
        .run(broadcast_grad),
    // x and its gradient, of 1.53 MiB each.
    Scenario::new("repeated-sum")
        .steps(2, 6)
        .peak_mib(4)
        .on_cuda()
        // The same two and one temporary, of 156 KiB each. Four would not fit.
        .when_emulated("20,000 values and up to 40 terms", |it| it.peak_bytes(600 << 10))
        .run(repeated_sum),
    // 72 activations of 1/16 MiB, and 5 tensors of the weights' size.
    Scenario::new("rnn-state").steps(10, 50).peak_bytes((72 + 5 * 4) * MIB / 16).run(rnn_state),
    // The input and four outputs of 1 MiB.
    Scenario::new("unused-sibling")
        .steps(20, 200)
        .peak_bytes(6 * MIB - 1)
        .on_cuda()
        .when_emulated("2 + 8 steps", |it| it.steps(2, 8))
        .run(unused_sibling),
    // The 8 inputs of checkpoints, 8 replayed tensors and one more, of 1 MiB. Without checkpoints it would be 64.
    Scenario::new("checkpoint-unused")
        .steps(4, 20)
        .peak_bytes(18 * MIB - 1)
        .on_cuda()
        // The same tensors, of 4 KiB each, and room for the fingerprints.
        .when_emulated("1024 values", |it| it.peak_bytes(24 * 4096))
        .run(checkpoint_unused),
    // Each node saves one number of 4 bytes. With that tensor's header, it takes under 448 bytes of heap.
    Scenario::new("deep-chain")
        .steps(2, 4)
        .peak_mib(4)
        .heap_allowance(CHAIN_LENGTH * 448)
        .variant("dropped", |steps| deep_chain(steps, false))
        .variant("backward", |steps| deep_chain(steps, true)),
    // Two temporaries of 1 MiB, and a ring of 2 MiB. Views would keep 2000 MiB.
    Scenario::new("kept-row").steps(RING_ROWS, 2000).peak_mib(4).run(kept_row),
    planted::scenario("planted-tensor", planted::tensor).on_cuda(),
    planted::scenario("planted-heap", planted::heap),
    planted::scenario("planted-log", planted::log),
    planted::scenario("planted-rss", planted::rss),
    planted::scenario("planted-pool", planted::pool).on_cuda(),
    planted::scenario("planted-peak", planted::peak),
    planted::scenario("lazy-set-up", planted::lazy_set_up),
];

fn ensure_all_near(tensor: &Tensor, expected: f64) -> Result<()> {
    let (low, high): (f64, f64) = (tensor.min()?.item()?, tensor.max()?.item()?);
    let error = (low - expected).abs().max((high - expected).abs());
    ensure!(error <= 1e-4 * expected.abs(), Check, "expected {expected}, got values from {low} to {high}");
    Ok(())
}

/// HIPS autograd kept the 800 MB sum of each call.
fn broadcast_grad(steps: &mut Steps) -> Result<()> {
    let mut random = RandomStream::new(0);
    let mut vector = || random.normal_on([sized(10_000, 500)], DType::F64, device());
    let (a, x) = (vector()?, vector()?);
    for _ in steps {
        let tape = Tape::new();
        let x = tape.watch(x.clone());
        let corner = (a.unsqueeze(1)? + &x)?.slice(s![0, 0])?;
        let gradient = corner.backward()?.of(&x)?;
        ensure_all_near(&gradient.narrow(0, ..1)?, 1.0)?;
        ensure_all_near(&gradient.narrow(0, 1..)?, 0.0)?;
    }
    Ok(())
}

/// HIPS autograd's backward pass grew with the number of terms.
fn repeated_sum(steps: &mut Steps) -> Result<()> {
    let x = RandomStream::new(0).normal_on([sized(200_000, 20_000)], DType::F64, device())?;
    let most = sized(1000, 40);
    let peak = |terms: usize| -> Result<usize> {
        let account = Account::new(device());
        account.run(|| {
            let tape = Tape::new();
            let x = tape.watch(x.clone());
            let total = (1..terms).try_fold(x.clone().sum()?, |total, _| total + x.clone().sum())?;
            ensure_all_near(&total.backward()?.of(&x)?, terms as f64)
        })?;
        Ok(account.usage().peak)
    };
    for _ in steps {
        let (few, many) = parallel::with_threads(1, || -> Result<_> { Ok((peak(10)?, peak(most)?)) })?;
        ensure!(few.abs_diff(many) < MIB / 8, Check, "the peak is {few} bytes for 10 terms and {many} for {most}");
    }
    Ok(())
}

/// Truncated backpropagation through time: the state goes on to the next step without its history.
fn rnn_state(steps: &mut Steps) -> Result<()> {
    let mut random = RandomStream::new(0);
    let mut weight = || Ok::<_, Error>(Param::new((random.normal([256, 256], DType::F32)? / 16.0)?));
    let (input_weight, state_weight) = (weight()?, weight()?);
    let mut state = Tensor::zeros([64, 256], DType::F32)?;
    for _ in steps {
        let tape = Tape::new();
        let mut h = tape.input(state);
        for _ in 0..32 {
            let x = tape.input(random.uniform([64, 256], DType::F32)?);
            h = (x.matmul(&input_weight)? + h.matmul(&state_weight))?.tanh()?;
        }
        state = h.detach()?;
        let gradients = h.square()?.mean()?.backward()?;
        let norm = gradients.norm()?;
        ensure!(gradients.len() == 2 && norm > 0.0 && norm.is_finite(), Check, "the gradients' norm is {norm}");
    }
    Ok(())
}

/// x, 2x, 3x and 4x. Only the third may be used.
struct Multiples;

impl Op for Multiples {
    const NAME: &str = "multiples";
    type In = One;
    type Out = Fixed<4>;
    type Saved = ();

    fn forward(self, x: Tensor, _: &mut Forward) -> Result<([Tensor; 4], ())> {
        Ok(([(&x * 1)?, (&x * 2)?, (&x * 3)?, (&x * 4)?], ()))
    }

    fn backward((): (), cotangents: [Option<Tensor>; 4], _: &mut Backward) -> Result<Tensor> {
        match cotangents {
            [None, None, Some(dy), None] => dy * 3,
            _ => Err(Error::new(ErrorKind::Check, "unused outputs must have no cotangent")),
        }
    }
}

fn unused_sibling(steps: &mut Steps) -> Result<()> {
    for _ in steps {
        let tape = Tape::new();
        let x = tape.watch(Tensor::full_on([MIB_OF_F32], 1.0, DType::F32, device())?);
        let [_first, _second, third, _fourth] = apply(Multiples, x.clone())?;
        ensure_all_near(&third.sum()?.backward()?.of(&x)?, 3.0)?;
    }
    Ok(())
}

fn checkpoint_unused(steps: &mut Steps) -> Result<()> {
    fn segment(mut inputs: Vec<Var>) -> Result<Vec<Var>> {
        let y = (0..8).try_fold(inputs.remove(0), |x, _| x.tanh())?;
        Ok(vec![y.clone(), y.exp()?])
    }
    let (_, slope) = (0..64).fold((0.5f64, 1.0), |(x, slope), _| (x.tanh(), slope * (1.0 - x.tanh().powi(2))));
    for _ in steps {
        let tape = Tape::new();
        let x = tape.watch(Tensor::full_on([sized(MIB_OF_F32, 1024)], 0.5, DType::F32, device())?);
        let y = (0..8).try_fold(x.clone(), |x, _| Ok::<_, Error>(checkpoint_many(vec![x], segment)?.swap_remove(0)))?;
        ensure_all_near(&y.sum()?.backward()?.of(&x)?, slope)?;
    }
    Ok(())
}

/// Freeing or walking the chain by recursion would overflow this stack.
fn deep_chain(steps: &mut Steps, runs_backward: bool) -> Result<()> {
    let chain = || {
        let tape = Tape::new().warn_above(usize::MAX, usize::MAX);
        let x = tape.watch(Tensor::scalar(2.0f32)?);
        let y = (0..CHAIN_LENGTH).try_fold(x.clone(), |y, _| y * -1)?;
        if runs_backward {
            return ensure_all_near(&y.backward()?.of(&x)?, 1.0);
        }
        ensure_all_near(y.value(), 2.0)?;
        drop(y);
        let left = tape.report().nodes;
        ensure!(left == 1, Check, "{left} nodes are left, and not just the leaf");
        Ok(())
    };
    let account = Account::new(Device::CPU);
    for _ in steps {
        std::thread::scope(|scope| {
            let thread =
                std::thread::Builder::new().stack_size(256 << 10).spawn_scoped(scope, || account.run(chain))?;
            thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })?;
    }
    Ok(())
}

fn kept_row(steps: &mut Steps) -> Result<()> {
    let (mut ring, at_set_up) = (vec![None; RING_ROWS], autograd::check::resident_bytes());
    for step in steps {
        let tape = Tape::new();
        let x = tape.watch(Tensor::full([1024, 256], step.index as f64, DType::F32)?);
        let row = (&x + 1)?.select(0, step.index % 1024)?.detach()?;
        ensure_all_near(&row, step.index as f64 + 1.0)?;
        ring[step.index % RING_ROWS] = Some(row);
    }
    let rise =
        at_set_up.zip(autograd::check::resident_bytes()).map_or(0, |(before, after)| after.saturating_sub(before));
    ensure!(rise < 16 * MIB, Check, "RSS: it ended {rise} bytes above its level at set-up");
    Ok(())
}
