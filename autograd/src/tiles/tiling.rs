//! What an op declares, so that it can run on a part of its inputs.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use tensor_core::{DType, Result, Shape, Tensor, ensure, located};

use super::Region;
use crate::{Arity, One, Op, Var, apply};

type Reach = dyn Fn(&mut Region) -> Vec<Region> + Send + Sync;
type Run = dyn for<'t> Fn(Vec<Var<'t>>, &Region) -> Result<Var<'t>> + Send + Sync;

/// How an op runs tile by tile: the answer of [`Op::tiling`].
///
/// A *local* op computes a region of its first output from a region of each input, and that output has the device of the
/// first input, and its dtype unless the op [says otherwise](Tiling::giving). A [`Fold`] reduces its input to results that are small enough to hold whole.
///
/// ```
/// # use autograd::{Backward, Forward, Keeps, One, Op, Result, Tensor, Tiling};
/// struct Double;
///
/// impl Op for Double {
///     fn tiling(&self, inputs: &[Tensor]) -> Result<Option<Tiling>> {
///         Ok(Some(Tiling::pointwise(inputs, |_| Ok(Double))?.keeping(Keeps::Nothing)))
///     }
///     // …
/// #   const NAME: &str = "double";
/// #   type In = One;
/// #   type Out = One;
/// #   type Saved = ();
/// #   fn forward(self, x: Tensor, _: &mut Forward) -> Result<(Tensor, ())> { Ok(((x * 2.0)?, ())) }
/// #   fn backward((): (), dy: Tensor, _: &mut Backward) -> Result<Tensor> { dy * 2.0 }
/// }
/// ```
#[must_use]
pub struct Tiling {
    pub(super) local: Option<Local>,
    pub(super) fold: Option<Arc<dyn Fold>>,
}

pub(super) struct Local {
    pub shape: Shape,
    pub dtype: Option<DType>,
    pub reach: Box<Reach>,
    pub run: Box<Run>,
    pub keeps: Keeps,
    pub scratch: usize,
    pub is_recomputable: bool,
    pub is_pointwise: bool,
}

/// Which large tensors an op saves. It only informs the choice of tiles, and never changes a result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Keeps {
    /// None.
    Nothing,
    /// Its inputs.
    Inputs,
    /// Its output.
    Output,
    /// Its inputs and its output, which is the default.
    All,
}

/// A reduction that takes its input tile by tile, in row-major order.
pub trait Fold: Send + Sync + 'static {
    /// The totals before the first tile.
    fn start(&self) -> Result<Vec<Tensor>>;

    /// Takes in the tile at `region`. What it gives is kept for this tile's gradient.
    fn add(&self, totals: &mut [Tensor], tile: Tensor, region: &Region) -> Result<Option<Tensor>>;

    /// The op's outputs. Only the first has a gradient.
    fn results(&self, totals: &[Tensor]) -> Result<Vec<Tensor>>;

    /// The gradient of a tile, from the cotangent of the first result. The tile has been computed again, and may
    /// differ in rounding. `kept` is what [`Fold::add`] gave for it.
    fn gradient(
        &self,
        totals: &[Tensor],
        cotangent: &Tensor,
        tile: Tensor,
        region: &Region,
        kept: Option<&Tensor>,
    ) -> Result<Tensor>;

    /// The bytes of what [`Fold::add`] gives for the tile at `region`.
    fn kept_bytes(&self, region: &Region) -> usize {
        let _ = region;
        0
    }

    /// Whether a tile may hold only a part of this axis.
    fn can_cut(&self, axis: usize) -> bool {
        let _ = axis;
        true
    }
}

#[located]
impl Tiling {
    /// A local op whose output has this shape.
    ///
    /// `reach` gives the region of each input that a region of the output needs, halos included. It first widens that
    /// region if the op cannot compute so little. `run` gets those parts of the inputs and the widened region, and
    /// computes exactly that region with differentiable ops.
    pub fn local(
        shape: impl Into<Shape>,
        reach: impl Fn(&mut Region) -> Vec<Region> + Send + Sync + 'static,
        run: impl for<'t> Fn(Vec<Var<'t>>, &Region) -> Result<Var<'t>> + Send + Sync + 'static,
    ) -> Self {
        let (shape, reach, run) = (shape.into(), Box::new(reach), Box::new(run));
        let local = Local {
            shape,
            dtype: None,
            reach,
            run,
            keeps: Keeps::All,
            scratch: 0,
            is_recomputable: false,
            is_pointwise: false,
        };
        Self { local: Some(local), fold: None }
    }

    /// Like [`Tiling::local`], where a region is computed by the one op that `op` gives for it.
    pub fn by_op<O: Op<Out = One>>(
        shape: impl Into<Shape>,
        reach: impl Fn(&mut Region) -> Vec<Region> + Send + Sync + 'static,
        op: impl Fn(&Region) -> Result<O> + Send + Sync + 'static,
    ) -> Self {
        Self::local(shape, reach, move |inputs, region| {
            let mut inputs = inputs.into_iter();
            apply(op(region)?, O::In::collect(inputs.len(), || inputs.next().expect("the op has its own arity")))
        })
    }

    /// Like [`Tiling::by_op`], where each element depends on the same element of the broadcast inputs.
    pub fn pointwise<O: Op<Out = One>>(
        inputs: &[Tensor],
        op: impl Fn(&Region) -> Result<O> + Send + Sync + 'static,
    ) -> Result<Self> {
        let shapes: Vec<Shape> = inputs.iter().map(|input| input.shape().clone()).collect();
        let shape = shapes.iter().try_fold(Shape::default(), |all, shape| all.broadcast(shape))?;
        let reach = move |region: &mut Region| shapes.iter().map(|shape| region.before_broadcast(shape)).collect();
        let dtype = Tensor::common_dtype(inputs).ok();
        Ok(Self::by_op(shape, reach, op).with(|local| Local { is_pointwise: true, dtype, ..local }))
    }

    /// An op that reduces its first input.
    pub fn fold(fold: impl Fold) -> Self {
        Self { local: None, fold: Some(Arc::new(fold)) }
    }

    /// Says that a local op needs a statistic of the whole first input, as a norm does. The fold's first result is then
    /// a last input of `run`, and its results are the op's further outputs.
    pub fn with_statistic(self, fold: impl Fold) -> Self {
        Self { fold: Some(Arc::new(fold)), ..self }
    }

    /// Says that a local op computes all of these axes of its output at once, as a softmax does.
    pub fn whole_along(self, axes: Range<usize>) -> Self {
        self.with(|local| {
            let (shape, inner) = (local.shape.clone(), local.reach);
            let reach = move |region: &mut Region| {
                let whole = region.iter_mut().zip(shape.iter()).take(axes.end).skip(axes.start);
                whole.for_each(|(range, &length)| *range = 0..length);
                inner(region)
            };
            Local { reach: Box::new(reach), ..local }
        })
    }

    /// Says which dtype a local op's output has.
    pub fn giving(self, dtype: DType) -> Self {
        self.with(|local| Local { dtype: Some(dtype), ..local })
    }

    /// Says what a local op saves.
    pub fn keeping(self, keeps: Keeps) -> Self {
        self.with(|local| Local { keeps, ..local })
    }

    /// Says that a local op takes this much scratch whatever the tile, beyond the few mebibytes that every op may take.
    pub fn with_scratch(self, bytes: usize) -> Self {
        self.with(|local| Local { scratch: bytes, ..local })
    }

    /// Says that a local op's output is a view, or [recomputable](crate::Forward::recomputable).
    pub fn recomputable(self) -> Self {
        self.with(|local| Local { is_recomputable: true, ..local })
    }

    fn with(self, change: impl FnOnce(Local) -> Local) -> Self {
        Self { local: self.local.map(change), ..self }
    }
}

impl Local {
    /// Calls `reach`, which may be an outside op's, and checks what it gives.
    pub(super) fn checked_reach<'a>(
        &self,
        region: &mut Region,
        inputs: impl ExactSizeIterator<Item = &'a Shape>,
    ) -> Result<Vec<Region>> {
        let wanted = region.clone();
        let reads = (self.reach)(region);
        let is_sound = region.holds(&wanted)
            && Region::whole(&self.shape).holds(region)
            && reads.len() == inputs.len()
            && inputs.zip(&reads).all(|(shape, read)| Region::whole(shape).holds(read));
        ensure!(is_sound, Index, "the reach of {wanted:?} must lie within each input, got {reads:?} for {region:?}");
        Ok(reads)
    }
}

impl fmt::Debug for Tiling {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tiling").field("shape", &self.local.as_ref().map(|local| &local.shape)).finish_non_exhaustive()
    }
}
