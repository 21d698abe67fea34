//! A strided matrix over a slice.

use std::ops::Range;

use super::halves::Source;
use super::simd::prelude::*;
use super::walk::Walk;
use crate::{Float, Result, ensure, located, with_simd};

/// A borrowed matrix with any strides, as [`gemm`](super::gemm) reads it.
#[derive(Clone, Copy, Debug)]
pub struct Matrix<'a, T> {
    pub(crate) data: Source<'a, T>,
    pub(crate) offset: isize,
    pub(crate) rows: usize,
    pub(crate) columns: usize,
    pub(crate) row_stride: isize,
    pub(crate) column_stride: isize,
}

#[located]
impl<'a, T: Float> Matrix<'a, T> {
    /// The matrix whose rows follow each other in `data`.
    pub fn row_major(data: &'a [T], [rows, columns]: [usize; 2]) -> Result<Self> {
        Self::strided(data, [rows, columns], [columns, 1])
    }

    /// The matrix whose element (i, j) is `data[i * strides[0] + j * strides[1]]`.
    pub fn strided(data: &'a [T], [rows, columns]: [usize; 2], strides: [usize; 2]) -> Result<Self> {
        ensure_fits(data.len(), [rows, columns], strides)?;
        let data = Source::Plain(data);
        Ok(Self { data, offset: 0, rows, columns, row_stride: strides[0] as isize, column_stride: strides[1] as isize })
    }

    /// The transpose, without a copy.
    #[must_use]
    pub fn transposed(self) -> Self {
        let Self { rows, columns, row_stride, column_stride, .. } = self;
        Self { rows: columns, columns: rows, row_stride: column_stride, column_stride: row_stride, ..self }
    }

    /// Copies the matrix into rows that start `out_stride` apart, on this thread. A transposed one moves in
    /// squares of whole vectors.
    pub fn copy_to(self, out: &mut [T], out_stride: usize) -> Result<()> {
        ensure_fits(out.len(), [self.rows, self.columns], [out_stride, 1])?;
        self.copy_rows(out, out_stride);
        Ok(())
    }

    pub(super) fn copy_rows(self, out: &mut [T], out_stride: usize) {
        match self.data {
            Source::Plain(data) => with_simd!(simd => self.copy_with(simd, data, out, out_stride)),
            Source::Half(..) => self.widen_rows(out, out_stride),
        }
    }

    /// Halves are widened along the axis on which they lie together. If that runs down the columns, strips of them are
    /// then transposed like any matrix.
    fn widen_rows(self, out: &mut [T], out_stride: usize) {
        const STRIP: [usize; 2] = [256, 16];
        if self.row_stride != 1 || self.column_stride == 1 {
            let walk = Walk::new([(self.columns, self.column_stride)], 0);
            for (row, out) in out.chunks_mut(out_stride.max(1)).take(self.rows).enumerate() {
                self.data.read(&walk, self.position(row, 0), 0, &mut out[..self.columns]);
            }
            return;
        }
        let mut spare = [T::zero(); STRIP[0] * STRIP[1]];
        for left in (0..self.columns).step_by(STRIP[1]) {
            for top in (0..self.rows).step_by(STRIP[0]) {
                let strip = self.block(top..self.rows.min(top + STRIP[0]), left..self.columns.min(left + STRIP[1]));
                strip.transposed().widen_rows(&mut spare, STRIP[0]);
                let wide = Matrix { data: Source::Plain(&spare), offset: 0, column_stride: STRIP[0] as isize, ..strip };
                wide.copy_rows(&mut out[top * out_stride + left..], out_stride);
            }
        }
    }

    /// The elements, if each row lies together and needs no widening.
    #[inline(always)]
    pub(super) fn plain_rows(&self) -> Option<&'a [T]> {
        if let (Source::Plain(data), 1) = (self.data, self.column_stride) { Some(data) } else { None }
    }

    #[inline(always)]
    pub(crate) fn block(self, rows: Range<usize>, columns: Range<usize>) -> Self {
        Self { offset: self.position(rows.start, columns.start), rows: rows.len(), columns: columns.len(), ..self }
    }

    #[inline(always)]
    pub(super) fn position(&self, row: usize, column: usize) -> isize {
        self.offset + row as isize * self.row_stride + column as isize * self.column_stride
    }

    #[inline(always)]
    fn copy_with<S: Simd>(self, simd: S, data: &[T], out: &mut [T], out_stride: usize) {
        let lanes = T::Native::<S>::LEN;
        let (mut whole_rows, whole_columns) = (0, self.columns - self.columns % lanes);
        if self.column_stride == 1 {
            whole_rows = self.rows;
            for row in 0..self.rows {
                let from = &data[self.position(row, 0) as usize..][..whole_columns];
                let to = &mut out[row * out_stride..][..whole_columns];
                for (to, from) in to.chunks_exact_mut(lanes).zip(from.chunks_exact(lanes)) {
                    T::Native::<S>::from_slice(simd, from).store_slice(to);
                }
            }
        } else if self.row_stride == 1 {
            whole_rows = self.rows - self.rows % lanes;
            for left in (0..whole_columns).step_by(lanes) {
                for top in (0..whole_rows).step_by(lanes) {
                    self.transpose_square(simd, data, [top, left], &mut out[top * out_stride + left..], out_stride);
                }
            }
        }
        for row in if whole_columns == self.columns { whole_rows } else { 0 }..self.rows {
            for column in if row < whole_rows { whole_columns } else { 0 }..self.columns {
                out[row * out_stride + column] = data[self.position(row, column) as usize];
            }
        }
    }

    /// A perfect shuffle of n vectors of n lanes, done log₂ n times, is their transposition.
    #[inline(always)]
    fn transpose_square<S: Simd>(
        &self,
        simd: S,
        data: &[T],
        [top, left]: [usize; 2],
        out: &mut [T],
        out_stride: usize,
    ) {
        let lanes = T::Native::<S>::LEN;
        let mut vectors = [T::Native::<S>::splat(simd, T::zero()); 16];
        for (column, vector) in vectors[..lanes].iter_mut().enumerate() {
            let start = self.position(top, left + column) as usize;
            *vector = T::Native::<S>::from_slice(simd, &data[start..start + lanes]);
        }
        for _ in 0..lanes.ilog2() {
            let before = vectors;
            for pair in 0..lanes / 2 {
                (vectors[2 * pair], vectors[2 * pair + 1]) = before[pair].interleave(before[pair + lanes / 2]);
            }
        }
        for (row, vector) in vectors[..lanes].iter().enumerate() {
            vector.store_slice(&mut out[row * out_stride..][..lanes]);
        }
    }
}

pub(super) fn ensure_fits(len: usize, shape: [usize; 2], strides: [usize; 2]) -> Result<()> {
    let reach = |axis: usize| (shape[axis] - 1).saturating_mul(strides[axis]);
    ensure!(
        shape.contains(&0) || reach(0).saturating_add(reach(1)) < len,
        Shape,
        "a matrix of shape {shape:?} and strides {strides:?} does not fit in {len} elements"
    );
    Ok(())
}
