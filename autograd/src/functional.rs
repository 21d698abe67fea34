//! Derivatives of functions.
//!
//! Each takes and gives `Var`s of the caller's tape, so they nest and their closures may capture other `Var`s. A result
//! has a history only if it depends on something that wants a gradient. They also work on a tape that does not record.

use tensor_core::{Context, Result, Shape, Tensor, bail, ensure, located};

use crate::pass::Route;
use crate::tape::{Role, with_setting};
use crate::{Operand, Var};

/// It is not exported, which seals [`Arguments`].
pub trait Sealed {}

impl Sealed for Var<'_> {}
impl<const N: usize> Sealed for [Var<'_>; N] {}
impl Sealed for Vec<Var<'_>> {}

/// The arguments of a differentiated function: a `Var`, an array of them or a `Vec` of them.
pub trait Arguments<'t>: Sized + Sealed {
    #[doc(hidden)]
    fn into_vars(self) -> Vec<Var<'t>>;
    /// Takes as many as `into_vars` gave.
    #[doc(hidden)]
    fn from_vars(vars: Vec<Var<'t>>) -> Self;
}

impl<'t> Arguments<'t> for Var<'t> {
    fn into_vars(self) -> Vec<Var<'t>> {
        vec![self]
    }

    fn from_vars(mut vars: Vec<Var<'t>>) -> Self {
        vars.swap_remove(0)
    }
}

impl<'t, const N: usize> Arguments<'t> for [Var<'t>; N] {
    fn into_vars(self) -> Vec<Var<'t>> {
        self.into()
    }

    fn from_vars(vars: Vec<Var<'t>>) -> Self {
        vars.try_into().expect("there is one result for each argument")
    }
}

impl<'t> Arguments<'t> for Vec<Var<'t>> {
    fn into_vars(self) -> Self {
        self
    }

    fn from_vars(vars: Self) -> Self {
        vars
    }
}

/// The gradient at `x` of a function with one element as its result. It is zero for an unused argument.
///
/// ```
/// use autograd::{Result, Tape, Tensor, Var, grad, hessian_vector_product};
///
/// fn rosenbrock(p: Var) -> Result<Var> {
///     let (x, y) = (p.clone().select(0, 0)?, p.select(0, 1)?);
///     (1.0 - &x)?.square()? + 100.0 * (y - x.square())?.square()?
/// }
/// let tape = Tape::new();
/// let p = tape.input(Tensor::from_vec(vec![-1.2, 1.0], [2])?);
/// let gradient = grad(rosenbrock, p.clone())?;
/// let product = hessian_vector_product(rosenbrock, p, Tensor::from_vec(vec![1.0, 2.0], [2])?)?;
///
/// assert_eq!(gradient.to_string(), "Var([-215.6,  -88. ], shape=[2], dtype=f64)");
/// assert_eq!(product.to_string(), "Var([2290.,  880.], shape=[2], dtype=f64)");
/// # Ok::<(), autograd::Error>(())
/// ```
#[located]
pub fn grad<'t, A: Arguments<'t>>(function: impl FnOnce(A) -> Result<Var<'t>>, x: A) -> Result<A> {
    Ok(value_and_grad(function, x)?.1)
}

/// The function's result, and its [`grad`].
#[located]
pub fn value_and_grad<'t, A: Arguments<'t>>(function: impl FnOnce(A) -> Result<Var<'t>>, x: A) -> Result<(Var<'t>, A)> {
    let pull = |y: &Var<'t>, arguments: &[&Var<'t>]| {
        ensure!(
            y.value().len() == 1,
            Shape,
            "grad: the result must have one element, got the shape {}; use `jacobian`",
            y.shape()
        );
        y.vjp(1.0, arguments)
    };
    differentiate(function, x, false, pull).map(|(y, gradients)| (y, A::from_vars(gradients)))
}

/// The derivative of each element of the result by each element of an argument. Its shape is the result's, then the
/// argument's. It takes one backward pass for each element of the result.
#[located]
pub fn jacobian<'t, A: Arguments<'t>>(function: impl FnOnce(A) -> Result<Var<'t>>, x: A) -> Result<A> {
    let rows = |y: &Var<'t>, arguments: &[&Var<'t>]| {
        let shape = |argument: &Var| y.shape().iter().chain(argument.shape().iter()).copied().collect::<Shape>();
        // The results are allocated first, so that one that is too large fails before any pass has run.
        let (count, mut results) = (y.value().len(), Vec::new());
        for argument in arguments {
            let zeros = Tensor::zeros_on(shape(argument), argument.dtype(), argument.device())?;
            results.push(y.tape().input(zeros.reshape([count, argument.value().len()])?));
        }
        for row in 0..count {
            let unit = Tensor::scalar(row as i64)?.one_hot(count, y.dtype())?.reshape(y.shape())?;
            let gradients = y.vjp(unit.to_device(y.device())?, arguments)?;
            let place =
                |(result, gradient): (Var<'t>, Var<'t>)| result.slice_add([row.into()], gradient.flatten(0, -1));
            results = results.into_iter().zip(gradients).map(place).collect::<Result<_>>()?;
        }
        results.into_iter().zip(arguments).map(|(result, argument)| result.reshape(shape(argument))).collect()
    };
    Ok(A::from_vars(differentiate(function, x, false, rows).context("jacobian")?.1))
}

/// The function's result at `x`, and its derivative there along `tangents`, which has a `Var` like each argument.
///
/// The backward pass is linear in its cotangent, and the derivative of that is the forward one. So this takes two backward
/// passes, and ops that have a second derivative.
///
/// ```
/// use autograd::{Tape, Tensor, jvp};
///
/// let tape = Tape::new();
/// let [x, tangent] = [[3.0, 4.0], [1.0, 0.5]].map(|values| Tensor::from_slice(&values, [2]));
/// let (_, slopes) = jvp(|x| x.square(), tape.input(x?), tape.input(tangent?))?;
/// assert_eq!(slopes.to_vec::<f64>()?, [6.0, 4.0]);
/// # Ok::<(), autograd::Error>(())
/// ```
#[located]
pub fn jvp<'t, A: Arguments<'t>>(
    function: impl FnOnce(A) -> Result<Var<'t>>,
    x: A,
    tangents: A,
) -> Result<(Var<'t>, Var<'t>)> {
    let tangents = tangents.into_vars();
    let push = |y: &Var<'t>, arguments: &[&Var<'t>]| {
        let (given, expected) = (tangents.len(), arguments.len());
        ensure!(given == expected, Argument, "{expected} arguments need as many tangents, got {given}");
        let along_tangents = |cotangent: Var<'t>| {
            let mut total = y.tape().input(y.value().number_for(0.0)?);
            for (gradient, tangent) in y.vjp(cotangent, arguments)?.into_iter().zip(&tangents) {
                let (expected, got) = (gradient.shape(), tangent.shape());
                ensure!(expected == got, Shape, "a tangent must have its argument's shape {expected}, got {got}");
                let dtype = total.dtype();
                total = (total + (gradient.widened()? * tangent)?.sum()?.to_dtype(dtype))?;
            }
            Ok(total)
        };
        Ok(vec![grad(along_tangents, y.tape().input(y.value().full_like(0.0)?))?])
    };
    let has_history = tangents.iter().any(Var::wants_gradient);
    let (y, mut slopes) = differentiate(function, x, has_history, push).context("jvp")?;
    Ok((y, slopes.remove(0)))
}

/// The second derivatives of a function with one element as its result. The shape is that of `x`, twice.
#[located]
pub fn hessian<'t>(function: impl FnOnce(Var<'t>) -> Result<Var<'t>>, x: Var<'t>) -> Result<Var<'t>> {
    jacobian(|x| grad(function, x), x)
}

/// The [`hessian`] times `vector`, which has the shape of `x`, at the cost of two backward passes.
#[located]
pub fn hessian_vector_product<'t>(
    function: impl FnOnce(Var<'t>) -> Result<Var<'t>>,
    x: Var<'t>,
    vector: impl Operand<'t>,
) -> Result<Var<'t>> {
    let vector = vector.into_var(&x)?;
    let (expected, got) = (x.shape(), vector.shape());
    ensure!(expected == got, Shape, "hessian_vector_product: the vector must have the shape {expected}, got {got}");
    grad(|x| (grad(function, x)? * vector)?.sum(), x)
}

/// Records `function` at fresh copies of the arguments, and lets `pull` run it backward to them.
///
/// The copies keep a derivative from following the function's other ways to the same value, such as a captured `Var`.
fn differentiate<'t, A: Arguments<'t>>(
    function: impl FnOnce(A) -> Result<Var<'t>>,
    arguments: A,
    pull_has_history: bool,
    pull: impl FnOnce(&Var<'t>, &[&Var<'t>]) -> Result<Vec<Var<'t>>>,
) -> Result<(Var<'t>, Vec<Var<'t>>)> {
    let arguments = arguments.into_vars();
    let Some(tape) = arguments.first().map(Var::tape) else { bail!(Argument, "the function must have an argument") };
    tape.ensure_not_ended()?;
    let was_recording = tape.is_recording();
    let has_history = pull_has_history || arguments.iter().any(Var::wants_gradient);

    let fresh_copy = |argument: Var<'t>| {
        tape.ensure_is(argument.tape)?;
        ensure!(argument.dtype().is_float(), DType, "only floats have derivatives, got {}", argument.dtype());
        let shape = argument.shape().clone();
        if argument.wants_gradient() { argument.reshape(shape) } else { Ok(tape.watch(argument.value)) }
    };
    let (copies, y) = with_setting(&tape.recording, true, || -> Result<_> {
        let copies: Vec<Var> = arguments.into_iter().map(fresh_copy).collect::<Result<_>>()?;
        let y = function(A::from_vars(copies.clone()))?;
        Ok((copies, y))
    })?;
    tape.ensure_is(y.tape)?;
    tape.ensure_not_ended()?;

    let links: Vec<_> = copies.iter().filter_map(Var::link).collect();
    let route = Route::to_links(&tape.graph.borrow(), y.link(), &links);
    let is_constant = !was_recording || !(has_history || route.depends_on_more(y.link()));
    let derivatives = with_setting(&tape.recording, !is_constant, || pull(&y, &copies.iter().collect::<Vec<_>>()))?;
    for link in copies.iter().filter(|copy| copy.leaf().is_some()).filter_map(Var::link) {
        tape.graph.borrow_mut()[link.node()].role = Role::Detached;
    }
    Ok((if is_constant { y.stop_gradient() } else { y }, derivatives))
}
