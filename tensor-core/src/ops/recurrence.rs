//! Linear recurrences along an axis, of which the running product is one.

use crate::cpu::parallel::GRAIN;
use crate::cpu::rewrite;
use crate::cuda::{self, Grid};
use crate::{Axis, Context, DType, Element, Result, Tensor, located, with_float};

cuda::program! {
    static RECUR: cuda::FLOATS = [include_str!("recurrence.cu")];
}

#[located]
impl Tensor {
    /// The running products of floats along `axis`. They are taken in `f64`, and halves give `f32`.
    pub fn cumprod(&self, axis: impl Axis) -> Result<Tensor> {
        self.full_like(0.0)?.recurrence(axis, self, 1.0).context("cumprod")
    }

    /// yᵢ = `factors`ᵢ·yᵢ₋₁ + `self`ᵢ along `axis`, where y₋₁ is `start`. The factors broadcast. It is taken in `f64`, and
    /// halves give `f32`.
    pub fn recurrence(&self, axis: impl Axis, factors: &Tensor, start: f64) -> Result<Tensor> {
        let (dtype, length): (DType, _) = (Tensor::common_dtype([self, factors])?.widened(), self.length(axis)?.max(1));
        let lines = |x: &Tensor| x.widened()?.move_axis(axis, -1);
        let (mut terms, factors) = (lines(self)?, lines(&factors.expand(self.shape())?)?.contiguous()?);
        let (count, job_len) = (self.len() / length, (GRAIN / 8).next_multiple_of(length));
        with_float!(dtype, T => if self.is_cuda() {
            RECUR.kernel("recur", &factors)?.launch(Grid::cover(count), (&mut terms, &factors, count, length, start))?;
            Ok(terms)
        } else {
            let factors = factors.as_slice::<T>()?;
            let work = |job: usize, terms: &mut [T]| {
                for (terms, factors) in terms.chunks_mut(length).zip(factors[job * job_len..].chunks(length)) {
                    terms.iter_mut().zip(factors).fold(start, |last, (term, factor)| {
                        let next = factor.as_f64() * last + term.as_f64();
                        *term = T::from_f64(next);
                        next
                    });
                }
                Ok(())
            };
            Ok(rewrite(terms, job_len, &work)?.0)
        })?
        .move_axis(-1, axis)
    }
}
