//! Conversions between dtypes.

use super::{ALL, Operand};
use crate::cpu::map::Plan;
use crate::cuda::storage::dirty_in;
use crate::cuda::{self, ByValue, ELEMENTS, Grid, Strided};
use crate::{DType, Device, Result, Tensor};

cuda::program! {
    static CAST: ELEMENTS = [include_str!("operand.cu"), include_str!("cast.cu")];
}

/// It waits for the device only if the target is an integer that may not hold every value.
pub(crate) fn cast(x: &Tensor, dtype: DType) -> Result<Tensor> {
    let (layout, mut copies) = (Plan::new(std::slice::from_ref(x), None)?.layout, Vec::new());
    let source = Operand::along(x, &layout, &mut copies)?;
    let is_integer = !dtype.is_float() && dtype != DType::Bool;
    let can_misfit = is_integer && (x.dtype().is_float() || x.dtype().size() > dtype.size());
    let mut misfit = can_misfit.then(|| Tensor::zeros_on([], DType::U32, x.device())).transpose()?;
    let mut out = dirty_in(layout, dtype, x.device())?;
    let target = ALL.iter().take_while(|&&other| other != dtype).count();
    let arguments = (Strided(&mut out), target, x.len(), ByValue(&source.0), misfit.as_mut());
    CAST.widened_kernel("cast", x)?.launch(Grid::cover(x.len().div_ceil(4)), arguments)?;
    if misfit.map(|misfit| misfit.item::<bool>()).transpose()? == Some(true) {
        // The host's conversion fails too, and names the value.
        x.to_device(Device::CPU)?.to_dtype(dtype)?;
    }
    Ok(out)
}
