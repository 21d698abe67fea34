//! Random graphs with shared, dropped and unused branches.

use autograd::check::GradientCheck;
use autograd::{Result, Tape, Var, checkpoint_many, grad};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use tensor_core::{DType, Keep, s};

use crate::support::*;

/// An instruction, and the two live values that it takes.
type Program = Vec<(u8, usize, usize)>;

/// Every value is 3×3. The last two are the outputs, and all others go unused.
fn run<'t>(program: &Program, mut live: Vec<Var<'t>>, has_checkpoints: bool) -> Result<Vec<Var<'t>>> {
    for &(instruction, first, second) in program {
        let (a, b) = (live[first % live.len()].clone(), live[second % live.len()].clone());
        let result = match instruction {
            0 => a + b,
            1 => (a * b)?.sin(),
            2 => a.matmul(b)?.tanh(),
            3 => a.transpose(0, 1)? - b.mean_over(Keep(0)),
            4 => a.slice_assign(s![1], b.select(1, 2)),
            5 => Var::cat([a.narrow(0, 1..)?, b.narrow(0, ..1)?], 0),
            6 => a / (b.log_sum_exp()?.square()? + 1),
            7 => grad(|x| (x * b)?.sin()?.sum(), a),
            8 if has_checkpoints => {
                let outputs = checkpoint_many(vec![a, b], |x| Ok(vec![x[0].clone().cos()?, (&x[0] * &x[1])?.atan()?]));
                Ok(outputs?.swap_remove(second % 2))
            }
            _ if live.len() > 2 => {
                live.remove(first % live.len());
                continue;
            }
            _ => a.sigmoid(),
        };
        live.push(result?);
    }
    Ok(live.split_off(live.len() - 2))
}

fn programs() -> impl Strategy<Value = Program> {
    prop::collection::vec((0u8..11, 0usize..99, 0usize..99), 0..14)
}

proptest! {
    #![proptest_config(Config { cases: 100, rng_seed: RngSeed::Fixed(0), failure_persistence: None, ..Config::default() })]

    #[test]
    fn gradients_match_finite_differences_and_nothing_stays(program in programs(), seed: u64, order in 1usize..3) {
        accounted(|_| {
            let inputs = (0..3).map(|input| normal(seed ^ input, &[3, 3])).collect();
            GradientCheck::new().order(order).run_many(inputs, |inputs| run(&program, inputs, order == 1))
        })?;
    }

    #[test]
    fn dropping_every_var_empties_a_living_tape(program in programs()) {
        accounted(|account| {
            let tape = Tape::new();
            drop(run(&program, (0..3).map(|seed| tape.watch(normal(seed, &[3, 3]))).collect(), true)?);
            assert_eq!((tape.report().nodes, account.usage().live), (0, 0));
            Ok(())
        })?;
    }
}

#[test]
fn gradients_are_bit_identical_on_1_2_and_5_threads() -> Result<()> {
    let compute = || -> Result<Vec<Vec<u32>>> {
        let tape = Tape::new();
        let leaf = |seed, shape: &[usize]| normal(seed, shape).to_dtype(DType::F32).map(|x| tape.watch(x));
        let [x, w, b] = [leaf(0, &[900, 300])?, leaf(1, &[300, 333])?, leaf(2, &[333])?];
        let y = checkpoint_many(vec![x.clone(), w.clone()], |inputs| Ok(vec![inputs[0].clone().matmul(&inputs[1])?]))?
            .remove(0);
        let gradients = (y + &b)?.tanh()?.log_sum_exp_over(1)?.variance()?.backward()?;
        [x, w, b].iter().map(|leaf| Ok(gradients.of(leaf)?.to_vec()?.into_iter().map(f32::to_bits).collect())).collect()
    };
    let on = |threads| rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap().install(compute);
    let single = on(1)?;
    assert!(on(2)? == single && on(5)? == single);
    Ok(())
}
