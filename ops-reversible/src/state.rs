//! What flows through a sequence: one tensor, or the two parts that couplings work on.

use autograd::{Saved, Var};
use tensor_core::{Axis, Result, Shape, Tensor, ensure};

/// Where a coupling cuts its input.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Split {
    pub axis: isize,
    /// `None` cuts in halves.
    pub index: Option<usize>,
}

impl Split {
    /// The axis and the length of the first part.
    fn resolve(self, shape: &Shape) -> Result<(usize, usize)> {
        let axis = self.axis.resolve(shape.len()).map_err(|error| error.context(format_args!("the shape {shape}")))?;
        let (length, index) = (shape[axis], self.index.unwrap_or(shape[axis] / 2));
        ensure!(
            self.index.is_some() || length.is_multiple_of(2),
            Shape,
            "axis {axis} of the shape {shape} has an odd length, so it has no halves; choose a place with `split_at`"
        );
        ensure!(
            0 < index && index < length,
            Shape,
            "cutting axis {axis} of the shape {shape} at {index} leaves a part empty"
        );
        Ok((axis, index))
    }
}

pub(crate) fn ensure_float(state: &Tensor) -> Result<()> {
    let (dtype, shape) = (state.dtype(), state.shape());
    ensure!(dtype.is_float(), DType, "the state must be bf16, f16, f32 or f64, got {dtype} with the shape {shape}");
    Ok(())
}

/// A [`Tensor`] or a [`Var`].
pub(crate) trait Part: Sized {
    fn tensor(&self) -> &Tensor;
    fn cut(self, axis: usize, lengths: &[usize]) -> Result<Vec<Self>>;
    fn join(parts: Vec<Self>, axis: usize) -> Result<Self>;
}

impl Part for Tensor {
    fn tensor(&self) -> &Tensor {
        self
    }

    fn cut(self, axis: usize, lengths: &[usize]) -> Result<Vec<Self>> {
        self.split(axis, lengths)
    }

    fn join(parts: Vec<Self>, axis: usize) -> Result<Self> {
        Tensor::cat(&parts, axis)
    }
}

impl Part for Var<'_> {
    fn tensor(&self) -> &Tensor {
        self.value()
    }

    fn cut(self, axis: usize, lengths: &[usize]) -> Result<Vec<Self>> {
        self.split(axis, lengths)
    }

    fn join(parts: Vec<Self>, axis: usize) -> Result<Self> {
        Var::cat(parts, axis)
    }
}

/// The parts stay apart from one coupling to the next, so a stack of them splits and joins once.
#[derive(Clone, Saved)]
pub(crate) struct State<P> {
    /// The whole, or a and b.
    pub parts: Vec<P>,
    /// The axis along which two parts join.
    pub axis: usize,
}

impl<P: Part> State<P> {
    pub(crate) fn whole(value: P) -> Self {
        Self { parts: vec![value], axis: 0 }
    }

    pub(crate) fn into_whole(mut self) -> Result<P> {
        if self.parts.len() == 1 { Ok(self.parts.remove(0)) } else { P::join(self.parts, self.axis) }
    }

    /// The shape of the whole.
    pub(crate) fn shape(&self) -> Shape {
        let mut shape = self.parts[0].tensor().shape().clone();
        self.parts[1..].iter().for_each(|part| shape[self.axis] += part.tensor().shape()[self.axis]);
        shape
    }

    /// The same elements cut at `split`, or whole. Nothing is copied if they are that way already.
    pub(crate) fn arrange(self, split: Option<Split>) -> Result<Self> {
        let Some(split) = split else { return self.into_whole().map(Self::whole) };
        let shape = self.shape();
        let (axis, index) = split.resolve(&shape)?;
        if self.parts.len() == 2 && (self.axis, self.parts[0].tensor().shape()[self.axis]) == (axis, index) {
            return Ok(self);
        }
        Ok(Self { parts: self.into_whole()?.cut(axis, &[index, shape[axis] - index])?, axis })
    }

    pub(crate) fn map<Q>(self, function: impl FnMut(P) -> Q) -> State<Q> {
        State { parts: self.parts.into_iter().map(function).collect(), axis: self.axis }
    }
}

impl State<Tensor> {
    /// Gives each part that is a view storage of its own. It can then be rewritten in place, and the whole is freed
    /// now and not when its last part goes.
    pub(crate) fn separate(self) -> Result<Self> {
        let own = |part: Tensor| {
            let is_view = part.storage_bytes() > part.len() * part.dtype().size();
            // Unlike `copy`, `cat` keeps channels last.
            if is_view { Tensor::cat(&[part], self.axis) } else { Ok(part) }
        };
        if self.parts.len() == 1 {
            return Ok(self);
        }
        Ok(Self { parts: self.parts.into_iter().map(own).collect::<Result<_>>()?, axis: self.axis })
    }
}
