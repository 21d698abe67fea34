//! Gradients against finite differences.

use tensor_core::{DType, RandomStream, Result, SliceItem, Tensor, ensure, located};

use crate::{Module, Param, Tape, Var};

/// Tensors up to this size are checked element by element. Larger ones get a sample, and directions that move all.
const MOST_ELEMENTS: usize = 24;
const DENSE_DIRECTIONS: usize = 4;

type Function<'a> = &'a dyn for<'t> Fn(Vec<Var<'t>>) -> Result<Vec<Var<'t>>>;

/// Compares a function's gradients with central differences, in `f64`.
///
/// The cotangents are random, since ones would hide a mistake in a softmax or a permutation. Everything is checked
/// twice, the second time with [scrambled] strides, and each input is also tried as the only one that wants a gradient.
/// Keep the inputs away from kinks, such as ties.
///
/// ```
/// use autograd::check::GradientCheck;
/// use tensor_core::{DType, RandomStream};
///
/// let mut random = RandomStream::new(0);
/// let inputs = [random.normal([2, 3], DType::F64)?, random.normal([3], DType::F64)?];
/// GradientCheck::new().order(2).run(inputs, |[x, w]| x.matmul(w)?.tanh())?;
/// # Ok::<(), autograd::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct GradientCheck {
    step: f64,
    tolerance: f64,
    order: usize,
    seed: u64,
    params: Vec<Param>,
}

impl Default for GradientCheck {
    fn default() -> Self {
        Self { step: 1e-6, tolerance: 1e-6, order: 1, seed: 0, params: Vec::new() }
    }
}

#[located]
impl GradientCheck {
    /// First derivatives, with a step and a tolerance of 10⁻⁶.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the step of the differences.
    pub fn step(self, step: f64) -> Self {
        Self { step, ..self }
    }

    /// Sets the allowed error, as a share of the largest element of the gradient. What rounding does to the
    /// difference is allowed on top.
    pub fn tolerance(self, tolerance: f64) -> Self {
        Self { tolerance, ..self }
    }

    /// Checks every derivative up to this order.
    pub fn order(self, order: usize) -> Self {
        Self { order, ..self }
    }

    /// Sets the seed of the cotangents, the directions and the tapes.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// Checks the trainable params of `module` too. They are as before afterwards.
    pub fn with_params(mut self, module: &(impl Module + ?Sized)) -> Self {
        self.params.extend(module.params().into_iter().filter(Param::is_trainable));
        self
    }

    /// Checks `function` at `inputs`. Those that are not floats are passed as constants.
    pub fn run<const N: usize>(
        &self,
        inputs: [Tensor; N],
        function: impl for<'t> Fn([Var<'t>; N]) -> Result<Var<'t>>,
    ) -> Result<()> {
        self.run_many(inputs.into(), |inputs| Ok(vec![function(crate::Arguments::from_vars(inputs))?]))
    }

    /// Like [`GradientCheck::run`], for any number of inputs and outputs.
    pub fn run_many(
        &self,
        inputs: Vec<Tensor>,
        function: impl for<'t> Fn(Vec<Var<'t>>) -> Result<Vec<Var<'t>>>,
    ) -> Result<()> {
        let mut floats = inputs
            .iter()
            .cloned()
            .chain(self.params.iter().map(Param::value))
            .filter(|x| x.dtype().is_float())
            .peekable();
        ensure!(floats.peek().is_some(), Argument, "gradient check: there is no float input or param to check");
        ensure!(
            floats.all(|x| x.dtype() == DType::F64),
            DType,
            "gradient check: float inputs and params must be f64, got f32"
        );
        ensure!(self.order > 0 && self.step > 0.0, Argument, "gradient check: the order and the step must be positive");
        for order in 1..=self.order {
            Trial { check: self, function: &function, inputs: &inputs, order }.run()?;
        }
        Ok(())
    }
}

/// The same values with awkward strides: the axes lie in reverse order, and each runs backward with gaps.
#[located]
pub fn scrambled(x: &Tensor) -> Result<Tensor> {
    let shape: Vec<usize> = x.shape().iter().rev().map(|length| 2 * length).collect();
    let mut roomy = Tensor::full_on(shape, 1.0, x.dtype(), x.device())?;
    let every_other = vec![SliceItem::Slice { start: 0, end: None, step: -2 }; x.rank()];
    roomy.slice_assign(&every_other, x.permute((0..x.rank()).rev())?)?;
    roomy.slice(every_other)?.permute((0..x.rank()).rev())
}

/// The check of one order. Subjects are the inputs, then the params.
struct Trial<'a> {
    check: &'a GradientCheck,
    function: Function<'a>,
    inputs: &'a [Tensor],
    order: usize,
}

impl Trial<'_> {
    fn run(&self) -> Result<()> {
        let subjects: Vec<Tensor> =
            self.inputs.iter().cloned().chain(self.check.params.iter().map(Param::value)).collect();
        let (plain, strided) = (self.gradients(false, None)?, self.gradients(true, None)?);
        let mut random = RandomStream::new(self.check.seed).derive(1);
        for (subject, value) in subjects.iter().enumerate().filter(|(_, x)| x.dtype().is_float() && !x.is_empty()) {
            let mut variants = vec![("", plain[subject].clone()), (" with strided inputs", strided[subject].clone())];
            if self.order == 1 && subject < self.inputs.len() {
                variants.push((" as the only one wanted", self.gradients(false, Some(subject))?.swap_remove(subject)));
            }
            for (place, direction) in directions(value, &mut random)? {
                let moved = |sign: f64| self.objective_at(subject, (value + &direction * (sign * self.check.step))?);
                let ((above, size), (below, _)) = (moved(1.0)?, moved(-1.0)?);
                let expected = (above - below) / (2.0 * self.check.step);
                for (variant, gradient) in &variants {
                    let got: f64 = (gradient * &direction)?.sum()?.item()?;
                    let scale = gradient.clone().abs()?.max()?.item::<f64>()?.max(expected.abs());
                    let allowed = self.check.tolerance * scale + 16.0 * f64::EPSILON * size / self.check.step;
                    ensure!(
                        (got - expected).abs() <= allowed,
                        Check,
                        "gradient check: derivative {} for {}{variant}, {place}, is {got:e}, but differences give {expected:e}",
                        self.order,
                        self.describe(subject)
                    );
                }
            }
        }
        Ok(())
    }

    fn describe(&self, subject: usize) -> String {
        match subject.checked_sub(self.inputs.len()) {
            Some(param) => format!("the param made at {}", self.check.params[param].origin()),
            None => format!("input {subject}"),
        }
    }

    /// The outputs whose gradient is checked, each with a random cotangent. For a higher order they are gradients.
    fn seeds<'t>(&self, inputs: &[Var<'t>]) -> Result<Vec<(Var<'t>, Tensor)>> {
        let mut random = RandomStream::new(self.check.seed).derive(0);
        let mut weights = |y: &Var| random.normal(y.shape(), y.dtype())?.to_device(y.device());
        let mut outputs = (self.function)(inputs.to_vec())?;
        outputs.retain(|output| output.dtype().is_float());
        let watched: Vec<&Var> = inputs.iter().filter(|input| input.wants_gradient()).collect();
        for _ in 1..self.order {
            // A cotangent that depends on the output also tests each rule's derivative by its cotangent.
            let gradients = outputs.iter().map(|y| y.vjp((y * weights(y))? + weights(y), &watched));
            outputs = gradients.collect::<Result<Vec<_>>>()?.concat();
        }
        outputs.into_iter().map(|y| Ok((y.clone(), weights(&y)?))).collect()
    }

    /// The gradient of each subject, with zeros where there is none.
    fn gradients(&self, is_strided: bool, only: Option<usize>) -> Result<Vec<Tensor>> {
        let tape = Tape::seeded(self.check.seed, 0);
        let arrange = |x: &Tensor| if is_strided { scrambled(x) } else { Ok(x.clone()) };
        let leaf = |(index, x)| {
            Ok(if only.is_none_or(|only| only == index) { tape.watch(arrange(x)?) } else { tape.input(arrange(x)?) })
        };
        let inputs: Vec<Var> = self.inputs.iter().enumerate().map(leaf).collect::<Result<_>>()?;
        let seeds = self.seeds(&inputs)?.into_iter().map(|(y, cotangent)| Ok((y, arrange(&cotangent)?)));
        let gradients = tape.backward_from(seeds.collect::<Result<Vec<_>>>()?)?;
        let of_inputs = inputs.iter().map(|input| (gradients.get(input), input.value().clone()));
        let of_params = self.check.params.iter().map(|param| (gradients.get(param), param.value()));
        of_inputs
            .chain(of_params)
            .map(|(gradient, value)| gradient.cloned().map_or_else(|| value.full_like(0.0), Ok))
            .collect()
    }

    /// Σ cotangent·output with one subject replaced, and the sum of the terms' sizes.
    fn objective_at(&self, subject: usize, value: Tensor) -> Result<(f64, f64)> {
        let evaluate = |inputs: Vec<Tensor>| {
            let tape = Tape::seeded(self.check.seed, 0).recording(self.order > 1);
            let inputs: Vec<Var> = inputs.into_iter().map(|input| tape.watch(input)).collect();
            self.seeds(&inputs)?.into_iter().try_fold((0.0, 0.0), |(total, size), (y, cotangent)| {
                let terms = (cotangent * y.value())?;
                Ok((total + terms.sum()?.item::<f64>()?, size + terms.abs()?.sum()?.item::<f64>()?))
            })
        };
        let mut inputs = self.inputs.to_vec();
        let Some(param) = subject.checked_sub(inputs.len()).map(|param| &self.check.params[param]) else {
            inputs[subject] = value;
            return evaluate(inputs);
        };
        let original = param.value();
        param.set(value)?;
        let objective = evaluate(inputs);
        param.set(original)?;
        objective
    }
}

/// Unit vectors in the shape of `x`, each with its description.
fn directions(x: &Tensor, random: &mut RandomStream) -> Result<Vec<(String, Tensor)>> {
    let mut directions = Vec::new();
    for element in random.permutation(x.len())?.to_vec::<i64>()?.into_iter().take(MOST_ELEMENTS) {
        let unit = Tensor::scalar(element)?.one_hot(x.len(), DType::F64)?.reshape(x.shape())?;
        directions.push((format!("at element {element}"), unit.to_device(x.device())?));
    }
    for _ in 0..if x.len() > MOST_ELEMENTS { DENSE_DIRECTIONS } else { 0 } {
        let dense = random.normal(x.shape(), DType::F64)?.to_device(x.device())?;
        directions.push(("along a random direction".to_owned(), (&dense / dense.norm())?));
    }
    Ok(directions)
}
