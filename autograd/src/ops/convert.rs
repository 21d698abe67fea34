//! Changes of dtype, device and memory layout.

use tensor_core::{DType, Device, Result, Tensor, located};

use crate::{AnyOrderOp, Backward, Forward, Keeps, One, Rearrangement, Tiling, Var, apply};

#[located]
impl Var<'_> {
    /// The values in another dtype. Gradients flow only between floats.
    pub fn to_dtype(self, dtype: DType) -> Result<Self> {
        if dtype == self.dtype() { Ok(self) } else { apply(Convert(dtype, self.device()), self) }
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

struct Convert(DType, Device);

impl AnyOrderOp for Convert {
    const NAME: &str = "convert";
    type In = One;
    type Out = One;
    type Saved = (DType, Device);

    fn forward(self, x: Tensor, _: &mut Forward) -> Result<(Tensor, Self::Saved)> {
        Ok((x.to_dtype(self.0)?.to_device(self.1)?, (x.dtype(), x.device())))
    }

    fn backward<'t>((dtype, device): Self::Saved, dy: Var<'t>, _: &mut Backward<'t>) -> Result<Var<'t>> {
        apply(Convert(dtype, device), dy)
    }
}

struct Contiguous;

impl AnyOrderOp for Contiguous {
    const NAME: &str = "contiguous";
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
