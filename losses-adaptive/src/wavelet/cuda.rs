//! The wavelet transform on CUDA.

use tensor_core::cuda::{self, ByValue, Grid};
use tensor_core::{Element, Result, Tensor, with_float};

cuda::program! {
    static FILTER: cuda::FLOATS = [include_str!("filter.cu")];
}

/// The taps of a filter in `filter.cu`.
const TAPS: usize = 5;

/// Each level filters the columns into scratch, and then the rows back.
pub(super) fn transform(
    x: &mut Tensor,
    filters: [&[f64]; 2],
    levels: impl Iterator<Item = usize>,
    scale_base: f64,
    is_transposed: bool,
) -> Result<()> {
    let (kernel, sides) = (FILTER.kernel("filter", x)?, [x.length(-2)?, x.length(-1)?]);
    x.make_unique()?;
    let (mut scratch, area) = (cuda::dirty(x.shape(), x.dtype(), x.device())?, sides[0] * sides[1]);
    let taps = filters.map(|taps| std::array::from_fn::<_, TAPS, _>(|k| taps.get(k).copied().unwrap_or(0.0)));
    for level in levels {
        let [height, width] = sides.map(|side| side.div_ceil(1 << level));
        let count = x.len() / area * height * width;
        let pass = |out: &mut Tensor, from: &Tensor, is_along_rows: bool| {
            let base = if is_along_rows == is_transposed { 1.0 } else { scale_base };
            with_float!(from.dtype(), T => {
                let taps = taps.map(|taps| taps.map(T::from_f64));
                let arguments =
                    (out, from, count, height, width, area, sides[1], is_along_rows, is_transposed, base, ByValue(&taps));
                kernel.launch(Grid::cover(count), arguments)
            })
        };
        pass(&mut scratch, x, false)?;
        pass(x, &scratch, true)?;
    }
    Ok(())
}
