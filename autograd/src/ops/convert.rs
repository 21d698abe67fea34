//! Changes of dtype, device and memory layout.

use tensor_core::{DType, Device, Result, Tensor, located};

use crate::{AnyOrderOp, Backward, Forward, Keeps, One, Rearrangement, Tiling, Var, apply};

#[located]
impl Var<'_> {
    /// The values in another dtype. Gradients flow only between floats.
    pub fn to_dtype(self, dtype: DType) -> Result<Self> {
        if dtype == self.dtype() { Ok(self) } else { apply(Convert(dtype, self.device()), self) }
    }

    /// Halves as `f32`, and any other dtype as it is.
    pub fn widened(self) -> Result<Self> {
        let dtype = self.dtype().widened();
        self.to_dtype(dtype)
    }

    /// The values in `dtype` if both are computed in the same one, and otherwise as they are.
    pub(crate) fn conform_to(self, dtype: DType) -> Result<Self> {
        if self.dtype().widened() == dtype.widened() { self.to_dtype(dtype) } else { Ok(self) }
    }

    /// The values on another device. The gradient comes back to this one.
    pub fn to_device(self, device: Device) -> Result<Self> {
        if device == self.device() { Ok(self) } else { apply(Convert(self.dtype(), device), self) }
    }

    /// The same values side by side in row-major order.
    pub fn contiguous(self) -> Result<Self> {
        apply(Contiguous, self)
    }
}

#[derive(Clone, Copy)]
struct Convert(DType, Device);

impl AnyOrderOp for Convert {
    const NAME: &str = "convert";
    const TAKES_HALVES: bool = true;
    type In = One;
    type Out = One;
    type Saved = (DType, Device);

    /// An op that saves widened halves keeps them as halves, through the recipe.
    fn forward(self, x: Tensor, cx: &mut Forward) -> Result<(Tensor, Self::Saved)> {
        let (Self(dtype, device), saved) = (self, (x.dtype(), x.device()));
        let y = match x.dtype().is_half() {
            true => cx.recomputable(x.clone(), move |x| x.to_dtype(dtype))?,
            false => x.to_dtype(dtype)?,
        };
        Ok((y.to_device(device)?, saved))
    }

    fn backward<'t>((dtype, device): Self::Saved, dy: Var<'t>, _: &mut Backward<'t>) -> Result<Var<'t>> {
        apply(Convert(dtype, device), dy)
    }

    fn tiling(&self, inputs: &[Tensor]) -> Result<Option<Tiling>> {
        let (op, x) = (*self, &inputs[0]);
        let tiling = Tiling::pointwise(inputs, move |_| Ok(op))?.giving(op.0).keeping(Keeps::Nothing);
        let tiling = if x.dtype().is_half() { tiling.recomputable() } else { tiling };
        Ok((op.1 == x.device() && op.0.is_float()).then_some(tiling))
    }
}

struct Contiguous;

impl AnyOrderOp for Contiguous {
    const NAME: &str = "contiguous";
    const TAKES_HALVES: bool = true;
    type In = One;
    type Out = One;
    type Saved = ();

    fn forward(self, x: Tensor, _: &mut Forward) -> Result<(Tensor, ())> {
        Ok((x.contiguous()?, ()))
    }

    fn backward<'t>((): (), dy: Var<'t>, _: &mut Backward<'t>) -> Result<Var<'t>> {
        Ok(dy)
    }

    fn rearrangement((): &()) -> Option<Rearrangement> {
        Some(Rearrangement::Reshape)
    }

    fn tiling(&self, inputs: &[Tensor]) -> Result<Option<Tiling>> {
        Ok(Some(Tiling::pointwise(inputs, |_| Ok(Self))?.keeping(Keeps::Nothing)))
    }
}
