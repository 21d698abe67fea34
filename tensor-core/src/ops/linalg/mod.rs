//! Linear systems, determinants and factorisations of the matrices in the last two axes, on the CPU.
//!
//! They are taken in `f64` for any float dtype, and halves give `f32`. A matrix that holds a NaN or an infinity gives NaN.

mod batch;
mod spectra;

use crate::{Context, Result, Tensor, bail, ensure, located};
use batch::{Matrix, for_each_matrix, matrices, square_matrices};

/// How far a symmetric matrix may be from its transpose, as a share of its largest element. It allows for `f32` rounding.
const ASYMMETRY: f64 = 1e-4;

/// The half of a matrix that [`Tensor::solve_triangular`] reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Triangle {
    /// The diagonal and all below it.
    Lower,
    /// The diagonal and all above it.
    Upper,
}

#[located]
impl Tensor {
    /// The x with `self · x = right`, by LU with pivoting. Leading axes broadcast, and a `right` of rank 1 is one vector.
    /// A singular matrix is an error.
    pub fn solve(&self, right: &Tensor) -> Result<Tensor> {
        self.solve_by(right, |matrix, right| matrix.lu().solve_mut(right)).context("solve")
    }

    /// Like [`Tensor::solve`], by substitution. The other half of each matrix is not read.
    pub fn solve_triangular(&self, right: &Tensor, triangle: Triangle) -> Result<Tensor> {
        let solve = || match triangle {
            Triangle::Lower => self.tril(0)?.solve_by(right, |matrix, right| matrix.solve_lower_triangular_mut(right)),
            Triangle::Upper => self.triu(0)?.solve_by(right, |matrix, right| matrix.solve_upper_triangular_mut(right)),
        };
        solve().context("solve_triangular")
    }

    /// The inverse. A singular matrix is an error.
    pub fn inverse(&self) -> Result<Tensor> {
        square_matrices(self).and_then(|(_, side)| self.solve(&Tensor::eye(side, self.dtype())?)).context("inverse")
    }

    /// The lower triangular L with L·Lᵀ = `self`. A matrix that is not symmetric and positive definite is an error.
    pub fn cholesky(&self) -> Result<Tensor> {
        let factorise = |[matrix]: [Matrix; 1]| {
            let Some(factors) = symmetric(matrix)?.cholesky() else { bail!(Numerical, "it is not positive definite") };
            Ok([factors.unpack()])
        };
        let factors = square_matrices(self)
            .and_then(|(batch, side)| for_each_matrix([self], &batch, [&[side, side]], &factorise));
        factors.map(|[lower]| lower).context("cholesky")
    }

    /// The logarithm of the determinant, which does not overflow. It is −∞ for a singular matrix, and NaN if the
    /// determinant is negative.
    pub fn log_determinant(&self) -> Result<Tensor> {
        let (sign, size) = self.sign_and_size().context("log_determinant")?;
        size.masked_fill(&sign.less(0)?, f64::NAN)
    }

    /// The sign of the determinant, and the logarithm of its size. They are 0 and −∞ for a singular matrix.
    pub fn slogdet(&self) -> Result<(Tensor, Tensor)> {
        self.sign_and_size().context("slogdet")
    }

    /// Q with orthonormal columns and upper triangular R, with Q·R = `self`. For m × n matrices, Q has min(m, n) columns. No
    /// element of R's diagonal is negative, which settles the signs.
    pub fn qr(&self) -> Result<(Tensor, Tensor)> {
        let factorise = |[matrix]: [Matrix; 1]| {
            // The reflections square the elements, which must then stay within range.
            let mut q = (&matrix / matrix.amax().max(f64::MIN_POSITIVE)).qr().q();
            // After a column that starts with −0, nalgebra's own R has the wrong signs for its Q.
            let mut r = q.transpose() * matrix;
            make_diagonal_positive(&mut q, &mut r);
            Ok([q, r.upper_triangle()])
        };
        let (batch, [rows, columns]) = matrices(self).context("qr")?;
        let rank = rows.min(columns);
        for_each_matrix([self], &batch, [&[rows, rank], &[rank, columns]], &factorise).map(Into::into).context("qr")
    }

    fn sign_and_size(&self) -> Result<(Tensor, Tensor)> {
        let from_pivots = |[matrix]: [Matrix; 1]| {
            let factors = matrix.lu();
            let pivots = factors.u().diagonal();
            let sign = factors.p().determinant::<f64>() * pivots.iter().map(|pivot| pivot.signum()).product::<f64>();
            let size = pivots.iter().fold(0.0, |size, pivot| size + pivot.abs().ln());
            Ok([if size > f64::NEG_INFINITY { sign } else { 0.0 }, size].map(|value| Matrix::from_element(1, 1, value)))
        };
        for_each_matrix([self], &square_matrices(self)?.0, [&[], &[]], &from_pivots).map(Into::into)
    }

    /// `solve` overwrites the right side, and tells whether the matrix was regular.
    fn solve_by(&self, right: &Tensor, solve: fn(Matrix, &mut Matrix) -> bool) -> Result<Tensor> {
        if right.rank() == 1 {
            return self.solve_by(&right.unsqueeze(1)?, solve)?.squeeze(-1);
        }
        Tensor::common_dtype([self, right])?;
        let (own_batch, side) = square_matrices(self)?;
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
        let work = |[matrix, mut right]: [Matrix; 2]| {
            ensure!(solve(matrix, &mut right), Numerical, "it is singular");
            Ok([right])
        };
        for_each_matrix([self, right], &own_batch.broadcast(other_batch)?, [&[side, columns]], &work).map(|[x]| x)
    }
}

/// The mean of a matrix and its transpose, or an error if they differ by more than rounding.
/// Turns rows of `right` round, and with them the columns of `left`, so that their product stays.
fn make_diagonal_positive(left: &mut Matrix, right: &mut Matrix) {
    for index in 0..right.nrows() {
        if right[(index, index)] < 0.0 {
            left.column_mut(index).neg_mut();
            right.row_mut(index).neg_mut();
        }
    }
}

fn symmetric(matrix: Matrix) -> Result<Matrix> {
    let (symmetric, largest) = (matrix.symmetric_part(), matrix.amax());
    let asymmetry = (matrix - &symmetric).amax();
    ensure!(asymmetry <= ASYMMETRY * largest, Numerical, "it is not symmetric: an element is {asymmetry:e} off");
    Ok(symmetric)
}
