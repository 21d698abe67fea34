//! The op and its options.

use autograd::{Backward, Fixed, Forward, One, Op, Var, apply};
use tensor_core::{Result, Tensor, located, with_float};

use super::problem::{Problem, Solution};
use super::{cpu, cuda};

/// softmax(scale·q kᵀ)·v, without ever holding the matrix of scores.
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

    /// The inputs are batch axes × length × width. They have the same batch axes, the queries and keys one width, and
    /// the keys and values one length.
    pub fn forward<'t>(&self, queries: Var<'t>, keys: Var<'t>, values: Var<'t>) -> Result<Var<'t>> {
        apply(Attend(self.clone()), [queries, keys, values])
    }
}

struct Attend(Attention);

impl Op for Attend {
    const NAME: &str = "attention";
    const SECOND_DERIVATIVE_ADVICE: &str = "write it with `matmul` and `softmax`, which keeps the matrix of scores";
    type In = Fixed<3>;
    type Out = One;
    type Saved = Option<(Problem, Solution)>;

    fn forward(self, inputs: [Tensor; 3], cx: &mut Forward) -> Result<(Tensor, Self::Saved)> {
        let Attention { scale, is_causal, mask } = self.0;
        let problem = Problem::new(inputs, scale, is_causal, mask.as_ref())?;
        let Problem { queries, values, .. } = &problem;
        let shape = queries.shape().replace_axis(queries.rank() - 1, &[values.length(-1)?]);
        let solution = with_float!(queries.dtype(), T => if shape.contains(&0) {
            let output = Tensor::zeros_on(shape, queries.dtype(), queries.device());
            output.map(|output| Solution { log_sums: output.clone(), output })
        } else if queries.is_cuda() {
            cuda::forward(&problem)
        } else {
            cpu::forward::<T>(&problem)
        })?;
        Ok((solution.output.clone(), cx.needs_any().then_some((problem, solution))))
    }

    fn backward(saved: Self::Saved, dy: Tensor, cx: &mut Backward) -> Result<[Option<Tensor>; 3]> {
        let ((problem, solution), needs) = (cx.saved(saved)?, [0, 1, 2].map(|input| cx.needs(input)));
        if dy.is_empty() {
            let zeros = |input: usize, like: &Tensor| needs[input].then(|| like.full_like(0.0)).transpose();
            return Ok([zeros(0, &problem.queries)?, zeros(1, &problem.keys)?, zeros(2, &problem.values)?]);
        }
        if dy.is_cuda() {
            return cuda::backward(&problem, &solution, &dy.contiguous()?, needs);
        }
        with_float!(dy.dtype(), T => cpu::backward::<T>(&problem, &solution, &dy.contiguous()?, needs))
    }
}
