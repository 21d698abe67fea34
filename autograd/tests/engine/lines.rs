//! Errors and memory name the line of the user's program.

use std::error::Error as _;

use autograd::check::LeakCheck;
use autograd::{
    Backward, Checkpointed, Evaluating, Forward, Layer, Module, One, Op, Param, Result, Tape, Tensor, Var, apply,
    from_fn, grad,
};
use tensor_core::memory::Account;
use tensor_core::{DType, Device, ensure, located};

use crate::support::*;

/// Gives no gradient, and takes only vectors.
struct Broken;

impl Op for Broken {
    const NAME: &str = "broken";
    type In = One;
    type Out = One;
    type Saved = ();

    fn forward(self, x: Tensor, _: &mut Forward) -> Result<(Tensor, ())> {
        ensure!(x.rank() == 1, Shape, "it takes a vector");
        Ok((x, ()))
    }

    fn backward((): (), dy: Tensor, _: &mut Backward) -> Result<Tensor> {
        dy.reshape([7])
    }
}

#[located]
fn broken(x: Var<'_>) -> Result<Var<'_>> {
    apply(Broken, x)
}

#[test]
fn methods_operators_and_functions_name_their_caller() {
    let (tape, values) = (Tape::new(), normal(0, &[2, 3]));
    let x = || tape.watch(values.clone());
    assert_fails_here(values.reshape([7]));
    assert_fails_here(values.index_select(0, &Tensor::scalar(9i64).unwrap()));
    assert_fails_here(&values + vector(&[1.0; 2]));
    assert_fails_here(x().reshape([7]));
    assert_fails_here(x().variance_over(5));
    assert_fails_here(&x() * vector(&[1.0; 2]));
    assert_fails_here(vector(&[1.0; 2]) - x());
    assert_fails_here(Var::stack([x(), x().sum().unwrap()], 0));
    assert_fails_here(x().backward());
    assert_fails_here(Param::new(values.clone()).set_dtype(DType::U8));
    assert_fails_here(broken(x()));
    assert_fails_here(from_fn(|x| x.sum_over(4)).forward(x()));
    assert_fails_here(grad(Var::tanh, x()));
}

#[test]
fn what_main_prints_has_the_line_and_the_message_does_not() {
    let (error, line) = (vector(&[1.0]).reshape([7]).unwrap_err(), line!());
    let (message, place) = ("reshape: the shape [1] has 1 elements, but [7] has 7", format!("at {}:{line}:", file!()));
    assert_eq!(error.to_string(), message);
    assert!(format!("{error:?}").starts_with(&format!("{message}\n    {place}")), "{error:?}");
    assert!(error.source().unwrap().to_string().starts_with(&place));
}

#[derive(Module)]
struct Block {
    weight: Param,
}

const BAD_LINE: u32 = line!() + 5;

impl Layer for Block {
    fn forward<'t>(&self, x: Var<'t>) -> Result<Var<'t>> {
        let x = (x * &self.weight)?;
        x.reshape([3])
    }
}

#[test]
fn an_error_in_a_layer_names_its_own_line_and_the_last_param() {
    let block = |length| Box::new(Checkpointed::new(Evaluating(Block { weight: Param::new(normal(0, length)) })));
    let (blocks, tape) = (vec![block(&[3]), block(&[2, 3])], Tape::new());
    assert_eq!(blocks.param_count(), 9);
    let error = blocks.iter().try_fold(tape.input(normal(1, &[3])), |x, block| block.forward(x)).unwrap_err();
    assert_eq!((error.line().file(), error.line().line()), (file!(), BAD_LINE));
    assert!(format!("{error:?}").contains("after the use of `1.weight`"), "{error:?}");
}

#[test]
fn an_error_in_backward_names_the_line_that_recorded_the_op() -> Result<()> {
    let tape = Tape::new();
    let (y, line) = (broken(tape.watch(vector(&[1.0])))?, line!());
    assert_eq!(y.sum()?.backward().unwrap_err().line().line(), line);
    Ok(())
}

#[test]
fn a_failure_on_a_worker_names_the_caller() {
    let (account, x) = (Account::new(Device::CPU), normal(0, &[600, 600]));
    account.set_budget(Some(600 * 600 * 8));
    account.run(|| assert_fails_here(x.matmul(&x)));
}

#[test]
fn the_report_names_the_lines_that_hold_memory() -> Result<()> {
    let (tape, line) = (Tape::new(), line!());
    let small = tape.watch(normal(0, &[10])).exp()?;
    let large = (0..3).try_fold(tape.watch(normal(0, &[100])), |x, _| x.exp())?;
    let report = tape.report();
    let rows: Vec<_> = report.lines.iter().map(|row| (row.op, row.line.line() - line, row.nodes, row.bytes)).collect();
    assert_eq!(rows, [("exp", 2, 3, 2400), ("exp", 1, 1, 80)]);
    assert_eq!((report.ops.len(), report.ops[0].bytes), (1, 2480));
    assert!(report.to_string().contains(&format!("2400 bytes in 3 × exp at {}:{}:", file!(), line + 2)), "{report}");
    drop((small, large));
    Ok(())
}

#[test]
fn a_kept_gradient_is_charged_to_backward() -> Result<()> {
    let (weight, mut kept) = (Param::new(normal(0, &[100])), Vec::new());
    let report = LeakCheck::new().warm_up(2).steps(10).measure(|steps| {
        steps.try_for_each(|_| {
            let tape = Tape::new();
            let loss = tape.param(&weight)?.sin()?.sum()?;
            loss.backward().map(|gradients| kept.push((gradients, line!())))
        })
    })?;
    assert_eq!((report.holders.len(), report.holders[0].line.line()), (1, kept[0].1));
    Ok(())
}

#[test]
fn the_leak_check_names_the_line_that_allocated() {
    let line = line!() + 5;
    let outcome = LeakCheck::new().warm_up(2).steps(10).run(|steps| {
        let (weights, mut kept) = (normal(0, &[100]), Vec::new());
        for _ in steps {
            let _freed = (&weights * 2)?;
            kept.push(Tape::new().input(weights.clone()).exp()?.detach()?);
        }
        Ok(())
    });
    let shown = format!("{:?}", outcome.unwrap_err());
    assert!(shown.contains(&format!("8000 bytes were allocated at {}:{line}:", file!())), "{shown}");
    assert_eq!(shown.matches("were allocated").count(), 1, "{shown}");
}
