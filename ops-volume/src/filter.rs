//! Weighted sums of neighbours along one axis, with zeros past its ends.

use tensor_core::cpu::parallel;
use tensor_core::cuda::{self, Grid};
use tensor_core::memory::Buffer;
use tensor_core::{Float, Result, Tensor, with_float, with_simd};

/// The elements of a job, whose sums stay in the first-level cache.
const JOB: usize = 1 << 12;

cuda::program! {
    static FILTER: cuda::FLOATS = [include_str!("filter.cu")];
}

/// yᵢ = Σ taps\[radius + s\]·xᵢ₊ₛ for |s| ≤ `radius`. Without `taps`, all are 1.
pub(crate) fn filter(x: &Tensor, axis: usize, radius: usize, taps: Option<&Tensor>) -> Result<Tensor> {
    let (x, length, inner) = (x.contiguous()?, x.shape()[axis], x.shape()[axis + 1..].iter().product::<usize>());
    if x.is_cuda() {
        let mut y = cuda::dirty(x.shape(), x.dtype(), x.device())?;
        FILTER
            .kernel("filter", &x)?
            .launch(Grid::cover(x.len()), (&mut y, &x, taps, radius, length, inner, x.len()))?;
        return Ok(y);
    }
    with_float!(x.dtype(), T => {
        let taps = taps.map(Tensor::as_slice::<T>).transpose()?;
        Tensor::from_buffer(on_cpu(x.as_slice()?, [length, inner], radius, taps)?, x.shape())
    })
}

fn on_cpu<T: Float>(x: &[T], [length, inner]: [usize; 2], radius: usize, taps: Option<&[T]>) -> Result<Buffer<T>> {
    let (mut y, block, reach) = (Buffer::dirty(x.len())?, length * inner, radius.min(length.saturating_sub(1)));
    parallel::for_each(y.chunks_mut(JOB).enumerate(), |(job, y)| {
        let (first, end) = (job * JOB, job * JOB + y.len());
        y.fill(T::zero());
        with_simd!(_ => for start in (first - first % block..end).step_by(block) {
            for tap in radius - reach..radius + reach + 1 {
                let (behind, ahead) = (radius.saturating_sub(tap) * inner, tap.saturating_sub(radius) * inner);
                let (from, to, weight) = (first.max(start + behind), end.min(start + block - ahead), taps.map_or(T::one(), |taps| taps[tap]));
                if from < to {
                    for (y, &x) in y[from - first..to - first].iter_mut().zip(&x[from + ahead - behind..]) {
                        *y += weight * x;
                    }
                }
            }
        });
    });
    Ok(y)
}
