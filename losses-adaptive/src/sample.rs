//! Drawing from the general loss's distribution.

use std::f64::consts::{PI, SQRT_2};

use tensor_core::cpu::parallel;
use tensor_core::memory::Buffer;
use tensor_core::{Context, Element, RandomStream, Result, Tensor, located, with_float};

use crate::family::exact::Alpha;
use crate::fused::cuda;
use crate::general::{ensure_valid_alpha, ensure_valid_scale};

/// Draws that make a job.
const JOB: usize = 1 << 10;

/// One draw for each element of `alpha` and `scale`, broadcast, from the density that is proportional to
/// exp(−ρ(x, α, c)). For more draws, [expand](Tensor::expand) either.
///
/// ```
/// use tensor_core::{RandomStream, Tensor};
///
/// let (alpha, scale) = (Tensor::scalar(1.0f32)?, Tensor::scalar(0.5f32)?.expand([1000])?);
/// assert_eq!(losses_adaptive::sample_residuals(&alpha, &scale, &mut RandomStream::new(0))?.shape(), [1000]);
/// # Ok::<(), tensor_core::Error>(())
/// ```
///
/// # Errors
/// Those of [`general_nll`](crate::general_nll). An error does not move the stream.
#[located]
pub fn sample_residuals(alpha: &Tensor, scale: &Tensor, random: &mut RandomStream) -> Result<Tensor> {
    let mut moved = random.clone();
    let draws = sample_with(alpha, scale, &moved.fork()).context("sample_residuals")?;
    *random = moved;
    Ok(draws)
}

fn sample_with(alpha: &Tensor, scale: &Tensor, random: &RandomStream) -> Result<Tensor> {
    let (alpha, scale) = (&alpha.widened()?, &scale.widened()?);
    alpha.ensure_like(scale)?;
    ensure_valid_alpha(alpha, true)?;
    ensure_valid_scale(scale)?;
    let shape = alpha.shape().broadcast(scale.shape())?;
    let draws = with_float!(alpha.dtype(), T => if alpha.is_cuda() {
        cuda::draw_samples(&alpha.expand(shape)?, random)
    } else {
        let mut draws = Buffer::<T>::dirty(shape.element_count()?)?;
        let alpha = alpha.expand(&shape)?.contiguous()?;
        let jobs = draws.chunks_mut(JOB).zip(alpha.as_slice::<T>()?.chunks(JOB)).enumerate();
        parallel::for_each(jobs, |(job, (draws, alphas))| {
            for ((out, alpha), index) in draws.iter_mut().zip(alphas).zip((job * JOB) as u64..) {
                *out = T::from_f64(draw(Alpha::new(alpha.as_f64()), &random.derive(index)));
            }
        });
        Tensor::from_buffer(draws, shape)
    })?;
    draws * scale
}

/// Rejection from α = 0, a Cauchy distribution, whose exp(−ρ) lies above all others. At least 45% are accepted.
fn draw(alpha: Alpha, random: &RandomStream) -> f64 {
    // The middles of 2⁵² equal parts, so never 0 or 1.
    let uniform = |high: u32, low: u32| ((u64::from(high) << 20 | u64::from(low) >> 12) as f64 + 0.5) * f64::EPSILON;
    let mut attempt = 0;
    loop {
        let [a, b, c, d] = random.block(attempt);
        let proposal = SQRT_2 * libm::tan(PI * (uniform(a, b) - 0.5));
        if uniform(c, d) <= (1.0 + 0.5 * proposal * proposal) * libm::exp(-alpha.loss(proposal, 1.0)) {
            return proposal;
        }
        attempt += 1;
    }
}
