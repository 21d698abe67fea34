//! Reading and adding at indices, and the ops that first compute their indices. The choice of indices is a constant.

use tensor_core::{Axis, Context, Order, Result, Tensor, located};

use crate::{AnyOrderOp, Backward, Fixed, Forward, One, Operand, Saved, Var, apply};

#[located]
impl<'t> Var<'t> {
    /// The slices at `indices` along `axis`, as [`Tensor::index_select`]. Repeats add their gradients.
    pub fn index_select(self, axis: impl Axis, indices: &Tensor) -> Result<Self> {
        apply(Read::<SLICES>(Places::new(&self, axis, indices).context("index_select")?), [self])
    }

    /// This with the slices of `values` added at `indices`, as [`Tensor::index_add`].
    pub fn index_add(self, axis: impl Axis, indices: &Tensor, values: impl Operand<'t>) -> Result<Self> {
        let values = values.into_var(&self)?;
        apply(AddAt::<SLICES>(Places::new(&self, axis, indices).context("index_add")?), [self, values])
    }

    /// The elements at `indices` along `axis`, as [`Tensor::gather`]. Repeats add their gradients.
    pub fn gather(self, axis: impl Axis, indices: &Tensor) -> Result<Self> {
        apply(Read::<ELEMENTS>(Places::new(&self, axis, indices).context("gather")?), [self])
    }

    /// This with each of `values` added at its index, as [`Tensor::scatter_add`].
    pub fn scatter_add(self, axis: impl Axis, indices: &Tensor, values: impl Operand<'t>) -> Result<Self> {
        let values = values.into_var(&self)?;
        apply(AddAt::<ELEMENTS>(Places::new(&self, axis, indices).context("scatter_add")?), [self, values])
    }

    /// What a mask over the leading axes selects, along one new first axis: NumPy's `x[mask]`.
    pub fn masked_select(self, mask: &Tensor) -> Result<Self> {
        apply(MaskedSelect(mask.clone()), self)
    }

    /// The sorted values along `axis`, and their indices.
    pub fn sort(self, axis: impl Axis, order: Order) -> Result<(Self, Tensor)> {
        self.length(axis).and_then(|length| self.top_k(axis, length, order)).context("sort")
    }

    /// The first `k` values along `axis` in this order, and their indices.
    pub fn top_k(self, axis: impl Axis, k: usize, order: Order) -> Result<(Self, Tensor)> {
        let indices = self.value().top_k_indices(axis, k, order)?;
        Ok((self.gather(axis, &indices)?, indices))
    }

    /// The largest elements along `axis` and their indices. The first of ties takes the whole gradient.
    pub fn max_with_indices(self, axis: impl Axis) -> Result<(Self, Tensor)> {
        self.value().argmax(axis).and_then(|indices| self.pick(axis, indices))
    }

    /// The smallest elements along `axis` and their indices. The first of ties takes the whole gradient.
    pub fn min_with_indices(self, axis: impl Axis) -> Result<(Self, Tensor)> {
        self.value().argmin(axis).and_then(|indices| self.pick(axis, indices))
    }

    fn pick(self, axis: impl Axis, indices: Tensor) -> Result<(Self, Tensor)> {
        Ok((self.gather(axis, &indices.unsqueeze(axis)?)?.squeeze([axis])?, indices))
    }
}

/// Each index stands for a whole slice, or for one element.
const SLICES: bool = true;
const ELEMENTS: bool = false;

#[derive(Clone, Saved)]
struct Places {
    axis: usize,
    indices: Tensor,
}

impl Places {
    fn new(x: &Var, axis: impl Axis, indices: &Tensor) -> Result<Self> {
        Ok(Self { axis: axis.resolve(x.rank())?, indices: indices.clone() })
    }
}

struct Read<const IS_SLICES: bool>(Places);

impl<const IS_SLICES: bool> AnyOrderOp for Read<IS_SLICES> {
    const NAME: &'static str = if IS_SLICES { "index_select" } else { "gather" };
    type In = Fixed<1>;
    type Out = One;
    type Saved = Places;

    fn forward(self, [x]: [Tensor; 1], _: &mut Forward) -> Result<(Tensor, Places)> {
        let Places { axis, indices } = &self.0;
        Ok((if IS_SLICES { x.index_select(*axis, indices)? } else { x.gather(*axis, indices)? }, self.0))
    }

    fn backward<'t>(places: Places, dy: Var<'t>, cx: &mut Backward<'t>) -> Result<[Option<Var<'t>>; 1]> {
        cx.accumulate(0, |total| apply(AddAt::<IS_SLICES>(places), [total, dy]))?;
        Ok([None])
    }
}

struct AddAt<const IS_SLICES: bool>(Places);

impl<const IS_SLICES: bool> AnyOrderOp for AddAt<IS_SLICES> {
    const NAME: &'static str = if IS_SLICES { "index_add" } else { "scatter_add" };
    type In = Fixed<2>;
    type Out = One;
    type Saved = Places;

    fn forward(self, [x, values]: [Tensor; 2], _: &mut Forward) -> Result<(Tensor, Places)> {
        let Places { axis, indices } = &self.0;
        let sum = if IS_SLICES { x.index_add(*axis, indices, &values) } else { x.scatter_add(*axis, indices, &values) };
        Ok((sum?, self.0))
    }

    fn backward<'t>(places: Places, dy: Var<'t>, cx: &mut Backward<'t>) -> Result<[Option<Var<'t>>; 2]> {
        let values = cx.needs(1).then(|| apply(Read::<IS_SLICES>(places), [dy.clone()])).transpose()?;
        Ok([Some(dy), values])
    }
}

struct MaskedSelect(Tensor);

impl AnyOrderOp for MaskedSelect {
    const NAME: &str = "masked_select";
    type In = One;
    type Out = One;
    type Saved = Tensor;

    fn forward(self, x: Tensor, _: &mut Forward) -> Result<(Tensor, Tensor)> {
        Ok((x.masked_select(&self.0)?, self.0))
    }

    fn backward<'t>(mask: Tensor, dy: Var<'t>, cx: &mut Backward<'t>) -> Result<Var<'t>> {
        let zeros = Tensor::zeros_on(dy.shape().replace_axis(0, &[mask.len()]), dy.dtype(), dy.device())?;
        dy.tape().input(zeros).index_add(0, &mask.true_indices()?, dy)?.reshape(cx.input_shape(0)?)
    }
}
