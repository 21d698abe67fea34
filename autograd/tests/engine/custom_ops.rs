//! What the engine does for an op's author, and what it does not let through.

use std::panic::{AssertUnwindSafe, catch_unwind};

use autograd::{Backward, Error, ErrorKind, Fixed, Forward, Many, One, Op, Result, Saved, Tape, Tensor, apply, grad};
use tensor_core::DType;

use crate::support::*;

type Rule = fn(Tensor, &mut Backward) -> Result<Vec<Option<Tensor>>>;

/// The identity of its first input, with any backward rule.
#[derive(Clone, Saved)]
struct Faulty(#[saved(skip)] Rule);

impl Op for Faulty {
    const NAME: &str = "faulty";
    type In = Many;
    type Out = One;
    type Saved = (Self, Tensor);

    fn forward(self, inputs: Vec<Tensor>, _: &mut Forward) -> Result<(Tensor, Self::Saved)> {
        Ok((inputs[0].clone(), (self, inputs[0].copy()?)))
    }

    fn backward((Self(rule), _): Self::Saved, dy: Tensor, cx: &mut Backward) -> Result<Vec<Option<Tensor>>> {
        rule(dy, cx)
    }
}

fn through(rule: Rule) -> Result<Tensor> {
    slope(&[1.0, 2.0], |x| apply(Faulty(rule), vec![x.clone()])? + x)
}

#[test]
fn a_wrong_gradient_names_the_op() -> Result<()> {
    accounted(|_| {
        let cases: [(Rule, &str); 5] = [
            (
                |dy, _| Ok(vec![Some(dy.sum()?)]),
                "gradient of faulty: the op gave f64 [] on cpu for input 0, which is f64 [2] on cpu",
            ),
            (|dy, _| Ok(vec![Some(dy.to_dtype(DType::F32)?)]), "the op gave f32 [2]"),
            (|_, _| Ok(vec![None]), "gradient of faulty: the op gave no gradient for input 0"),
            (|_, _| Ok(vec![]), "0 gradients for 1 inputs"),
            (|_, cx| cx.accumulate(0, |total| total.sum()).map(|()| vec![None]), "the op gave f64 []"),
        ];
        cases.into_iter().for_each(|(rule, cause)| assert_error(through(rule), ErrorKind::Gradient, cause));
        let on_purpose: Rule = |_, cx| {
            cx.skip(0);
            Ok(vec![None])
        };
        assert_values(through(on_purpose), &[1.0, 1.0]);
        Ok(())
    })
}

#[test]
fn a_failure_or_a_panic_in_backward_frees_the_graph_at_once() -> Result<()> {
    let rules: [Rule; 2] = [|_, _| Err(Error::new(ErrorKind::Numerical, "no")), |_, _| panic!("no")];
    rules.into_iter().try_for_each(|rule| {
        accounted(|account| {
            let tape = Tape::new();
            let loss = apply(Faulty(rule), vec![tape.watch(normal(0, &[100])).exp()?])?.tanh()?.sum()?;
            assert!(!matches!(catch_unwind(AssertUnwindSafe(|| loss.backward())), Ok(Ok(_))));
            assert_eq!(account.usage().live, 8);
            Ok(())
        })
    })
}

#[test]
fn a_missing_second_derivative_is_an_error_only_when_it_is_asked_for() -> Result<()> {
    let rules: [Rule; 2] =
        [|dy, _| Ok(vec![Some(dy)]), |dy, cx| cx.accumulate(0, |total| total + dy).map(|()| vec![None])];
    for rule in rules {
        let tape = Tape::new();
        let x = tape.watch(vector(&[3.0]));
        let first = grad(|x| apply(Faulty(rule), vec![x])?.square(), x.clone())?;
        assert_values(first.detach(), &[6.0]);
        assert_values((first.clone().stop_gradient() * &x)?.backward_keeping_graph()?.of(&x), &[6.0]);
        assert_error(first.backward(), ErrorKind::Gradient, "faulty has no second derivative");
    }
    Ok(())
}

/// The larger of two vectors' sums, and which it was.
struct LargerSum;

impl Op for LargerSum {
    const NAME: &str = "larger_sum";
    type In = Fixed<2>;
    type Out = Fixed<2>;
    type Saved = usize;

    fn forward(self, inputs: [Tensor; 2], _: &mut Forward) -> Result<([Tensor; 2], usize)> {
        let (sum, index) = Tensor::stack(&[inputs[0].sum()?, inputs[1].sum()?], 0)?.max_with_indices(0)?;
        Ok(([sum, index.clone()], index.item::<i64>()? as usize))
    }

    fn backward(winner: usize, [dy, _]: [Option<Tensor>; 2], cx: &mut Backward) -> Result<[Option<Tensor>; 2]> {
        let mut gradients = [None, None];
        gradients[winner] = dy.map(|dy| dy.expand(cx.input_shape(winner)?)).transpose()?;
        cx.skip(1 - winner);
        Ok(gradients)
    }
}

#[test]
fn integer_outputs_have_no_history() -> Result<()> {
    let tape = Tape::new();
    let (a, b) = (tape.watch(vector(&[1.0])), tape.watch(vector(&[1.0, 2.0])));
    let [sum, index] = apply(LargerSum, [a.clone(), b.clone()])?;
    assert!(sum.wants_gradient() && !index.wants_gradient());
    let gradients = sum.backward()?;
    assert!(gradients.get(&a).is_none());
    assert_values(gradients.of(&b), &[1.0, 1.0]);
    Ok(())
}
