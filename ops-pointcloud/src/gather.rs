//! Looking up the features of chosen points.

use autograd::{AnyOrderOp, Backward, Forward, One, Saved, Var, apply};
use tensor_core::cpu::parallel;
use tensor_core::memory::Buffer;
use tensor_core::{Context, DType, DeviceKind, Float, Result, Shape, Tensor, bail, ensure, with_float};

/// The rows of `features`, `[B, M, C]`, at the `i64` `indices`, `[B, …]`, in the shape `[B, …, C]`. Features of the
/// shape `[M, C]` take indices without a batch axis.
///
/// The index −1 gives zeros. The gradients of a repeated row add up.
pub fn gather<'t>(features: Var<'t>, indices: &Tensor) -> Result<Var<'t>> {
    apply(Rows::new(features.value(), indices).context("gather")?, features)
}

/// Takes rows or, as its transpose, adds them back. Each is the other's backward pass.
#[derive(Clone, Saved)]
struct Rows {
    indices: Tensor,
    features: Shape,
    is_transposed: bool,
}

impl Rows {
    fn new(features: &Tensor, indices: &Tensor) -> Result<Self> {
        let (shape, device) = (features.shape(), features.device());
        let Some((batch @ ([] | [_]), &[size, _])) = shape.split_last_chunk() else {
            bail!(Shape, "the features must have the shape [B, M, C] or [M, C], got {shape}")
        };
        ensure!(
            indices.shape().starts_with(batch),
            Shape,
            "the indices must have the batch size of the features, got the shapes {} and {shape}",
            indices.shape()
        );
        ensure!(indices.dtype() == DType::I64, DType, "the indices must be i64, got {}", indices.dtype());
        ensure!(device.kind() == DeviceKind::Cpu, Device, "there is no kernel for {device}");
        features.ensure_same_device(indices)?;
        let indices = indices.contiguous()?;
        if let Some(index) = indices.as_slice::<i64>()?.iter().find(|index| !(-1..size as i64).contains(index)) {
            bail!(Index, "an index must be −1 or lie in 0..{size}, got {index}");
        }
        Ok(Self { indices, features: shape.clone(), is_transposed: false })
    }

    fn run<T: Float>(&self, input: &Tensor) -> Result<Tensor> {
        let (width, input) = (self.features[self.features.len() - 1], input.as_slice::<T>()?);
        let taken: Shape = self.indices.shape().iter().copied().chain([width]).collect();
        let shape = if self.is_transposed { self.features.clone() } else { taken };
        let mut output = Buffer::<T>::zeroed(shape.element_count()?)?;
        if !input.is_empty() && !output.is_empty() {
            let count = if self.features.len() == 3 { self.features[0] } else { 1 };
            let indices = self.indices.as_slice::<i64>()?;
            let (input, indices) = (input.chunks(input.len() / count), indices.chunks(indices.len() / count));
            let per_cloud = output.len() / count;
            parallel::for_each(output.chunks_mut(per_cloud).zip(input).zip(indices), |((output, input), indices)| {
                for (place, &index) in indices.iter().enumerate() {
                    let Ok(row) = usize::try_from(index) else { continue };
                    let (from, to) = if self.is_transposed { (place, row) } else { (row, place) };
                    let rows = output[to * width..][..width].iter_mut().zip(&input[from * width..]);
                    rows.for_each(|(total, &value)| *total += value);
                }
            });
        }
        Tensor::from_buffer(output, shape)
    }
}

impl AnyOrderOp for Rows {
    const NAME: &str = "gather";
    type In = One;
    type Out = One;
    type Saved = Self;

    fn forward(self, input: Tensor, _: &mut Forward) -> Result<(Tensor, Self)> {
        Ok((with_float!(input.dtype(), T => self.run::<T>(&input.contiguous()?))?, self))
    }

    fn backward<'t>(rows: Self, cotangent: Var<'t>, _: &mut Backward<'t>) -> Result<Var<'t>> {
        apply(Self { is_transposed: !rows.is_transposed, ..rows }, cotangent)
    }
}
