//! Scaled dot-product attention, in memory that is linear in the lengths.
//!
//! The op saves its inputs, its output and one log-sum for each query. The backward pass computes the scores again,
//! tile by tile, as FlashAttention does (Dao et al., 2022).

mod cpu;
mod cuda;
mod multi_head;
mod visibility;

use autograd::{Backward, Fixed, Forward, One, Op, Saved, Var, apply};
use tensor_core::{Result, Tensor, ensure, with_float};

pub use multi_head::MultiHeadAttention;
use visibility::Visibility;

/// softmax(scale·q kᵀ)·v, without ever holding the matrix of scores.
///
/// It has no second derivative: differentiating its gradients is an error. Hidden keys and values must be finite, since
/// they may be multiplied by their weight of 0.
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

/// Checked and contiguous inputs.
#[derive(Clone, Saved)]
struct Problem {
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    scale: f64,
    visibility: Visibility,
}

#[derive(Clone, Saved)]
struct Solution {
    output: Tensor,
    /// ln Σ exp(score) for each query, or ∞ for one that sees no key. It is empty if the output is.
    log_sums: Tensor,
}

impl Op for Attend {
    const NAME: &str = "attention";
    const SECOND_DERIVATIVE_ADVICE: &str = "write it with `matmul` and `softmax`, which keeps the matrix of scores";
    type In = Fixed<3>;
    type Out = One;
    type Saved = Option<(Problem, Solution)>;

    fn forward(self, inputs: [Tensor; 3], cx: &mut Forward) -> Result<(Tensor, Self::Saved)> {
        let problem = Problem::new(&self.0, inputs)?;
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

impl Problem {
    fn new(options: &Attention, [queries, keys, values]: [Tensor; 3]) -> Result<Self> {
        queries.ensure_like(&keys)?;
        queries.ensure_like(&values)?;
        let (q, k, v, rank) = (queries.shape(), keys.shape(), values.shape(), queries.rank());
        ensure!(
            rank >= 2
                && k.len() == rank
                && v.len() == rank
                && q[..rank - 2] == k[..rank - 2]
                && q[rank - 1] == k[rank - 1]
                && k[..rank - 1] == v[..rank - 1],
            Shape,
            "the queries, keys and values must be […, L, E], […, S, E] and […, S, V], got {q}, {k} and {v}"
        );
        let scale = options.scale.unwrap_or((q[rank - 1].max(1) as f64).sqrt().recip());
        ensure!(scale.is_finite(), Argument, "the scale must be finite, got {scale}");
        let scores = q.replace_axis(rank - 1, &[k[rank - 2]]);
        options.mask.iter().try_for_each(|mask| queries.ensure_same_device(mask))?;
        let visibility = Visibility::new(options.is_causal, options.mask.as_ref(), &scores)?;
        Ok(Self {
            queries: queries.contiguous()?,
            keys: keys.contiguous()?,
            values: values.contiguous()?,
            scale,
            visibility,
        })
    }
}
