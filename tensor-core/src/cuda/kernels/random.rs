//! Random tensors.

use crate::cuda::{self, Grid};
use crate::random::significant_bits;
use crate::{DType, Device, RandomStream, Result, Shape, Tensor};

const DRAWN: &[DType] = &[DType::F32, DType::F64, DType::I64];

cuda::program! {
    static RANDOM: DRAWN = [include_str!("random.cu")];
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Distribution {
    Uniform(DType),
    Normal(DType),
    Integers { start: i64, span: u64 },
}

/// The values of the stream's coming draw.
pub(crate) fn draw(stream: &RandomStream, shape: Shape, distribution: Distribution, device: Device) -> Result<Tensor> {
    let (dtype, is_normal, start, span) = match distribution {
        Distribution::Uniform(dtype) => (dtype, false, 0, 0),
        Distribution::Normal(dtype) => (dtype, true, 0, 0),
        Distribution::Integers { start, span } => (DType::I64, false, start, span),
    };
    let mut out = cuda::dirty(shape, dtype.widened(), device)?;
    let (kernel, count, digits) = (RANDOM.kernel("draw", &out)?, out.len(), significant_bits(dtype));
    kernel.launch(Grid::cover(count.div_ceil(2)), (&mut out, count, stream, is_normal, digits, start, span))?;
    out.to_dtype(dtype)
}
