//! Products of matrices and vectors.

use crate::cpu::walk::Walk;
use crate::cpu::{Matrix, gemm_into, parallel};
use crate::shape::{Layout, merge_axes};
use crate::{Context, DType, Float, Result, Shape, Tensor, cuda, ensure, located, with_float};

#[located]
impl Tensor {
    /// The matrix product over the last two axes, with the leading axes broadcast. As in NumPy, a vector counts as
    /// a row on the left and as a column on the right, and that axis is dropped from the result.
    pub fn matmul(&self, other: &Tensor) -> Result<Tensor> {
        self.matmul_to(other, Tensor::common_dtype([self, other]).context("matmul")?)
    }

    /// [`Tensor::matmul`] with a result in `dtype`, which may be any of `f32` and the halves if the factors are.
    ///
    /// The sums are taken in `f32` and rounded once, and no factor is widened whole. For a result in half precision a GPU
    /// rounds the factors to that, so that its tensor cores take them.
    pub fn matmul_to(&self, other: &Tensor, dtype: DType) -> Result<Tensor> {
        let multiply = || {
            let common = Tensor::common_dtype([self, other])?;
            ensure!(common.widened() == dtype.widened(), DType, "a product of {common} cannot be {dtype}");
            let (left, right) = (self.shape(), other.shape());
            ensure!(
                left.last().is_some_and(|depth| right.get(right.len().saturating_sub(2)) == Some(depth)),
                Shape,
                "the columns on the left must be as many as the rows on the right, got the shapes {left} and {right}"
            );
            match (self.rank(), other.rank()) {
                (_, 1) => self.matmul_to(&other.unsqueeze(1)?, dtype)?.squeeze(-1),
                (1, _) => self.unsqueeze(0)?.matmul_to(other, dtype)?.squeeze(-2),
                _ => with_float!(dtype.widened(), T => multiply::<T>(self, other, dtype)),
            }
        };
        multiply().context("matmul")
    }

    /// The inner product of two vectors of one length.
    pub fn dot(&self, other: &Tensor) -> Result<Tensor> {
        let (left, right) = (self.shape(), other.shape());
        ensure!(
            left.len() == 1 && left == right,
            Shape,
            "dot: it takes two vectors of one length, got {left} and {right}"
        );
        (self.widened()? * other).context("dot")?.sum()
    }

    /// The matrix of all products of two vectors' elements.
    pub fn outer(&self, other: &Tensor) -> Result<Tensor> {
        let (left, right) = (self.shape(), other.shape());
        ensure!(left.len() == 1 && right.len() == 1, Shape, "outer: it takes two vectors, got {left} and {right}");
        (self.unsqueeze(1)? * other).context("outer")
    }

    /// The sums of the [diagonals](Tensor::diagonal).
    pub fn trace(&self) -> Result<Tensor> {
        self.diagonal().context("trace")?.sum_over(-1)
    }
}

fn multiply<T: Float>(a: &Tensor, b: &Tensor, dtype: DType) -> Result<Tensor> {
    let ((a_batch, a_sides), (b_batch, b_sides)) = (a.shape().split_at(a.rank() - 2), b.shape().split_at(b.rank() - 2));
    let (rows, depth, columns) = (a_sides[0], a_sides[1], b_sides[1]);
    let batch = Shape::from(a_batch).broadcast(b_batch).context(format_args!("{} by {}", a.shape(), b.shape()))?;
    let with_batch = |sides: [usize; 2]| batch.iter().copied().chain(sides).collect::<Shape>();
    let shape = with_batch([rows, columns]);
    let len = shape.element_count()?;
    if len == 0 || depth == 0 {
        return Tensor::zeros_on(shape, dtype, a.device());
    }
    // A batch against one matrix is one tall product, if its rows are evenly spaced.
    if b_batch.is_empty() && !a_batch.is_empty() && merge_axes(a.layout().axes().take(a.rank() - 1)).len() <= 1 {
        return multiply::<T>(&a.reshape([len / columns, depth])?, b, dtype)?.reshape(shape);
    }
    if a.is_cuda() {
        return cuda::kernels::multiply(a, b, shape, dtype);
    }

    let (a, b) = (a.expand(with_batch([rows, depth]))?, b.expand(with_batch([depth, columns]))?);
    let (a, b) = (matrices::<T>(&a)?, matrices::<T>(&b)?);
    let mut out = Tensor::dirty(Layout::row_major(shape), dtype)?;
    let per_job = (8 * parallel::GRAIN).div_ceil((rows * columns).saturating_mul(depth).max(256));
    parallel::try_for_each(out.sink::<T>()?.chunks(per_job * rows * columns).enumerate(), |(job, chunk)| {
        let mut products = chunk.chunks(rows * columns).zip(job * per_job..);
        products.try_for_each(|(out, index)| gemm_into(out, a(index), b(index)))
    })?;
    Ok(out)
}

/// The matrices in the last two axes, by their row-major index in the batch.
fn matrices<'a, T: Float>(x: &'a Tensor) -> Result<impl Fn(usize) -> Matrix<'a, T>> {
    let (layout, data, batch_rank) = (x.layout(), x.source()?, x.rank() - 2);
    let ((rows, row_stride), (columns, column_stride)) = (layout.axis(batch_rank), layout.axis(batch_rank + 1));
    let batch = Walk::new(layout.axes().take(batch_rank), layout.offset);
    Ok(move |index| Matrix { data, offset: batch.position(index), rows, columns, row_stride, column_stride })
}
