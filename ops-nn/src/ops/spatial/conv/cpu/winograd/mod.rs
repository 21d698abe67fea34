//! Winograd's method for kernels of 3 × 3, which takes a quarter of the multiplications.
//!
//! Each plane of the result is cut into squares of 4 × 4 pixels. A square's 6 × 6 inputs and the weights are
//! [transformed](transforms) into values at 36 points, where the convolution is one matrix product over the channels
//! for each point. The depth of a volume is not transformed: its taps lengthen those products.
//!
//! A transform mixes all pixels of a square, so it would carry an [outlier](outliers)'s rounding error, or a NaN, to
//! windows that do not hold it. A square with an outlier is therefore computed again directly. Both functions tell
//! whether their result is finite and accurate, and if not, the direct method starts again.

mod ahead;
mod convolve;
mod grid;
mod magnitudes;
mod outliers;
mod sweep;
mod transforms;
mod weight_gradient;

use tensor_core::Float;

pub(super) use convolve::convolve;
pub(super) use weight_gradient::weight_gradient;

use super::pass::{Pass, line};
use super::product;
use crate::ops::spatial::window::Window;
use grid::Grid;
use transforms::POINTS;

/// With fewer inputs, the transforms cost about what they save.
const FEWEST_INPUTS: usize = 8;
/// What a transform of one vector costs, in multiply-adds of vectors, with its copies.
const TRANSFORM_COST: f64 = 250.0;

/// Whether the method can compute this pass, and is clearly faster than the direct one.
pub(super) fn pays<T: Float>(pass: &Pass) -> bool {
    let [_, depth, height, width] = pass.windows;
    let is_dense = |window: Window| window.stride == 1 && window.dilation == 1;
    let fits = [depth, height, width].into_iter().all(is_dense)
        && depth.kernel <= 3
        && [height.kernel, width.kernel] == [3, 3];
    let (grid, width) = (Grid::new(pass), pass.panel_width::<T>());
    let [squares, pixels, input_vectors, output_vectors, rows] = [
        grid.squares.next_multiple_of(product::MOST_ROWS) * grid.planes,
        pass.result_lengths().iter().product(),
        pass.inputs.div_ceil(line::<T>()),
        width.div_ceil(line::<T>()),
        depth.kernel * pass.inputs,
    ]
    .map(|count| count as f64);
    let transforms = squares * (input_vectors + output_vectors) + rows * output_vectors;
    let cost = squares * POINTS as f64 * rows * output_vectors + TRANSFORM_COST * transforms;
    fits && pass.inputs >= FEWEST_INPUTS && cost < 0.8 * pixels * 9.0 * rows * output_vectors
}
