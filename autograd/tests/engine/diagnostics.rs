//! The report, the growth warning, the spans and the search for a NaN.

use std::fmt::Write;
use std::process::Command;
use std::sync::{Arc, Mutex};

use autograd::{ErrorKind, Param, Result, Tape, checkpoint};
use tracing::field::Field;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Metadata, Subscriber};

use crate::support::*;

/// Keeps each span and event as a line of text.
struct Transcript(Arc<Mutex<Vec<String>>>);

impl Subscriber for Transcript {
    fn enabled(&self, _: &Metadata) -> bool {
        true
    }

    fn new_span(&self, span: &Attributes) -> Id {
        let mut line = span.metadata().name().to_owned();
        span.record(&mut |_: &Field, value: &dyn std::fmt::Debug| write!(line, " {value:?}").unwrap());
        self.0.lock().unwrap().push(line);
        Id::from_u64(1)
    }

    fn event(&self, event: &Event) {
        let mut line = event.metadata().level().to_string();
        event.record(&mut |_: &Field, value: &dyn std::fmt::Debug| write!(line, " {value:?}").unwrap());
        self.0.lock().unwrap().push(line);
    }

    fn record(&self, _: &Id, _: &Record) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}

fn transcript(work: impl FnOnce() -> Result<()>) -> Result<Vec<String>> {
    // With only one subscriber in the process, tracing would cache the disinterest of the other tests' threads.
    let _second = tracing::Dispatch::new(Transcript(Arc::default()));
    let lines = Arc::default();
    tracing::subscriber::with_default(Transcript(Arc::clone(&lines)), work)?;
    Ok(std::mem::take(&mut lines.lock().unwrap()))
}

#[test]
fn the_report_counts_each_storage_once_and_whole() -> Result<()> {
    let tape = Tape::new();
    let y = tape.watch(normal(0, &[100])).exp()?;
    let half = (&y + 1)?.narrow(0, ..50)?;
    let _loss = ((&y * &y)?.sum()? + half.sin()?.sum())?;
    let report = tape.report();
    let line = |op| report.ops.iter().find(|line| line.op == op).map(|line| (line.nodes, line.bytes));
    assert_eq!([line("exp"), line("sin"), line("mul"), line("sum")], [(1, 800), (1, 800), (1, 0), (2, 0)].map(Some));
    assert!(report.to_string().starts_with("9 nodes keep 1600 bytes\n"), "{report}");
    Ok(())
}

#[test]
fn a_growing_tape_warns_once() -> Result<()> {
    let warnings = |tape: Tape, keeps_losses: bool| {
        let lines = transcript(|| {
            let (x, mut losses) = (tape.watch(normal(0, &[100])), Vec::new());
            (0..200).try_for_each(|_| x.clone().exp()?.sum().map(|loss| losses.extend(keeps_losses.then_some(loss))))
        });
        lines.map(|lines| {
            lines.iter().filter(|line| line.starts_with("WARN") && line.contains("inside the loop")).count()
        })
    };
    for (nodes, bytes) in [(50, usize::MAX), (usize::MAX, 10_000)] {
        assert_eq!(warnings(Tape::new().warn_above(nodes, bytes), true)?, 1);
        assert_eq!(warnings(Tape::new().warn_above(nodes, bytes), false)?, 0);
    }
    assert_eq!(warnings(Tape::new(), true)?, 0);
    Ok(())
}

#[test]
fn the_report_leaves_out_what_params_hold() -> Result<()> {
    let (frozen, tape) = (Param::new(normal(0, &[10, 10])), Tape::new());
    frozen.set_frozen(true);
    let y = tape.watch(normal(1, &[1, 10])).matmul(tape.param(&frozen)?.transpose(0, 1))?;
    let weight = Param::new(normal(2, &[10, 10]));
    let captured = weight.clone();
    let _loss = checkpoint(y, move |y| y.matmul(&captured))?;
    assert_eq!(tape.report().bytes, 80);
    // The old value is now the tape's alone.
    weight.set(normal(3, &[10, 10]))?;
    assert_eq!(tape.report().bytes, 880);
    Ok(())
}

#[test]
fn a_replay_warns_at_the_limits_of_its_tape() -> Result<()> {
    let lines = transcript(|| {
        let tape = Tape::new().warn_above(50, usize::MAX);
        checkpoint(tape.watch(vector(&[1.0])), |x| (0..60).try_fold(x, |x, _| x.sin()))?.backward().map(drop)
    })?;
    assert_eq!(lines.iter().filter(|line| line.starts_with("WARN")).count(), 1);
    Ok(())
}

/// It runs itself as a child, to read that one's standard error.
#[test]
fn without_a_subscriber_the_warning_goes_to_standard_error_once() -> Result<()> {
    const IS_CHILD: &str = "TAPEWORKS_TEST_CHILD";
    let (growing_tape, line) = (|| Tape::new().warn_above(50, usize::MAX), line!());
    if std::env::var_os(IS_CHILD).is_some() {
        let grow = |tape: Tape| (0..200).try_fold(tape.watch(vector(&[1.0])), |x, _| x.sin()).map(drop);
        return (0..3).try_for_each(|_| grow(growing_tape()));
    }
    let words = harness::this_program()?;
    let child = Command::new(&words[0]).args(&words[1..]).arg("without_a_subscriber").env(IS_CHILD, "1").output()?;
    let printed = String::from_utf8_lossy(&child.stderr);
    assert_eq!(printed.matches(&format!("warning: {}:{line}:", file!())).count(), 1, "{printed}");
    assert!(printed.contains(&format!("× sin at {}:{}:", file!(), line + 2)), "{printed}");
    Ok(())
}

#[test]
fn spans_name_the_pass_and_the_op() -> Result<()> {
    let lines = transcript(|| Tape::new().watch(vector(&[1.0])).exp()?.backward().map(drop))?;
    assert_eq!(lines[..2], [r#"forward "exp""#, r#"backward "exp""#]);
    Ok(())
}

#[test]
fn the_first_op_to_give_a_nan_is_named() -> Result<()> {
    let tape = Tape::new().detect_nan();
    let x = tape.watch(vector(&[0.0, -1.0]));
    assert_error(x.clone().tanh()?.ln(), ErrorKind::Numerical, "ln: this is the first op to give a NaN");
    assert_error(checkpoint(x.clone(), |x| x.sqrt()), ErrorKind::Numerical, "checkpoint: sqrt: this is the first");
    assert_error(&x + f64::NAN, ErrorKind::Numerical, "add: an input holds a NaN");
    assert_error(x.square()?.sqrt()?.sum()?.backward(), ErrorKind::Numerical, "gradient of square: this is the first");
    Ok(())
}
