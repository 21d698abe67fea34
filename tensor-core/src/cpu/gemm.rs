//! The matrix product.
//!
//! It is written here, and not taken from a library, so that its scratch is on the ledger, can be refused and is
//! gone when it returns.
//!
//! The output is cut into tiles, one job each. A job copies a slab of `b` into panels that stay in the second-level
//! cache, and runs six rows of `a` at a time over them with the sums in registers. The order of each element's sum
//! depends on the depth alone, so the tiles may follow the number of threads without changing a bit.

use std::array;

use super::halves::{Sink, Source};
use super::matrix::{Matrix, ensure_fits};
use super::parallel;
use super::simd::{Arithmetic, Vector};
use crate::memory::Buffer;
use crate::{Float, Result, ensure, located, with_arithmetic};

/// Rows of sums in registers. Six rows of two or four vectors leave registers for a row of `b` and a value of `a`.
const ROWS: usize = 6;
/// Terms of each sum in one slab. Six rows of `a` this long stay in the first-level cache.
const SLAB_DEPTH: usize = 512;
/// The bytes in a row of a slab, which makes a slab 256 KiB.
const SLAB_ROW_BYTES: usize = 512;
/// Rows of a strided `a` that are copied at once: whole register blocks, and whole squares of a transposition.
const BAND: usize = 48;
/// Deeper products are halved and added, which keeps long sums accurate.
const MOST_DEPTH: usize = 1 << 14;
/// Multiplications that make a job worth waking a thread for.
const JOB_WORK: usize = 1 << 21;

/// What [`gemm`] does with the old contents of its output.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Store {
    /// They are never read.
    Replace,
    /// The product is added to them.
    Add,
}

/// Stores the product `a · b` in rows of `out` that start `out_stride` apart.
#[located]
pub fn gemm<T: Float>(out: &mut [T], out_stride: usize, a: Matrix<T>, b: Matrix<T>, store: Store) -> Result<()> {
    let (rows, depth, columns) = (a.rows, a.columns, b.columns);
    ensure!(depth == b.rows, Shape, "cannot multiply a {rows}×{depth} matrix by a {}×{columns} one", b.rows);
    ensure!(out_stride >= columns, Shape, "rows of {columns} elements cannot start {out_stride} apart");
    ensure_fits(out.len(), [rows, columns], [out_stride, 1])?;
    if rows == 0 || columns == 0 {
        Ok(())
    } else if columns == 1 && rows > 1 && out_stride == 1 {
        // A single column would use one lane of each vector; as a row it uses all.
        gemm(out, rows, b.transposed(), a.transposed(), store)
    } else if depth > MOST_DEPTH {
        multiply_in_two(out, out_stride, a, b, store)
    } else if let (Source::Plain(left), Source::Plain(right), ..=256) =
        (a.data, b.data, (rows * columns).saturating_mul(depth))
    {
        multiply_directly(out, out_stride, [(a, left), (b, right)], store);
        Ok(())
    } else {
        multiply_tiles(out, out_stride, a, b, store)
    }
}

/// [`gemm`] into contiguous rows that may be halves. Those are summed in `T` a block at a time, and rounded once.
pub(crate) fn gemm_into<T: Float>(out: Sink<T>, a: Matrix<T>, b: Matrix<T>) -> Result<()> {
    const BLOCK: [usize; 2] = [8 * BAND, 512];
    let (depth, columns) = (a.columns, b.columns);
    if let Sink::Plain(out) = out {
        return gemm(out, columns, a, b, Store::Replace);
    }
    let width = columns.min(BLOCK[1]);
    let make_scratch = || Buffer::dirty((a.rows.min(BLOCK[0]) + 1) * width);
    parallel::try_for_each_with(out.chunks(BLOCK[0] * columns).enumerate(), make_scratch, |scratch, (band, mut out)| {
        let (rows, (spare, sums)) = (out.len() / columns, scratch.split_at_mut(width));
        for left in (0..columns).step_by(width) {
            let (top, right) = (band * BLOCK[0], columns.min(left + width));
            gemm(sums, width, a.block(top..top + rows, 0..depth), b.block(0..depth, left..right), Store::Replace)?;
            for (sums, start) in sums.chunks(width).zip((0..rows).map(|row| row * columns)) {
                out.fill(start + left..start + right, spare, |out| out.copy_from_slice(&sums[..out.len()]));
            }
        }
        Ok(())
    })
}

fn multiply_in_two<T: Float>(out: &mut [T], out_stride: usize, a: Matrix<T>, b: Matrix<T>, store: Store) -> Result<()> {
    let (rows, depth, columns) = (a.rows, a.columns, b.columns);
    let half = (depth / 2).next_multiple_of(SLAB_DEPTH);
    let mut later = Buffer::dirty(rows * columns)?;
    let (first, second) = parallel::join(
        || gemm(out, out_stride, a.block(0..rows, 0..half), b.block(0..half, 0..columns), store),
        || gemm(&mut later, columns, a.block(0..rows, half..depth), b.block(half..depth, 0..columns), Store::Replace),
    );
    first.and(second)?;
    for (out, later) in out.chunks_mut(out_stride).zip(later.chunks(columns)) {
        out.iter_mut().zip(later).for_each(|(out, &later)| *out += later);
    }
    Ok(())
}

/// For tiny matrices, copying would cost more than the product.
fn multiply_directly<T: Float>(out: &mut [T], out_stride: usize, factors: [(Matrix<T>, &[T]); 2], store: Store) {
    let [(a, left), (b, right)] = factors;
    for (row, out) in out.chunks_mut(out_stride).take(a.rows).enumerate() {
        for (column, out) in out[..b.columns].iter_mut().enumerate() {
            let term = |k| left[a.position(row, k) as usize] * right[b.position(k, column) as usize];
            let start = if store == Store::Add { *out } else { T::zero() };
            *out = (0..a.columns).fold(start, |sum, k| sum + term(k));
        }
    }
}

fn multiply_tiles<T: Float>(out: &mut [T], out_stride: usize, a: Matrix<T>, b: Matrix<T>, store: Store) -> Result<()> {
    let (rows, depth, columns) = (a.rows, a.columns, b.columns);
    let threads = parallel::threads().min((rows * columns).saturating_mul(depth) / JOB_WORK).max(1);
    // Each row of tiles copies `b` again, so the columns are shared out first, in a multiple of the threads.
    let slab_width = SLAB_ROW_BYTES / size_of::<T>();
    let width =
        columns.div_ceil(columns.div_ceil(slab_width).next_multiple_of(threads)).next_multiple_of(slab_width / 2);
    let across = columns.div_ceil(width);
    let down = if across.is_multiple_of(threads) { 1 } else { threads };
    // The cap bounds the lists of rows below.
    let height = rows.div_ceil(down).next_multiple_of(ROWS).min(32 * BAND);

    let mut bands = out.chunks_mut(height * out_stride);
    let mut pending = Vec::new().into_iter();
    let tiles = (0..rows.div_ceil(height) * across).map(move |tile| {
        let (top, left) = (tile / across * height, tile % across * width);
        let bottom = rows.min(top + height);
        if left == 0 {
            let mut lists: Vec<Vec<&mut [T]>> = (0..across).map(|_| Vec::with_capacity(bottom - top)).collect();
            for row in bands.next().unwrap_or_default().chunks_mut(out_stride).take(bottom - top) {
                lists.iter_mut().zip(row[..columns].chunks_mut(width)).for_each(|(list, part)| list.push(part));
            }
            pending = lists.into_iter();
        }
        let out = pending.next().unwrap_or_default();
        (out, a.block(top..bottom, 0..depth), b.block(0..depth, left..columns.min(left + width)))
    });

    let slab_depth = depth.min(SLAB_DEPTH);
    let band_len = if a.plain_rows().is_some() { 0 } else { BAND * slab_depth };
    let make_scratch = || Buffer::dirty(width * slab_depth + band_len);
    parallel::with_threads(threads, || {
        parallel::try_for_each_with(tiles, make_scratch, |scratch, (mut out, a, b)| {
            let (slab, band) = scratch.split_at_mut(width * slab_depth);
            with_arithmetic!(simd => multiply_tile(simd, &mut out, a, b, store, slab, band));
            Ok(())
        })
    })
}

#[inline(always)]
fn multiply_tile<S: Arithmetic, T: Float>(
    simd: S,
    out: &mut [&mut [T]],
    a: Matrix<T>,
    b: Matrix<T>,
    store: Store,
    slab: &mut [T],
    band: &mut [T],
) {
    let lanes = S::Vector::<T>::LEN;
    let panel_width = lanes * S::REGISTERS / 8;
    for start in (0..a.columns).step_by(SLAB_DEPTH) {
        let terms = start..a.columns.min(start + SLAB_DEPTH);
        let (depth, store) = (terms.len(), if start == 0 { store } else { Store::Add });
        for left in (0..b.columns).step_by(panel_width) {
            let width = panel_width.min(b.columns - left);
            let panel = &mut slab[left * depth..][..width.next_multiple_of(lanes) * depth];
            if !width.is_multiple_of(lanes) {
                panel.fill(T::zero());
            }
            b.block(terms.clone(), left..left + width).copy_rows(panel, width.next_multiple_of(lanes));
        }
        for (out, top) in out.chunks_mut(BAND).zip((0..).step_by(BAND)) {
            let mut a = a.block(top..top + out.len(), terms.clone());
            let data = match a.plain_rows() {
                Some(data) => data,
                None => {
                    a.copy_rows(band, depth);
                    a = Matrix { offset: 0, row_stride: depth as isize, column_stride: 1, ..a };
                    &*band
                }
            };
            for (out, top) in out.chunks_mut(ROWS).zip((0..).step_by(ROWS)) {
                // A short last block repeats its last row, and the repeats are not stored.
                let rows = array::from_fn(|i| &data[a.position(top + i.min(out.len() - 1), 0) as usize..][..depth]);
                for left in (0..b.columns).step_by(panel_width) {
                    let panel = &slab[left * depth..];
                    match panel_width.min(b.columns - left).div_ceil(lanes) {
                        1 => multiply_block::<S, T, 1>(simd, out, left, rows, panel, store),
                        2 => multiply_block::<S, T, 2>(simd, out, left, rows, panel, store),
                        3 => multiply_block::<S, T, 3>(simd, out, left, rows, panel, store),
                        _ => multiply_block::<S, T, 4>(simd, out, left, rows, panel, store),
                    }
                }
            }
        }
    }
}

/// The product of six rows and a panel that is `VECTORS` vectors wide, stored from column `left` on.
#[inline(always)]
fn multiply_block<S: Arithmetic, T: Float, const VECTORS: usize>(
    simd: S,
    out: &mut [&mut [T]],
    left: usize,
    mut rows: [&[T]; ROWS],
    panel: &[T],
    store: Store,
) {
    let (lanes, depth) = (S::Vector::<T>::LEN, rows[0].len());
    for row in &mut rows {
        *row = &row[..depth];
    }
    let zero = S::Vector::<T>::splat(simd, T::zero());
    let mut sums = [[zero; VECTORS]; ROWS];
    for (k, panel_row) in (0..depth).zip(panel.chunks_exact(VECTORS * lanes)) {
        let mut vectors = [zero; VECTORS];
        for v in 0..VECTORS {
            vectors[v] = S::Vector::<T>::from_slice(simd, &panel_row[v * lanes..][..lanes]);
        }
        for i in 0..ROWS {
            let factor = S::Vector::<T>::splat(simd, rows[i][k]);
            for v in 0..VECTORS {
                sums[i][v] = factor.mul_add(vectors[v], sums[i][v]);
            }
        }
    }
    // With constant bounds the sums go from their registers straight to the output.
    if let Some(out) = out.first_chunk_mut::<ROWS>().filter(|out| out[0].len() >= left + VECTORS * lanes) {
        for i in 0..ROWS {
            let out = &mut out[i][left..left + VECTORS * lanes];
            for v in 0..VECTORS {
                let out = &mut out[v * lanes..][..lanes];
                let old = if store == Store::Add { S::Vector::<T>::from_slice(simd, out) } else { zero };
                (old + sums[i][v]).store_slice(out);
            }
        }
        return;
    }
    for (out, sums) in out.iter_mut().zip(sums) {
        for (out, sum) in out[left..].chunks_mut(lanes).zip(sums) {
            for (out, &sum) in out.iter_mut().zip(sum.as_slice()) {
                *out = sum + if store == Store::Add { *out } else { T::zero() };
            }
        }
    }
}
