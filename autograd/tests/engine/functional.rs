use autograd::{
    ErrorKind, Param, Result, Tape, Tensor, Var, grad, hessian, hessian_vector_product, jacobian, jvp, value_and_grad,
};

use crate::support::*;

fn rosenbrock(p: Var) -> Result<Var> {
    let (x, y) = (p.clone().select(0, 0)?, p.select(0, 1)?);
    (1.0 - &x)?.square()? + 100.0 * (y - x.square())?.square()?
}

#[test]
fn rosenbrock_has_its_known_derivatives_on_any_tape() -> Result<()> {
    for tape in [Tape::new(), Tape::inference()] {
        let p = tape.input(vector(&[-1.2, 1.0]));
        let (value, gradient) = value_and_grad(rosenbrock, p.clone())?;
        let second = hessian(rosenbrock, p.clone())?;
        assert_values(value.detach(), &[24.2]);
        assert_values(gradient.detach(), &[-215.6, -88.0]);
        assert_values(second.detach(), &[1330.0, 480.0, 480.0, 200.0]);
        assert_values(hessian_vector_product(rosenbrock, p, vector(&[1.0, 2.0]))?.detach(), &[2290.0, 880.0]);
        assert_eq!(tape.report().nodes, 0, "constant results must keep no graph");
    }
    Ok(())
}

#[test]
fn derivatives_nest_to_any_order() -> Result<()> {
    fn nth<'t>(order: usize, function: fn(Var<'t>) -> Result<Var<'t>>, x: Var<'t>) -> Result<Var<'t>> {
        if order == 0 { function(x) } else { grad(|x| nth(order - 1, function, x), x) }
    }
    let tape = Tape::new();
    let at = |x: f64| tape.input(vector(&[x]));
    assert_values(nth(4, Var::tanh, at(1.0))?.detach(), &[0.6650910447505]);
    assert_values(nth(7, Var::sin, at(0.0))?.detach(), &[-1.0]);
    assert_values(nth(3, |x| x.pow(3), at(0.0))?.detach(), &[6.0]);
    assert_values(nth(5, |x| x.pow(3), at(0.0))?.detach(), &[0.0]);
    Ok(())
}

/// d/dx [x · d/dy (x + y)] is 1. Confusing the two derivatives gives 2.
#[test]
fn an_inner_derivative_does_not_follow_a_captured_variable() -> Result<()> {
    let tape = Tape::new();
    let slope = grad(|x| &x * grad(|y| &x + y, x.clone()), tape.input(vector(&[1.0])))?;
    assert_values(slope.detach(), &[1.0]);
    Ok(())
}

#[test]
fn a_jacobian_has_the_shape_of_the_output_and_then_of_the_input() -> Result<()> {
    let tape = Tape::new();
    let (w, x, unused) = (normal(0, &[2, 3]), normal(1, &[3]), normal(2, &[4]));
    let [by_w, by_x, by_unused] = jacobian(|[w, x, _]| w.matmul(x), [&w, &x, &unused].map(|x| tape.input(x.clone())))?;
    assert_eq!(by_w.shape(), [2, 2, 3]);
    assert_values(by_w.detach()?.select(0, 1), &[vec![0.0; 3], x.to_vec()?].concat());
    assert_values(by_x.detach(), &w.to_vec::<f64>()?);
    assert_values(by_unused.detach(), &[0.0; 8]);
    assert_eq!(jacobian(|x| x.narrow(0, ..0), tape.input(x))?.shape(), [0, 3]);
    Ok(())
}

#[test]
fn a_gradient_penalty_trains_the_params() -> Result<()> {
    let (weight, tape) = (Param::new(vector(&[3.0])), Tape::new());
    // The slope of w·x² at 2 is 4w, whose square has the slope 32w.
    let slope = grad(|x| x.square()? * &weight, tape.input(vector(&[2.0])))?;
    let gradients = slope.square()?.backward()?;
    assert_values(gradients.of(&weight), &[96.0]);
    assert_eq!(gradients.len(), 1);
    Ok(())
}

#[test]
fn bad_functions_and_arguments_are_errors() -> Result<()> {
    let tape = Tape::new();
    assert_error(grad(Var::exp, tape.input(vector(&[1.0, 2.0]))), ErrorKind::Shape, "use `jacobian`");
    assert_error(grad(Var::sum, tape.input(Tensor::scalar(1i64)?)), ErrorKind::DType, "only floats");
    let wide = tape.input(Tensor::scalar(1.0f32)?.expand([1 << 21])?);
    assert_error(jacobian(Ok, wide), ErrorKind::Limit, "jacobian: ");
    Ok(())
}

#[test]
fn a_forward_derivative_is_the_jacobian_times_the_tangent() -> Result<()> {
    fn function(x: Var) -> Result<Var> {
        x.clone().cumsum(0)?.sin()? * x.exp()
    }
    let (x, tangent) = (normal(0, &[4]), normal(1, &[4]));
    for tape in [Tape::new(), Tape::inference()] {
        let (y, slopes) = jvp(function, tape.input(x.clone()), tape.input(tangent.clone()))?;
        assert_values(y.detach(), &function(tape.input(x.clone()))?.to_vec::<f64>()?);
        assert_values(slopes.detach(), &jacobian(function, tape.input(x.clone()))?.matmul(&tangent)?.to_vec::<f64>()?);
    }
    autograd::check::GradientCheck::new().run([x, tangent], |[x, tangent]| Ok(jvp(function, x, tangent)?.1))
}
