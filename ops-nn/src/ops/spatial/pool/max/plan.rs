//! What the kernels of both devices work from.

use autograd::Saved;
use tensor_core::{DType, Result, Shape, Tensor, ensure};

use crate::ops::spatial::images::batch_shape;
use crate::ops::spatial::rows::{Rows, is_channels_last};
use crate::ops::spatial::window::{AXES, Window};

/// Picks each window's winner, or spreads values back to the winners. Once those are known, the two are adjoint.
#[derive(Clone, Saved)]
pub(super) struct Route {
    #[saved(skip)]
    pub plan: Plan,
    /// The number of each output's tap in row-major order. They are yet to be found if this is `None`.
    pub winners: Option<Tensor>,
    pub spreads: bool,
}

#[derive(Clone, Debug)]
pub(super) struct Plan {
    pub windows: [Window; AXES],
    pub input: Rows,
    pub output: Rows,
    pub winner_dtype: DType,
}

impl Plan {
    pub(super) fn new(x: &Tensor, windows: [Window; AXES]) -> Result<Self> {
        let kernel = Shape::from(windows.map(|window| window.kernel));
        let taps = kernel.element_count()?;
        ensure!(taps <= u32::MAX as usize, Limit, "a window must have fewer than 2³² cells, got {kernel}");
        let shape = batch_shape([x.shape()[0], x.shape()[1]], windows.map(|window| window.output), x.rank() - 2)?;
        let [input, output] = [x.shape(), &shape].map(|shape| Rows::new(shape, is_channels_last(x)));
        Ok(Self { windows, input, output, winner_dtype: if taps <= 256 { DType::U8 } else { DType::U32 } })
    }
}
