//! Adding rows at indices that may repeat.
//!
//! A running total in `f32` stops growing once its terms fall below its last bit, so totals that may have many terms are
//! kept in `f64` and rounded once. The scratch for that is bounded by the number of indices, however large the target is.

use super::walk::BLOCK;
use crate::memory::Buffer;
use crate::{DType, Number, Result};

/// This many terms can be added in `f32` within a few units of the last place.
const FEW_TERMS: usize = 16;

/// Scratch for this many totals in `f64` is cheap, and stays in the second-level cache.
pub(crate) const SMALL_SCRATCH: usize = 1 << 17;

/// Whether totals of up to `terms` terms must be kept in `f64`.
pub(crate) fn needs_f64_totals(dtype: DType, terms: usize) -> bool {
    (dtype == DType::F32 && terms > FEW_TERMS) || (dtype.is_half() && terms > 1)
}

/// Adds row `i` of `values` to row `indices[i]` of `target`, in the target's own type.
pub(crate) fn add_rows<T: Number>(target: &mut [T], indices: &[i64], values: &[T]) {
    let width = values.len() / indices.len();
    for (&index, row) in indices.iter().zip(values.chunks(width)) {
        let totals = &mut target[index as usize * width..];
        totals.iter_mut().zip(row).for_each(|(total, &value)| *total = total.plus(value));
    }
}

/// [`add_rows`] with totals in `f64`. The dense and the sorted path add in the same order, so they give the same bits.
pub(crate) fn add_rows_in_f64<T: Number>(target: &mut [T], indices: &[i64], values: &[T]) -> Result<()> {
    let width = values.len() / indices.len();
    let (first, last) = indices.iter().fold((i64::MAX, 0), |(first, last), &index| (first.min(index), last.max(index)));
    let span = &mut target[first as usize * width..(last as usize + 1) * width];
    let rows = indices.iter().map(|&index| (index - first) as usize * width).zip(values.chunks(width));
    let is_compact = span.len() <= (2 * indices.len()).max(SMALL_SCRATCH.min(8 * values.len()));
    if !is_compact {
        return add_sorted(target, indices, values);
    }
    let mut totals = Buffer::<f64>::dirty(span.len())?;
    widen(&mut totals, span);
    rows.for_each(|(start, row)| add_row(&mut totals[start..], row));
    narrow(span, &totals);
    Ok(())
}

/// Sorting brings the terms of each row together, so a block of totals is all the scratch that the values need.
fn add_sorted<T: Number>(target: &mut [T], indices: &[i64], values: &[T]) -> Result<()> {
    let width = values.len() / indices.len();
    let mut terms = Buffer::<[usize; 2]>::dirty(indices.len())?;
    terms.iter_mut().zip(indices).zip(0..).for_each(|((term, &index), row)| *term = [index as usize, row]);
    terms.sort_unstable();
    let mut totals = [0.0; BLOCK];
    for terms in terms.chunk_by(|[index, _], [other, _]| index == other) {
        let row = &mut target[terms[0][0] * width..][..width];
        for (block, column) in row.chunks_mut(BLOCK).zip((0..).step_by(BLOCK)) {
            let totals = &mut totals[..block.len()];
            widen(totals, block);
            terms.iter().for_each(|[_, row]| add_row(totals, &values[row * width + column..]));
            narrow(block, totals);
        }
    }
    Ok(())
}

fn widen<T: Number>(totals: &mut [f64], values: &[T]) {
    totals.iter_mut().zip(values).for_each(|(total, value)| *total = value.as_f64());
}

fn add_row<T: Number>(totals: &mut [f64], row: &[T]) {
    totals.iter_mut().zip(row).for_each(|(total, value)| *total += value.as_f64());
}

fn narrow<T: Number>(values: &mut [T], totals: &[f64]) {
    values.iter_mut().zip(totals).for_each(|(value, &total)| *value = T::from_f64(total));
}
