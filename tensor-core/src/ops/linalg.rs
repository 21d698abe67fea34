//! Factorisations of the square matrices in the last two axes, by nalgebra and in `f64` for any float dtype. Halves give `f32`.
//!
//! A matrix that holds a NaN or an infinity gives NaN.

use nalgebra::DMatrix;

use crate::cpu::parallel;
use crate::memory::{Buffer, Reservation};
use crate::{Context, DType, Result, Shape, Tensor, bail, ensure, located};

type Matrix = DMatrix<f64>;

/// How far a symmetric matrix may be from its transpose, as a share of its largest element. It allows for `f32` rounding.
const ASYMMETRY: f64 = 1e-4;

#[located]
impl Tensor {
    /// The x with `self · x = right`, by LU with pivoting. Leading axes broadcast, and a `right` of rank 1 is one vector.
    /// A singular matrix is an error.
    pub fn solve(&self, right: &Tensor) -> Result<Tensor> {
        if right.rank() == 1 {
            return self.solve(&right.unsqueeze(1)?)?.squeeze(-1);
        }
        let solve = || {
            Tensor::common_dtype([self, right])?;
            let (own_batch, side) = square_batch(self)?;
            let Some((other_batch, &[_, columns])) =
                right.shape().split_last_chunk().filter(|(_, [rows, _])| *rows == side)
            else {
                bail!(
                    Shape,
                    "the right side must have {side} rows to go with {}, got the shape {}",
                    self.shape(),
                    right.shape()
                )
            };
            let batch = own_batch.broadcast(other_batch)?;
            for_each_matrix([self, right], &batch, &[side, columns], |[matrix, mut right]| {
                ensure!(matrix.lu().solve_mut(&mut right), Numerical, "it is singular");
                Ok(right)
            })
        };
        solve().context("solve")
    }

    /// The lower triangular L with L·Lᵀ = `self`. A matrix that is not symmetric and positive definite is an error.
    pub fn cholesky(&self) -> Result<Tensor> {
        let factorise = |[matrix]: [Matrix; 1]| {
            let (symmetric, largest) = (matrix.symmetric_part(), matrix.amax());
            let asymmetry = (matrix - &symmetric).amax();
            ensure!(
                asymmetry <= ASYMMETRY * largest,
                Numerical,
                "it is not symmetric: an element is {asymmetry:e} off"
            );
            let Some(factors) = symmetric.cholesky() else { bail!(Numerical, "it is not positive definite") };
            Ok(factors.unpack())
        };
        square_batch(self)
            .and_then(|(batch, side)| for_each_matrix([self], &batch, &[side, side], factorise))
            .context("cholesky")
    }

    /// The logarithm of the determinant, which does not overflow. It is −∞ for a singular matrix, and NaN if the
    /// determinant is negative.
    pub fn log_determinant(&self) -> Result<Tensor> {
        let from_pivots = |[matrix]: [Matrix; 1]| {
            let factors = matrix.lu();
            let pivots = factors.u().diagonal();
            let sign = factors.p().determinant::<f64>() * pivots.iter().map(|pivot| pivot.signum()).product::<f64>();
            let size: f64 = pivots.iter().map(|pivot| pivot.abs().ln()).sum();
            Ok(Matrix::from_element(1, 1, if sign < 0.0 && size > f64::NEG_INFINITY { f64::NAN } else { size }))
        };
        square_batch(self)
            .and_then(|(batch, _)| for_each_matrix([self], &batch, &[], from_pivots))
            .context("log_determinant")
    }
}

/// The leading axes, and the side of the matrices.
fn square_batch(x: &Tensor) -> Result<(Shape, usize)> {
    x.device().ensure_cpu()?;
    ensure!(x.dtype().is_float(), DType, "the dtype must be bf16, f16, f32 or f64, got {}", x.dtype());
    match x.shape().split_last_chunk() {
        Some((batch, &[rows, columns])) if rows == columns => Ok((batch.into(), rows)),
        _ => bail!(Shape, "the last two axes must be a square matrix, got the shape {}", x.shape()),
    }
}

/// Calls `work` on the inputs' matrices at each place of `batch`. Each result fills the shape `result_sides`.
fn for_each_matrix<const N: usize>(
    inputs: [&Tensor; N],
    batch: &Shape,
    result_sides: &[usize],
    work: impl Fn([Matrix; N]) -> Result<Matrix> + Sync,
) -> Result<Tensor> {
    let with_batch = |sides: &[usize]| batch.iter().chain(sides).copied().collect::<Shape>();
    let sides = inputs.map(|input| [input.shape()[input.rank() - 2], input.shape()[input.rank() - 1]]);
    let widen = |(input, sides): (&&Tensor, &[usize; 2])| input.to_dtype(DType::F64)?.expand(with_batch(sides));
    let wide: Vec<Tensor> = inputs.iter().zip(&sides).map(widen).collect::<Result<_>>()?;
    let (shape, result_len) = (with_batch(result_sides), result_sides.iter().product::<usize>());
    let mut out = Buffer::<f64>::dirty(shape.element_count()?)?;
    // nalgebra allocates for itself: the inputs and up to two more of their size.
    let scratch_bytes = 3 * size_of::<f64>() * sides.iter().map(|[rows, columns]| rows * columns).sum::<usize>();
    let make_scratch = || Reservation::new(scratch_bytes);
    parallel::try_for_each_with(out.chunks_mut(result_len.max(1)).enumerate(), make_scratch, |_, (index, out)| {
        let mut matrices = std::array::from_fn(|_| Matrix::zeros(0, 0));
        for ((matrix, input), &[rows, columns]) in matrices.iter_mut().zip(&wide).zip(&sides) {
            *matrix = Matrix::from_vec(rows, columns, matrix_at(input, batch, index)?.transpose(0, 1)?.to_vec()?);
        }
        if matrices.iter().flatten().all(|value| value.is_finite()) {
            out.copy_from_slice(work(matrices).context(format_args!("matrix {index}"))?.transpose().as_slice());
        } else {
            out.fill(f64::NAN);
        }
        Ok(())
    })?;
    Tensor::from_buffer(out, shape)?.to_dtype(inputs[0].dtype().widened())
}

/// The matrix at a row-major index of the batch.
fn matrix_at(x: &Tensor, batch: &Shape, mut index: usize) -> Result<Tensor> {
    batch.iter().enumerate().rev().try_fold(x.clone(), |x, (axis, length)| {
        let place = index % length;
        index /= length;
        x.select(axis, place)
    })
}
