//! The op and its options.

use autograd::{Backward, Forward, Many, One, Op, Var, apply};
use tensor_core::{Context, DType, Result, Tensor, ensure, located, with_float};

use super::pairs::{Pairs, Table};
use super::problem::{Problem, Solution, as_items, check_shapes};
use super::{cpu, cuda};
use crate::ops::layers::drops::{Drops, ensure_probability};

/// softmax(scale·q kᵀ + bias)·v, without ever holding the matrix of scores. It follows
/// [mixed precision](autograd::Tape::mixed_precision).
///
/// Hidden keys and values may hold anything, even NaN, and so may a query that sees no key or whose output the loss
/// does not use. It has no second derivative: differentiating its gradients is an error.
///
/// ```
/// use autograd::Tape;
/// use tensor_core::{DType, RandomStream};
///
/// let tape = Tape::new();
/// let x = tape.watch(RandomStream::new(0).normal([2, 4, 100, 16], DType::F32)?);
/// let y = ops_nn::Attention::new().causal(true).forward(x.clone(), x.clone(), x)?;
/// assert_eq!(y.shape(), [2, 4, 100, 16]);
/// # Ok::<(), ops_nn::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Attention {
    scale: Option<f64>,
    is_causal: bool,
    mask: Option<Tensor>,
    dropout: f64,
}

#[located]
impl Attention {
    /// Every query sees every key, and the scale is 1/√width.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the scale.
    pub fn scale(self, scale: f64) -> Self {
        Self { scale: Some(scale), ..self }
    }

    /// Sets whether query i sees only the keys up to i.
    pub fn causal(self, is_causal: bool) -> Self {
        Self { is_causal, ..self }
    }

    /// Hides the keys where a `bool` mask, which broadcasts to batch axes × queries × keys, is false. A query that sees
    /// no key gives zeros.
    pub fn mask(self, mask: Tensor) -> Self {
        Self { mask: Some(mask), ..self }
    }

    /// In training mode, drops each weight of a key with this probability.
    pub fn dropout(self, dropout: f64) -> Self {
        Self { dropout, ..self }
    }

    /// The inputs are batch axes × length × width. The queries and keys have one width, and the keys and values one length.
    ///
    /// The last batch axis counts the heads. The keys and values may have fewer than the queries, which then share them in
    /// equal groups of neighbours. All other batch axes are equal.
    pub fn forward<'t>(&self, queries: Var<'t>, keys: Var<'t>, values: Var<'t>) -> Result<Var<'t>> {
        self.run(vec![queries, keys, values])
    }

    /// [`Attention::forward`] with a bias, which broadcasts to the queries' batch axes × queries × keys and gets a gradient.
    /// Where it is −∞, the key is hidden.
    pub fn forward_with_bias<'t>(
        &self,
        queries: Var<'t>,
        keys: Var<'t>,
        values: Var<'t>,
        bias: Var<'t>,
    ) -> Result<Var<'t>> {
        self.run(vec![queries, keys, values, bias])
    }

    fn run<'t>(&self, inputs: Vec<Var<'t>>) -> Result<Var<'t>> {
        let dtype = inputs[0].tape().product_dtype(inputs[..3].iter().map(Var::value)).context(Attend::NAME)?;
        apply(Attend(self.clone(), dtype), inputs)
    }
}

/// The options, and the dtype of the result.
struct Attend(Attention, DType);

impl Attend {
    fn problem(self, inputs: &[Tensor], cx: &Forward) -> Result<Problem> {
        let Attention { scale, is_causal, mask, dropout } = self.0;
        Tensor::common_dtype(inputs)?;
        let (shape, group) = check_shapes([0, 1, 2].map(|input| inputs[input].shape()))?;
        let scale = scale.unwrap_or((inputs[0].length(-1)?.max(1) as f64).sqrt().recip());
        ensure!(scale.is_finite(), Argument, "the scale must be finite, got {scale}");
        ensure_probability(dropout)?;
        mask.iter().try_for_each(|mask| inputs[0].ensure_same_device(mask))?;
        let pairs = Pairs {
            is_causal,
            mask: mask.map(|mask| Table::mask(&mask, &shape)).transpose()?,
            bias: inputs.get(3).map(|bias| Table::bias(bias, &shape, cx.needs(3))).transpose()?,
            drops: (dropout > 0.0 && cx.is_training()).then(|| Drops::new(dropout, cx.random())),
            shape,
        };
        let (queries, keys, values) = (as_items(&inputs[0])?, as_items(&inputs[1])?, as_items(&inputs[2])?);
        Ok(Problem { queries, keys, values, scale, group, first_item: 0, pairs })
    }
}

impl Op for Attend {
    const NAME: &str = "attention";
    const SECOND_DERIVATIVE_ADVICE: &str = "write it with `matmul` and `softmax`, which keeps the matrix of scores";
    const TAKES_HALVES: bool = true;
    /// The queries, the keys, the values, and a bias if there is one.
    type In = Many;
    type Out = One;
    type Saved = Option<(Problem, Solution)>;

    fn forward(self, inputs: Vec<Tensor>, cx: &mut Forward) -> Result<(Tensor, Self::Saved)> {
        let (dtype, problem) = (self.1, self.problem(&inputs, cx)?);
        let shape = inputs[0].shape().replace_axis(inputs[0].rank() - 1, &[inputs[2].length(-1)?]);
        drop(inputs);
        let solution = with_float!(dtype.widened(), T => if shape.contains(&0) {
            let output = Tensor::zeros_on(&shape, dtype, problem.queries.device());
            output.map(|output| Solution { log_sums: output.clone(), output })
        } else {
            let (mut outputs, mut log_sums) = (Vec::new(), Vec::new());
            for items in problem.slabs(dtype.is_half()) {
                let part = problem.part(&items)?;
                let solution = if part.keys.is_cuda() { cuda::forward(&part) } else { cpu::forward::<T>(&part) }?;
                outputs.push(solution.output.to_dtype(dtype)?);
                log_sums.push(solution.log_sums);
            }
            Ok(Solution { output: join(outputs)?, log_sums: join(log_sums)? })
        })?;
        Ok((solution.output.reshape(shape)?, cx.needs_any().then_some((problem, solution))))
    }

    fn backward(saved: Self::Saved, dy: Tensor, cx: &mut Backward) -> Result<Vec<Option<Tensor>>> {
        let ((problem, solution), needs) = (cx.saved(saved)?, [0, 1, 2].map(|input| cx.needs(input)));
        let count = 3 + usize::from(problem.pairs.bias.is_some());
        if dy.is_empty() {
            let zeros =
                |input| cx.needs(input).then(|| dy.scalar_like(0.0)?.expand(cx.input_shape(input)?)).transpose();
            return (0..count).map(zeros).collect();
        }
        let bias = problem.pairs.bias.as_ref().filter(|_| cx.needs(3)).map(|bias| &bias.values);
        let mut by_bias = bias.map(|bias| Tensor::zeros_on(bias.shape(), bias.dtype(), bias.device())).transpose()?;
        let (dy, mut parts) = (as_items(&dy)?, [const { Vec::new() }; 3]);
        for items in problem.slabs(dy.dtype().is_half()) {
            let (part, own) = (problem.part(&items)?, |tensor| problem.of_queries(tensor, &items));
            let (solution, dy) =
                (Solution { output: own(&solution.output)?, log_sums: own(&solution.log_sums)? }, own(&dy)?);
            let gradients = match dy.is_cuda() {
                true => cuda::backward(&part, &solution, &dy, needs, by_bias.as_mut()),
                false => {
                    with_float!(dy.dtype(), T => cpu::backward::<T>(&part, &solution, &dy, needs, by_bias.as_mut()))
                }
            }?;
            for ((parts, gradient), input) in
                parts.iter_mut().zip(gradients).zip([&problem.queries, &problem.keys, &problem.values])
            {
                parts.extend(gradient.map(|gradient| gradient.to_dtype(input.dtype())).transpose()?);
            }
        }
        drop((problem, solution, dy));
        let parts = parts.into_iter().chain([Vec::from_iter(by_bias)]).take(count).enumerate();
        parts
            .map(|(input, parts)| cx.needs(input).then(|| join(parts)?.reshape(cx.input_shape(input)?)).transpose())
            .collect()
    }
}

fn join(mut slabs: Vec<Tensor>) -> Result<Tensor> {
    if slabs.len() == 1 { Ok(slabs.remove(0)) } else { Tensor::cat(&slabs, 0) }
}
