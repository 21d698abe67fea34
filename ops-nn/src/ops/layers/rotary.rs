//! Rotary position embeddings (Su et al., 2021).

use autograd::{Layer, Module, Var};
use tensor_core::{Context, DType, Result, Shape, Tensor, bail, ensure, located};

/// Turns pair i of each query's or key's features by the angle position·base^(−2i/width), so that their products depend only on
/// how far apart they are. It saves nothing but the sines and cosines.
///
/// The input is batch axes × length × features, as [`Attention`](crate::Attention) takes it. As a [`Layer`] it counts the
/// positions from 0.
///
/// ```
/// use autograd::{Layer, Tape, Tensor};
///
/// let (tape, x) = (Tape::new(), Tensor::from_vec(vec![1.0, 0.0, 1.0, 0.0], [2, 2])?);
/// let turned = ops_nn::Rotary::new(2)?.forward(tape.input(x))?;
/// assert_eq!(turned.to_vec::<f64>()?, [1.0, 0.0, 1f64.cos(), 1f64.sin()]);
/// # Ok::<(), ops_nn::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Module)]
#[must_use]
pub struct Rotary {
    width: usize,
    base: f64,
    is_interleaved: bool,
}

#[located]
impl Rotary {
    /// Turns the first `width` features and passes on any others. As in Llama and GPT-NeoX, feature i pairs with
    /// i + width/2, and the base is 10,000.
    pub fn new(width: usize) -> Result<Self> {
        ensure!(
            width > 0 && width.is_multiple_of(2),
            Argument,
            "rotary: the width must be even and not 0, got {width}"
        );
        Ok(Self { width, base: 1e4, is_interleaved: false })
    }

    /// Sets the base, which models call `rope_theta`.
    pub fn base(self, base: f64) -> Self {
        Self { base, ..self }
    }

    /// Pairs neighbouring features, as GPT-J does.
    pub fn interleaved(self) -> Self {
        Self { is_interleaved: true, ..self }
    }

    /// Turns `x` by these positions, of any numeric dtype, which broadcast to its axes but the last.
    pub fn forward_at<'t>(&self, x: Var<'t>, positions: &Tensor) -> Result<Var<'t>> {
        self.turn(x, positions).context("rotary")
    }

    /// (a, b) becomes (a, b)·cos + (b, a)·(−sin, sin).
    fn turn<'t>(&self, x: Var<'t>, positions: &Tensor) -> Result<Var<'t>> {
        let (Self { width, base, is_interleaved }, dtype) = (*self, x.dtype());
        ensure!(base > 0.0 && base.is_finite(), Argument, "the base must be positive and finite, got {base}");
        let (leading, features) = match x.shape().split_last() {
            Some((&features, leading)) if features >= width => (Shape::from(leading), features),
            _ => bail!(Shape, "the last axis must have at least {width} features, got the shape {}", x.shape()),
        };
        positions.expand(&leading).context("the positions")?;
        let (pairs, side) = if is_interleaved { ([width / 2, 2], -1) } else { ([2, width / 2], -2) };
        // Feature j turns backward if it is the first of its pair. Angles grow large, so they are worked out in `f64`.
        let speed = |j: usize| {
            let (pair, place) = if is_interleaved { (j / 2, j % 2) } else { (j % pairs[1], j / pairs[1]) };
            base.powf(-2.0 * pair as f64 / width as f64) * [-1.0, 1.0][place]
        };
        let positions = positions.to_dtype(DType::F64)?.to_device(x.device())?.unsqueeze(-1)?.unsqueeze(-1)?;
        let angles = (positions * Tensor::from_fn(pairs, speed)?.to_device(x.device())?)?;
        let (cos, sin) = (angles.clone().cos()?.to_dtype(dtype.widened())?, angles.sin()?.to_dtype(dtype.widened())?);
        let with_last = |last: &[usize]| leading.iter().chain(last).copied().collect::<Shape>();
        let turning =
            if width < features { x.clone().narrow(-1, ..width)? } else { x.clone() }.reshape(with_last(&pairs))?;
        let turned = ((&turning * cos)? + turning.flip(side)? * sin)?.to_dtype(dtype)?.reshape(with_last(&[width]))?;
        if width < features { Var::cat([turned, x.narrow(-1, width..)?], -1) } else { Ok(turned) }
    }
}

#[located]
impl Layer for Rotary {
    fn forward<'t>(&self, x: Var<'t>) -> Result<Var<'t>> {
        let positions = Tensor::arange(0.0, x.length(-2).context("rotary")? as f64, 1.0, DType::F64)?;
        self.forward_at(x, &positions)
    }
}
