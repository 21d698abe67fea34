//! Reading and adding at indices, and the ops that first compute their indices. The choice of indices is a constant.

use tensor_core::{Axis, Context, Order, Result, Tensor, located};

use crate::{AnyOrderOp, Backward, Fixed, Forward, Keeps, One, Operand, Region, Saved, Tiling, Var, apply};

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
    const TAKES_HALVES: bool = true;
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

    fn tiling(&self, inputs: &[Tensor]) -> Result<Option<Tiling>> {
        let (Places { axis, indices }, input) = (self.0.clone(), inputs[0].shape());
        let count = indices.length(if IS_SLICES { 0 } else { axis })?;
        let (shape, length) = (input.replace_axis(axis, &[count]), input[axis]);
        if indices.shape()[..] != *if IS_SLICES { &shape[axis..=axis] } else { &shape[..] } {
            return Ok(None);
        }
        let op = move |region: &Region| {
            let indices =
                if IS_SLICES { indices.narrow(0, region[axis].clone()) } else { indices.slice(region.items()) };
            Ok(Self(Places { axis, indices: indices? }))
        };
        let reach = move |region: &mut Region| vec![region.with(axis, 0..length)];
        Ok(Some(Tiling::by_op(shape, reach, op).keeping(Keeps::Nothing)))
    }
}

struct AddAt<const IS_SLICES: bool>(Places);

impl<const IS_SLICES: bool> AnyOrderOp for AddAt<IS_SLICES> {
    const NAME: &'static str = if IS_SLICES { "index_add" } else { "scatter_add" };
    const TAKES_HALVES: bool = true;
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
    const TAKES_HALVES: bool = true;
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
