//! Looking up the features of chosen points.

use autograd::{AnyOrderOp, Backward, Forward, One, Saved, Var, apply};
use tensor_core::cpu::parallel;
use tensor_core::cuda::{self, Grid};
use tensor_core::memory::Buffer;
use tensor_core::{Context, DType, Device, Float, Result, Shape, Tensor, bail, ensure, with_float};

const INDICES: &[DType] = &[DType::I64];

cuda::program! {
    static GATHER: cuda::FLOATS = [include_str!("gather.cu")];
}

cuda::formula! {
    static IS_OUTSIDE: INDICES = |index; size| -> bool "index < -1 || index >= size";
}

/// The rows of `features`, `[B, M, C]`, at the `i64` `indices`, `[B, …]`, in the shape `[B, …, C]`. Features of the
/// shape `[M, C]` take indices without a batch axis.
///
/// The index −1 gives zeros. The gradients of a repeated row add up. On a device, checking the indices waits.
pub fn gather<'t>(features: Var<'t>, indices: &Tensor) -> Result<Var<'t>> {
    let rows = Rows::new(features.value(), indices).and_then(Rows::check_range).context("gather")?;
    apply(rows, features)
}

/// [`gather`] for indices that a search has found in a cloud of this size. They need no check, and so no wait.
pub(crate) fn gather_found<'t>(features: Var<'t>, indices: &Tensor) -> Result<Var<'t>> {
    apply(Rows::new(features.value(), indices).context("gather")?, features)
}

/// For each of the `indices` that a search has found in clouds of the shape `[B, M]`, how many of its cloud's are the
/// same, in f64. The index −1 gives 0.
pub(crate) fn count_equals(indices: &Tensor, clouds: &Shape) -> Result<Tensor> {
    let features = clouds.iter().copied().chain([1]).collect();
    let rows = Rows { indices: indices.clone(), features, is_transposed: true };
    let counts = rows.run(&Tensor::full_on(indices.shape(), 1.0, DType::F64, indices.device())?)?;
    Rows { is_transposed: false, ..rows }.run(&counts)?.squeeze(-1)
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
        let shape = features.shape();
        let Some((batch @ ([] | [_]), _)) = shape.split_last_chunk::<2>() else {
            bail!(Shape, "the features must have the shape [B, M, C] or [M, C], got {shape}")
        };
        ensure!(
            indices.shape().starts_with(batch),
            Shape,
            "the indices must have the batch size of the features, got the shapes {} and {shape}",
            indices.shape()
        );
        ensure!(indices.dtype() == DType::I64, DType, "the indices must be i64, got {}", indices.dtype());
        features.ensure_same_device(indices)?;
        Ok(Self { indices: indices.contiguous()?, features: shape.clone(), is_transposed: false })
    }

    fn check_range(self) -> Result<Self> {
        let size = self.features[self.features.len() - 2];
        let is_outside = || IS_OUTSIDE.apply([self.indices.clone()], [size as f64])?.any()?.item::<bool>();
        if self.indices.is_cuda() && !is_outside()? {
            return Ok(self);
        }
        // Indices leave their device only for this message.
        let indices = self.indices.to_device(Device::CPU)?;
        if let Some(index) = indices.as_slice::<i64>()?.iter().find(|index| !(-1..size as i64).contains(index)) {
            bail!(Index, "an index must be −1 or lie in 0..{size}, got {index}");
        }
        Ok(self)
    }

    fn run(&self, input: &Tensor) -> Result<Tensor> {
        let (input, width) = (input.contiguous()?, self.features[self.features.len() - 1]);
        let taken: Shape = self.indices.shape().iter().copied().chain([width]).collect();
        let shape = if self.is_transposed { self.features.clone() } else { taken };
        if input.is_cuda() {
            return self.run_on_cuda(&input, shape, width);
        }
        with_float!(input.dtype(), T => self.run_on_cpu(input.as_slice::<T>()?, shape, width))
    }

    fn cloud_count(&self) -> usize {
        if self.features.len() == 3 { self.features[0] } else { 1 }
    }

    fn run_on_cuda(&self, input: &Tensor, shape: Shape, width: usize) -> Result<Tensor> {
        let (kernel, dtype, device) = (GATHER.kernel("move_rows", input)?, input.dtype(), input.device());
        let allocate = if self.is_transposed { Tensor::zeros_on } else { cuda::dirty };
        let (mut output, size) = (allocate(shape, dtype, device)?, self.features[self.features.len() - 2]);
        let (slots, count) = (self.indices.len() / self.cloud_count().max(1), self.indices.len() * width);
        let arguments = (&mut output, input, &self.indices, self.is_transposed, width, slots, size, count);
        kernel.launch(Grid::cover(count), arguments)?;
        Ok(output)
    }

    fn run_on_cpu<T: Float>(&self, input: &[T], shape: Shape, width: usize) -> Result<Tensor> {
        let mut output = Buffer::<T>::zeroed(shape.element_count()?)?;
        if !input.is_empty() && !output.is_empty() {
            let (count, indices) = (self.cloud_count(), self.indices.as_slice::<i64>()?);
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
        Ok((self.run(&input)?, self))
    }

    fn backward<'t>(rows: Self, cotangent: Var<'t>, _: &mut Backward<'t>) -> Result<Var<'t>> {
        apply(Self { is_transposed: !rows.is_transposed, ..rows }, cotangent)
    }
}
