//! Ops that treat each line along one axis as a whole: sorting, searching and running sums.

use std::cmp::Ordering;
use std::ops::Range;

use crate::cpu::parallel::{self, GRAIN};
use crate::cpu::walk::Walk;
use crate::cuda::kernels;
use crate::element::is_nan;
use crate::memory::Buffer;
use crate::{Axis, Context, Element, Number, Result, Tensor, ensure, located, with_element, with_float};

/// The direction of a sort. NaN counts as larger than every number, and equal elements keep their order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// The smallest first.
    Ascending,
    /// The largest first.
    Descending,
}

#[located]
impl Tensor {
    /// The sorted values along `axis`, and their indices.
    pub fn sort(&self, axis: impl Axis, order: Order) -> Result<(Tensor, Tensor)> {
        self.length(axis).and_then(|length| self.top_k(axis, length, order)).context("sort")
    }

    /// The first `k` values along `axis` in this order, and their indices.
    pub fn top_k(&self, axis: impl Axis, k: usize, order: Order) -> Result<(Tensor, Tensor)> {
        let indices = self.top_k_indices(axis, k, order)?;
        Ok((self.gather(axis, &indices)?, indices))
    }

    /// The indices that [`Tensor::top_k`] gives.
    pub fn top_k_indices(&self, axis: impl Axis, k: usize, order: Order) -> Result<Tensor> {
        let axis = axis.resolve(self.rank()).context("top_k")?;
        let length = self.shape()[axis];
        ensure!(k <= length, Argument, "top_k: k = {k} is more than axis {axis} of the shape {} holds", self.shape());
        self.ranked_indices(axis, 0..k, order).context("top_k")
    }

    /// The indices of the elements that a sort would put at these places.
    pub(super) fn ranked_indices(&self, axis: usize, ranks: Range<usize>, order: Order) -> Result<Tensor> {
        let (length, Range { start, end: k }) = (self.shape()[axis], ranks);
        if self.is_cuda() {
            return kernels::ranking(&self.widened()?, axis, k, order)?.narrow(axis, start..);
        }
        with_element!(self.dtype().widened(), T => map_lines(self, axis, k - start, length, |line: &[T], ranking, out| {
            let compare = |&i: &i64, &j: &i64| {
                let (a, b) = (line[i as usize], line[j as usize]);
                let ascending = a.partial_cmp(&b).unwrap_or_else(|| is_nan(a).cmp(&is_nan(b)));
                (if order == Order::Ascending { ascending } else { ascending.reverse() }).then(i.cmp(&j))
            };
            ranking.iter_mut().zip(0..).for_each(|(place, index)| *place = index);
            for (cut, end) in [(k, length), (start, k)].into_iter().filter(|&(cut, end)| 0 < cut && cut < end) {
                ranking[..end].select_nth_unstable_by(cut, compare);
            }
            ranking[start..k].sort_unstable_by(compare);
            out.copy_from_slice(&ranking[start..k]);
        }))
    }

    /// The index of the largest element along `axis`, without that axis. The first NaN or the first of ties wins.
    pub fn argmax(&self, axis: impl Axis) -> Result<Tensor> {
        axis.resolve(self.rank()).and_then(|axis| self.search(axis, Ordering::Greater)).context("argmax")
    }

    /// The index of the smallest element along `axis`, without that axis. The first NaN or the first of ties wins.
    pub fn argmin(&self, axis: impl Axis) -> Result<Tensor> {
        axis.resolve(self.rank()).and_then(|axis| self.search(axis, Ordering::Less)).context("argmin")
    }

    /// The largest elements along `axis` and their [indices](Tensor::argmax), without that axis.
    pub fn max_with_indices(&self, axis: impl Axis) -> Result<(Tensor, Tensor)> {
        let indices = self.argmax(axis)?;
        Ok((self.gather(axis, &indices.unsqueeze(axis)?)?.squeeze([axis])?, indices))
    }

    /// The smallest elements along `axis` and their [indices](Tensor::argmin), without that axis.
    pub fn min_with_indices(&self, axis: impl Axis) -> Result<(Tensor, Tensor)> {
        let indices = self.argmin(axis)?;
        Ok((self.gather(axis, &indices.unsqueeze(axis)?)?.squeeze([axis])?, indices))
    }

    /// The running sums along `axis`. Floats are added in `f64`, halves give `f32`, and other dtypes give `i64`.
    pub fn cumsum(&self, axis: impl Axis) -> Result<Tensor> {
        let axis = axis.resolve(self.rank()).context("cumsum")?;
        if self.is_cuda() {
            kernels::running_sums(&self.widened()?, axis).context("cumsum")
        } else if self.dtype().is_float() {
            with_float!(self.dtype().widened(), T => running_sums(self, axis, T::as_f64, T::from_f64))
        } else {
            with_element!(self.dtype(), T => running_sums(self, axis, T::as_i64, i64::from_i64))
        }
    }

    fn search(&self, axis: usize, better: Ordering) -> Result<Tensor> {
        ensure!(self.shape()[axis] > 0, Shape, "axis {axis} of the shape {} is empty", self.shape());
        if self.is_cuda() {
            return kernels::search(self, axis, better == Ordering::Greater);
        }
        let indices = with_element!(self.dtype().widened(), T => map_lines(self, axis, 1, 0, |line: &[T], _, out| {
            let (mut best, mut best_index) = (line[0], 0);
            for (&value, index) in line.iter().zip(0i64..) {
                if value.partial_cmp(&best).map_or(!is_nan(best), |order| order == better) {
                    (best, best_index) = (value, index);
                }
            }
            out[0] = best_index;
        }));
        indices?.squeeze(axis)
    }
}

fn running_sums<T: Element, A: Number, U: Element>(
    x: &Tensor,
    axis: usize,
    widen: impl Fn(T) -> A + Sync,
    narrow: impl Fn(A) -> U + Sync,
) -> Result<Tensor> {
    map_lines(x, axis, x.shape()[axis], 0, |line: &[T], _, out| {
        let mut total = A::default();
        for (out, &value) in out.iter_mut().zip(line) {
            total = total.plus(widen(value));
            *out = narrow(total);
        }
    })
}

/// Replaces each line along `axis` by the `out_length` values that `work` writes. `work` also gets scratch for
/// `scratch_length` indices.
fn map_lines<T: Element, U: Element>(
    x: &Tensor,
    axis: usize,
    out_length: usize,
    scratch_length: usize,
    work: impl Fn(&[T], &mut [i64], &mut [U]) + Sync,
) -> Result<Tensor> {
    let (lines, length) = (x.move_axis(axis, -1)?, x.shape()[axis]);
    let (walk, data) = (Walk::of(lines.layout()), lines.source::<T>()?);
    let shape = lines.shape().replace_axis(x.rank() - 1, &[out_length]);
    let mut out = U::output_buffer(shape.element_count()?)?;
    let lines_per_job = (GRAIN / 8).div_ceil(length.max(1));
    parallel::try_for_each_with(
        out.chunks_mut(lines_per_job * out_length.max(1)).enumerate(),
        || Ok((T::output_buffer(length)?, Buffer::dirty(scratch_length)?)),
        |(spare, scratch), (job, chunk)| {
            for (out, line) in chunk.chunks_mut(out_length).zip(job * lines_per_job..) {
                work(data.read(&walk, 0, line * length, spare), scratch, out);
            }
            Ok(())
        },
    )?;
    Tensor::from_buffer(out, shape)?.move_axis(-1, axis)
}
