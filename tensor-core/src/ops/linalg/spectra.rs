//! Eigenvalues and singular values.
//!
//! Near a repeated value, nalgebra's vectors are orthonormal but lose half of their digits. So they are only the start for
//! Jacobi's rotations, which usually find nothing left to do.

use super::batch::{Matrix, for_each_matrix, matrices, square_matrices};
use super::{make_diagonal_positive, symmetric};
use crate::{Context, Result, Tensor, bail, located};

/// The iterations that each value may take. It usually takes two or three.
const MOST_ITERATIONS: usize = 100;

#[located]
impl Tensor {
    /// The eigenvalues of symmetric matrices in ascending order, and their unit eigenvectors as columns. The largest element
    /// of each vector is positive. A matrix that is not symmetric is an error.
    pub fn eigh(&self) -> Result<(Tensor, Tensor)> {
        let (batch, side) = square_matrices(self).context("eigh")?;
        for_each_matrix([self], &batch, [&[side], &[side, side]], &|[matrix]| eigh(symmetric(matrix)?))
            .map(Into::into)
            .context("eigh")
    }

    /// U, the singular values S in descending order, and Vᵀ, with U·diag(S)·Vᵀ = `self`. For m × n matrices there are min(m, n)
    /// of each. The largest element of each column of U is positive.
    pub fn svd(&self) -> Result<(Tensor, Tensor, Tensor)> {
        let (batch, [rows, columns]) = matrices(self).context("svd")?;
        let rank = rows.min(columns);
        for_each_matrix([self], &batch, [&[rows, rank], &[rank], &[rank, columns]], &|[matrix]| svd(matrix))
            .map(Into::into)
            .context("svd")
    }
}

fn eigh(matrix: Matrix) -> Result<[Matrix; 2]> {
    let Some(found) = matrix.clone().try_symmetric_eigen(f64::EPSILON, MOST_ITERATIONS * matrix.nrows()) else {
        bail!(Numerical, "it did not converge")
    };
    let mut vectors = found.eigenvectors;
    let core = diagonalise(&matrix, None, &mut vectors)?;
    let (values, order) = sorted_diagonal(&core, 1.0);
    let mut vectors = vectors.select_columns(&order);
    settle_signs(&mut vectors, None);
    Ok([values, vectors])
}

fn svd(matrix: Matrix) -> Result<[Matrix; 3]> {
    let rank = matrix.nrows().min(matrix.ncols());
    let found = matrix.clone().try_svd_unordered(true, true, 5.0 * f64::EPSILON, MOST_ITERATIONS * rank);
    let Some((mut left, mut right)) = found.and_then(|found| Some((found.u?, found.v_t?.transpose()))) else {
        bail!(Numerical, "it did not converge")
    };
    let mut core = diagonalise(&matrix, Some(&mut left), &mut right)?;
    make_diagonal_positive(&mut left, &mut core);
    let (values, order) = sorted_diagonal(&core, -1.0);
    let (mut left, mut right) = (left.select_columns(&order), right.select_columns(&order).transpose());
    settle_signs(&mut left, Some(&mut right));
    Ok([left, values, right])
}

/// Rotates pairs of columns until leftᵀ·matrix·right, which it gives, is diagonal. Without `left`, `right` serves as both.
fn diagonalise(matrix: &Matrix, mut left: Option<&mut Matrix>, right: &mut Matrix) -> Result<Matrix> {
    let mut core = left.as_deref().unwrap_or(right).transpose() * (matrix * &*right);
    let side = core.nrows();
    let noise = (4.0 * (side as f64).sqrt() * f64::EPSILON * core.amax()).max(f64::MIN_POSITIVE);
    for _ in 0..MOST_ITERATIONS {
        let mut is_diagonal = true;
        for pair @ [p, q] in (0..side).flat_map(|q| (0..q).map(move |p| [p, q])) {
            let [a, b, c, d] = [(p, p), (p, q), (q, p), (q, q)].map(|place| core[place]);
            let [b, c] = if left.is_some() { [b, c] } else { [b.midpoint(c); 2] };
            if b.abs().max(c.abs()) <= noise {
                continue;
            }
            is_diagonal = false;
            // Turning the rows by the first angle makes the block symmetric, and turning both sides by the second diagonal.
            let angle = |rise: f64, run: f64| if rise == 0.0 { 0.0 } else { (rise / run).atan() };
            let first = angle(c - b, a + d);
            let (sin, cos) = first.sin_cos();
            let second = angle(2.0 * (cos * b + sin * d), cos * (a - d) + sin * (b + c)) / 2.0;
            for (turned, angle) in
                [(Some(&mut core), second), (Some(&mut *right), second), (left.as_deref_mut(), first + second)]
            {
                turned
                    .into_iter()
                    .for_each(|matrix| rotate(matrix, pair.map(|column| column * matrix.nrows()), 1, angle));
            }
            rotate(&mut core, pair, side, first + second);
        }
        if is_diagonal {
            return Ok(core);
        }
    }
    bail!(Numerical, "it did not converge")
}

/// Rotates two columns, or two rows of a square matrix, given their first places and the step along them.
fn rotate(matrix: &mut Matrix, [p, q]: [usize; 2], step: usize, angle: f64) {
    let (sin, cos) = angle.sin_cos();
    for offset in (0..matrix.nrows()).map(|index| index * step) {
        let (x, y) = (matrix[p + offset], matrix[q + offset]);
        (matrix[p + offset], matrix[q + offset]) = (cos * x + sin * y, cos * y - sin * x);
    }
}

/// The diagonal as a column in which `sign` times the values ascend, and where each came from.
fn sorted_diagonal(core: &Matrix, sign: f64) -> (Matrix, Vec<usize>) {
    let (values, mut order) = (core.diagonal(), Vec::from_iter(0..core.nrows()));
    order.sort_by(|&a, &b| (sign * values[a]).total_cmp(&(sign * values[b])));
    (Matrix::from_fn(order.len(), 1, |row, _| values[order[row]]), order)
}

/// Turns each column whose largest element is negative round, together with its row of `rows`.
fn settle_signs(columns: &mut Matrix, mut rows: Option<&mut Matrix>) {
    for (index, mut column) in columns.column_iter_mut().enumerate() {
        if column[column.iamax()] < 0.0 {
            column.neg_mut();
            rows.iter_mut().for_each(|rows| rows.row_mut(index).neg_mut());
        }
    }
}
