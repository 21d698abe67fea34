//! The checkers must fail when they should.

use std::sync::Mutex;

use autograd::check::{GradientCheck, LeakCheck, Meter, Steps, sweep_allocations};
use autograd::{Backward, ErrorKind, Forward, One, Op, Param, Result, Tape, Tensor, Var, apply};

use crate::support::*;

/// A function of one tensor with any forward pass and any rule.
struct Custom(fn(&Tensor) -> Result<Tensor>, fn(Tensor) -> Result<Tensor>);

#[derive(Clone, autograd::Saved)]
struct Rule(#[saved(skip)] fn(Tensor) -> Result<Tensor>);

impl Op for Custom {
    const NAME: &str = "custom";
    type In = One;
    type Out = One;
    type Saved = Rule;

    fn forward(self, x: Tensor, _: &mut Forward) -> Result<(Tensor, Rule)> {
        Ok((self.0(&x)?, Rule(self.1)))
    }

    fn backward(Rule(rule): Rule, dy: Tensor, _: &mut Backward) -> Result<Tensor> {
        rule(dy)
    }
}

#[test]
fn the_gradient_check_catches_subtle_mistakes() -> Result<()> {
    let check = |shape: &[usize], forward, rule| {
        GradientCheck::new().run([normal(0, shape)], |[x]| apply(Custom(forward, rule), x))
    };
    check(&[3, 3], |x| x.flip(0), |dy| dy.flip(0))?;
    // A cotangent of ones would hide this.
    assert_error(check(&[3, 3], |x| x.flip(0), Ok), ErrorKind::Check, "derivative 1 for input 0, at element");
    assert_error(check(&[500], |x| x * 1e-9, |dy| dy * 1.0001e-9), ErrorKind::Check, "differences give");
    assert_error(check(&[3], |x| x * 1, |dy| dy * f64::NAN), ErrorKind::Check, "is NaN");
    let assumes_row_major = |dy: Tensor| if dy.is_contiguous() { Ok(dy) } else { dy.transpose(0, 1) };
    assert_error(check(&[3, 3], |x| x * 1, assumes_row_major), ErrorKind::Check, "with strided inputs");

    let weight = Param::new(normal(0, &[2]));
    GradientCheck::new().with_params(&weight).run([normal(1, &[2])], |[x]| x * &weight)?;
    let bypassing = GradientCheck::new().with_params(&weight).run([normal(1, &[2])], |[x]| x * weight.value());
    assert_error(bypassing, ErrorKind::Check, "the param made at");
    assert_error(GradientCheck::new().run([Tensor::scalar(1.0f32)?], |[x]| Ok(x)), ErrorKind::DType, "must be f64");
    Ok(())
}

fn loss(tape: &Tape) -> Result<Var<'_>> {
    tape.watch(normal(0, &[64, 4])).exp()?.sum()
}

fn keeping<T>(steps: &mut Steps, step: impl Fn() -> Result<T>) -> Result<()> {
    steps.map(|_| step()).collect::<Result<Vec<T>>>().map(drop)
}

/// These all compile, so the leak check is the answer to them.
#[test]
fn the_leak_check_catches_what_the_compiler_cannot() -> Result<()> {
    static HOARD: Mutex<Vec<Tensor>> = Mutex::new(Vec::new());
    fn hoarding(x: &Tensor) -> Result<Tensor> {
        HOARD.lock().unwrap().push(x.clone());
        x.copy()
    }
    type Loop = fn(&mut Steps) -> Result<()>;
    let leaks: [(Loop, usize); 8] = [
        (|steps| Some(Tape::new()).iter().try_for_each(|hoisted| keeping(steps, || loss(hoisted))), 2056),
        (|steps| keeping(steps, || loss(&Tape::new())?.detach()), 8),
        (|steps| keeping(steps, || loss(&Tape::new())?.backward()), 2048),
        (|steps| keeping(steps, || normal(0, &[64, 4]).select(0, 0)), 2048),
        (|steps| keeping(steps, || apply(Custom(hoarding, Ok), loss(&Tape::new())?).map(drop)), 8),
        (|steps| keeping(steps, || loss(Box::leak(Box::default())).map(std::mem::forget)), 2056),
        (|steps| keeping(steps, || Ok(Box::leak(Box::new(vector(&[1.0]))))), 8),
        (|steps| keeping(steps, || Tensor::scalar(1.0f32).map(std::mem::forget)), 4),
    ];
    for (work, bytes) in leaks {
        let finding = format!("ledger: grew by {} bytes in 100 steps, which is {bytes}.0 bytes a step", 100 * bytes);
        assert_error(LeakCheck::new().run(work), ErrorKind::Check, &finding);
    }
    LeakCheck::new().run(|steps| keeping(steps, || loss(&Tape::new())?.backward().map(drop)))
}

#[test]
fn the_leak_check_names_the_steps_of_an_occasional_rise() -> Result<()> {
    let snapshots = |most: usize| {
        move |steps: &mut Steps| {
            let mut kept = Vec::new();
            for _ in steps.filter(|step| step.index % 32 == 31) {
                kept.insert(0, vector(&[1.0, 2.0]));
                kept.truncate(most);
            }
            Ok(())
        }
    };
    let check = LeakCheck::new();
    assert_error(check.run(snapshots(usize::MAX)), ErrorKind::Check, "in 3 of them, first in step 31, by 16 bytes");
    assert_error(check.run(snapshots(1)), ErrorKind::Check, "only in step 31, by 16 bytes; if that is set-up");
    check.warm_up(32).run(snapshots(1))
}

#[test]
fn the_leak_check_holds_the_peak_and_the_end_and_needs_every_step() -> Result<()> {
    let level = |steps: &mut Steps| keeping(steps, || Tensor::zeros([100], tensor_core::DType::U8).map(drop));
    assert_eq!(LeakCheck::new().peak_bound(100).measure(level)?.peak_bytes, 100);
    assert_eq!(LeakCheck::new().peak_bound(99).measure(level)?.failures[0].meter, Meter::Ledger);
    let mut survivor = None;
    let escaping = |steps: &mut Steps| level(steps).map(|()| survivor = Some(vector(&[1.0])));
    assert_error(LeakCheck::new().run(escaping), ErrorKind::Check, "8 bytes were live after");
    assert_error(
        LeakCheck::new().run(|steps| steps.take(5).try_for_each(|_| Ok(()))),
        ErrorKind::Argument,
        "every step, but stopped after taking 5 of at least 10",
    );
    Ok(())
}

#[test]
fn the_allocation_sweep_catches_a_half_done_step() -> Result<()> {
    type Step = fn(&mut [Tensor; 2]) -> Result<()>;
    let sweep = |step: Step| {
        sweep_allocations(
            || Ok([vector(&[1.0]), vector(&[2.0])]),
            |state| step(state).map(|()| Vec::new()),
            |state| Ok(state.to_vec()),
        )
    };
    assert_eq!(
        sweep(|state| {
            *state = [state[0].clone().exp()?, state[1].clone().exp()?];
            Ok(())
        })?,
        2
    );
    assert_error(
        sweep(|state| state.iter_mut().try_for_each(|x| x.clone().exp().map(|y| *x = y))),
        ErrorKind::Check,
        "changed the state",
    );
    assert_error(sweep(|state| state[0].copy().map(drop).or(Ok(()))), ErrorKind::Check, "ignored the refusal");
    assert_error(sweep(|state| state[0].copy().map(std::mem::forget)), ErrorKind::Check, "bytes were live");
    Ok(())
}
