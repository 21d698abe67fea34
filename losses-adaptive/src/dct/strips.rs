//! Bringing the lines along each axis side by side into panels, one cache-sized strip at a time.

use tensor_core::cpu::prefetch;
use tensor_core::cpu::{Matrix, parallel};
use tensor_core::memory::Buffer;
use tensor_core::{Float, Result, Tensor, with_arithmetic};

use super::direction::Direction;
use super::panel::{Panel, panel_width};
use super::plan::Plan;
use crate::blocks::{Blocks, overwrite};

/// The most panels in a strip. Its rows are then long enough to be prefetched.
const PANELS: usize = 9;
/// How far the prefetching runs ahead of the copying.
const ROWS_AHEAD: usize = 4;
/// A slab of about this many bytes stays in the second-level cache while all of its axes are transformed.
const SLAB_BYTES: usize = 1 << 18;

/// `x` must not be empty. The axes must ascend and have lengths of at least 2.
pub(super) fn transform<T: Float>(x: Tensor, axes: &[usize], direction: Direction) -> Result<Tensor> {
    let passes = axes.iter().map(|&axis| Pass::<T>::new(&x.shape()[axis..], direction)).collect::<Result<Vec<_>>>()?;
    let is_outer = |pass: &Pass<T>| !pass.transposes() && pass.matrix_len() * size_of::<T>() > SLAB_BYTES;
    let (outer, inner) = passes.split_at(passes.partition_point(is_outer));
    // Lanes past the last line keep old values, which reach no other lane.
    let make_scratch = || Buffer::<T>::zeroed(passes.iter().map(Pass::scratch_len).max().unwrap_or(0));
    overwrite(x, |mut source, out| {
        outer.iter().try_for_each(|pass| {
            let (blocks, source) = (pass.blocks(out.len()), source.take());
            parallel::try_for_each_with(blocks.split(Some(out)).enumerate(), make_scratch, |scratch, (block, out)| {
                pass.transform_block(blocks, block, source, out, scratch);
                Ok(())
            })
        })?;
        let Some(first) = inner.first() else { return Ok(()) };
        let slab_len = (SLAB_BYTES / size_of::<T>()).next_multiple_of(first.step_len());
        parallel::try_for_each_with(out.chunks_mut(slab_len).enumerate(), make_scratch, |scratch, (slab, out)| {
            // The last axis reads memory in order, and leaves the slab in the cache for the others.
            let mut source = source.map(|x| &x[slab * slab_len..][..out.len()]);
            inner.iter().rev().try_for_each(|pass| pass.transform_slab(source.take(), out, scratch))
        })
    })
}

/// The transform down the columns of a stack of `length` by `inner` matrices. Without a source, it works in place.
struct Pass<T: Float> {
    plan: Plan<T>,
    length: usize,
    inner: usize,
}

impl<T: Float> Pass<T> {
    /// For the first axis of `shape`.
    fn new(shape: &[usize], direction: Direction) -> Result<Self> {
        Ok(Self { plan: Plan::new(shape[0], direction)?, length: shape[0], inner: shape[1..].iter().product() })
    }

    /// Whether too few lines lie side by side. A strip is then the transpose of as many matrices as a panel has lanes,
    /// and otherwise some columns of one matrix.
    fn transposes(&self) -> bool {
        2 * self.inner <= panel_width::<T>()
    }

    fn matrix_len(&self) -> usize {
        self.length * self.inner
    }

    /// The elements that are best transformed together.
    fn step_len(&self) -> usize {
        self.matrix_len() * if self.transposes() { panel_width::<T>() } else { 1 }
    }

    /// The distance between the rows of a strip. An odd number of panels spreads them over the cache.
    fn stride(&self) -> usize {
        let panels =
            if self.transposes() { self.inner } else { self.inner.div_ceil(panel_width::<T>()).min(PANELS) | 1 };
        panels * panel_width::<T>()
    }

    /// A strip and one more panel.
    fn scratch_len(&self) -> usize {
        self.length * (self.stride() + panel_width::<T>())
    }

    fn blocks(&self, len: usize) -> Blocks {
        Blocks { len, row_len: self.inner, height: self.length, width: self.stride() }
    }

    fn transform_slab(&self, source: Option<&[T]>, out: &mut [T], scratch: &mut [T]) -> Result<()> {
        if !self.transposes() {
            source.into_iter().for_each(|source| out.copy_from_slice(source));
            out.chunks_mut(self.matrix_len()).try_for_each(|matrix| self.transform_matrix(matrix, scratch))?;
            return Ok(());
        }
        let (lanes, matrix_len) = (panel_width::<T>(), self.matrix_len());
        for (out, start) in out.chunks_mut(self.step_len()).zip((0..).step_by(self.step_len())) {
            let (from, count) = (source.map_or(&*out, |x| &x[start..][..out.len()]), out.len() / matrix_len);
            Matrix::row_major(from, [count, matrix_len])?.transposed().copy_to(scratch, lanes)?;
            self.transform_strip(scratch, self.stride());
            Matrix::strided(scratch, [count, matrix_len], [1, lanes])?.copy_to(out, matrix_len)?;
        }
        Ok(())
    }

    /// Whole panels are transformed where they lie.
    fn transform_matrix(&self, matrix: &mut [T], scratch: &mut [T]) -> Result<()> {
        let (whole, rest) = (self.inner - self.inner % panel_width::<T>(), self.inner % panel_width::<T>());
        self.transform_panels(Panel { data: matrix, stride: self.inner }, whole, scratch);
        if rest > 0 {
            Matrix::strided(&matrix[whole..], [self.length, rest], [self.inner, 1])?.copy_to(scratch, self.stride())?;
            self.transform_strip(scratch, rest);
            Matrix::strided(scratch, [self.length, rest], [self.stride(), 1])?
                .copy_to(&mut matrix[whole..], self.inner)?;
        }
        Ok(())
    }

    fn transform_block(
        &self,
        blocks: Blocks,
        block: usize,
        source: Option<&[T]>,
        mut out: Vec<&mut [T]>,
        scratch: &mut [T],
    ) {
        let (rows, columns) = blocks.extent(block);
        let input = |row: usize| source.map_or(&*out[row], |x| &x[(rows.start + row) * self.inner..][columns.clone()]);
        for (row, to) in scratch.chunks_mut(blocks.width).take(self.length).enumerate() {
            prefetch(input((row + ROWS_AHEAD).min(self.length - 1)));
            to[..columns.len()].copy_from_slice(input(row));
        }
        self.transform_strip(scratch, columns.len());
        for (row, from) in scratch.chunks(blocks.width).take(self.length).enumerate() {
            prefetch(out[(row + ROWS_AHEAD).min(self.length - 1)]);
            out[row].copy_from_slice(&from[..columns.len()]);
        }
    }

    fn transform_strip(&self, scratch: &mut [T], lines: usize) {
        let (strip, spare) = scratch.split_at_mut(self.length * self.stride());
        self.transform_panels(Panel { data: strip, stride: self.stride() }, lines, spare);
    }

    fn transform_panels(&self, Panel { data, stride }: Panel<T>, lines: usize, spare: &mut [T]) {
        with_arithmetic!(simd => for left in (0..lines).step_by(panel_width::<T>()) {
            let mut spare = Panel { data: &mut *spare, stride: panel_width::<T>() };
            Panel { data: &mut data[left..], stride }.transform(simd, &self.plan, &mut spare);
        });
    }
}
