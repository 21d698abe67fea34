//! Reading strided elements in order, a block at a time.

use crate::shape::{Layout, PerAxis, merge_axes};

/// The elements that kernels handle at once. A few blocks fit the first-level cache together.
pub(crate) const BLOCK: usize = 1024;

/// The storage positions of a strided sequence of elements.
pub(crate) struct Walk {
    /// The lengths and strides of the outer axes, the slowest first.
    outer: PerAxis<(usize, isize)>,
    rows: (usize, isize),
    columns: (usize, isize),
    offset: isize,
}

impl Walk {
    pub(crate) fn new(axes: impl IntoIterator<Item = (usize, isize)>, offset: isize) -> Self {
        let mut outer = merge_axes(axes);
        let columns = outer.pop().unwrap_or((1, 1));
        let rows = outer.pop().unwrap_or((1, 0));
        Self { outer, rows, columns, offset }
    }

    /// Walks `layout` in row-major order.
    pub(crate) fn of(layout: &Layout) -> Self {
        Self::new(layout.axes(), layout.offset)
    }

    /// The distance between neighbours.
    pub(crate) fn inner_stride(&self) -> usize {
        self.columns.1.unsigned_abs()
    }

    /// How far apart the elements lie, if they ascend evenly.
    pub(crate) fn spacing(&self) -> Option<usize> {
        usize::try_from(self.columns.1).ok().filter(|_| self.rows.0 == 1)
    }

    /// The position of element `index`.
    pub(crate) fn position(&self, mut index: usize) -> isize {
        let mut position = self.offset;
        for &(length, stride) in [&self.columns, &self.rows].into_iter().chain(self.outer.iter().rev()) {
            if index < length {
                return position + index as isize * stride;
            }
            position += (index % length) as isize * stride;
            index /= length;
        }
        position
    }

    /// Cuts `items`, which stand for the elements from `first` on, into evenly spaced runs, and calls `visit` with
    /// each run, the position of its first element and the stride.
    #[inline]
    pub(crate) fn runs<I>(&self, first: usize, mut items: &mut [I], mut visit: impl FnMut(&mut [I], isize, isize)) {
        let ((rows, row_stride), (columns, stride)) = (self.rows, self.columns);
        let mut index = first;
        // Dividing once a plane, and not once a row, keeps short rows cheap.
        while !items.is_empty() {
            let mut column = index % columns;
            let mut row_start = self.position(index - column);
            for _ in index / columns % rows..rows {
                let (run, rest) = items.split_at_mut(items.len().min(columns - column));
                visit(run, row_start + column as isize * stride, stride);
                (index, column, row_start, items) = (index + run.len(), 0, row_start + row_stride, rest);
                if items.is_empty() {
                    break;
                }
            }
        }
    }

    /// Fills `out` with the elements from `first` on, each position moved by `shift`.
    pub(crate) fn copy<T: Copy>(&self, data: &[T], shift: isize, first: usize, out: &mut [T]) {
        self.runs(first, out, |run, start, stride| {
            let start = start + shift;
            match stride {
                0 => run.fill(data[start as usize]),
                1 if run.len() >= 8 => run.copy_from_slice(&data[start as usize..][..run.len()]),
                _ => run.iter_mut().zip(0..).for_each(|(value, i)| *value = data[(start + i * stride) as usize]),
            }
        });
    }

    /// Like [`Walk::copy`], but borrows the elements where they lie side by side already.
    #[inline]
    pub(crate) fn read<'a, T: Copy>(&self, data: &'a [T], shift: isize, first: usize, spare: &'a mut [T]) -> &'a [T] {
        let (columns, stride) = self.columns;
        if spare.is_empty() {
            &[]
        } else if stride == 1 && first % columns + spare.len() <= columns {
            &data[(self.position(first) + shift) as usize..][..spare.len()]
        } else {
            self.copy(data, shift, first, spare);
            spare
        }
    }
}
