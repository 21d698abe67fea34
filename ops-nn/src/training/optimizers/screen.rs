//! One read of all gradients before a step, which finds those that could break it.

use tensor_core::cpu::parallel;
use tensor_core::cuda::{self, Grid};
use tensor_core::{DType, Device, Float, Result, Tensor, with_simd};

cuda::program! {
    static SCREEN: cuda::FLOATS = [include_str!("screen.cu")];
}

/// The largest gradient that is safe whatever the moments hold. Its square is less than half the last place of
/// `f32::MAX`, so adding that to a finite sum never overflows.
const LIMIT: f64 = (1u64 << 50) as f64;

/// The places, in ascending order, of the gradients with an element that is NaN or beyond ±[`LIMIT`].
///
/// The gradients must be contiguous. It waits once for each GPU that holds any.
pub(super) fn find_extreme(gradients: &[&Tensor]) -> Result<Vec<usize>> {
    let mut places = on_gpus(gradients)?;
    places.extend(on_cpu::<f32>(gradients)?);
    places.extend(on_cpu::<f64>(gradients)?);
    places.sort_unstable();
    places.dedup();
    Ok(places)
}

fn on_cpu<T: Float>(gradients: &[&Tensor]) -> Result<Vec<usize>> {
    let mut jobs = Vec::new();
    for (place, gradient) in gradients.iter().enumerate() {
        if !gradient.is_cuda() && gradient.dtype() == T::DTYPE {
            jobs.extend(gradient.as_slice::<T>()?.chunks(parallel::GRAIN).map(|values| (place, values, false)));
        }
    }
    let elements: usize = jobs.iter().map(|(_, values, _)| values.len()).sum();
    parallel::with_threads(parallel::threads().min(elements.div_ceil(parallel::GRAIN)), || {
        parallel::for_each(jobs.iter_mut(), |(_, values, is_safe)| *is_safe = with_simd!(_ => are_safe(values)));
    });
    Ok(jobs.into_iter().filter(|&(.., is_safe)| !is_safe).map(|(place, ..)| place).collect())
}

/// It has no early exit, so that it is vectorised.
#[inline(always)]
fn are_safe<T: Float>(values: &[T]) -> bool {
    let (limit, mut count) = (T::from_f64(LIMIT), 0u32);
    for value in values {
        count = count.wrapping_add(u32::from(value.abs() <= limit));
    }
    count as usize == values.len()
}

fn on_gpus(gradients: &[&Tensor]) -> Result<Vec<usize>> {
    let mut flags_by_device: Vec<(Device, Tensor)> = Vec::new();
    for (place, &gradient) in gradients.iter().enumerate().filter(|(_, gradient)| gradient.is_cuda()) {
        let (device, count) = (gradient.device(), gradient.len());
        let flags = match flags_by_device.iter().position(|&(known, _)| known == device) {
            Some(index) => &mut flags_by_device[index].1,
            None => &mut flags_by_device.push_mut((device, Tensor::zeros_on([gradients.len()], DType::U32, device)?)).1,
        };
        SCREEN.kernel("flag_extreme", gradient)?.launch(Grid::cover(count), (flags, place, gradient, count, LIMIT))?;
    }
    let mut places = Vec::new();
    for (_, flags) in flags_by_device {
        places.extend(
            flags.to_vec::<u32>()?.into_iter().enumerate().filter(|&(_, flag)| flag != 0).map(|(place, _)| place),
        );
    }
    Ok(places)
}
