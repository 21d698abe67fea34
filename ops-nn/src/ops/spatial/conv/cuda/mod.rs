//! Convolution on a GPU: an implicit matrix product in tiles, or a direct sum where the groups are tiny.
//!
//! A block gathers its patches into shared memory as it multiplies, so there is no column buffer. All arithmetic is in
//! the tensor's own dtype, without tensor cores or atomics.
//!
//! Results have their channels last. The scratch is a reordered weight, or partial sums of the weight's gradient, which
//! are added in a fixed order.

use tensor_core::cuda::{self, ByValue, Grid, Kernel, Strided};
use tensor_core::{DType, Result, Tensor};

use super::geometry::{Geometry, Role};
use crate::ops::launch::full_threads;
use crate::ops::spatial::rows::Rows;
use crate::ops::spatial::window::{self, AXES, WINDOW_TEXT, Window};

const SINGLE: &[DType] = &[DType::F32];
const PLAN: &str = include_str!("plan.cu");
const TILED: [&str; 4] = [WINDOW_TEXT, PLAN, include_str!("patches.cu"), include_str!("tiled.cu")];

cuda::program! {
    static DIRECT: cuda::FLOATS = [WINDOW_TEXT, PLAN, include_str!("direct.cu")];
    static NARROW: cuda::FLOATS = TILED, variants = ["constexpr int COLUMNS = 16;", "constexpr int COLUMNS = 32;"];
    // In `f64` its sums would not fit in the registers.
    static WIDE: SINGLE = TILED, variants = ["constexpr int COLUMNS = 64;"];
}

/// The threads of a block of `tiled.cu`, which are also its rows.
const TILE: usize = 128;
/// The blocks that fit in the registers of a multiprocessor, with the widest tile.
const RESIDENT_BLOCKS: usize = 3;
/// A group with at most this many pairs of an input and an output channel is summed directly.
const MOST_DIRECT_PAIRS: usize = 16;
/// The fewest pixels that a thread of the direct weight's gradient sums.
const RUN: usize = 32;
/// The most pixels that any thread should sum, since the error of a running sum grows with its length.
const LONGEST_RUN: usize = 8192;

/// Computes `result` from its operands, none of which is empty.
pub(super) fn convolve(
    geometry: &Geometry,
    result: Role,
    [source, second]: [&Tensor; 2],
    bias: Option<&Tensor>,
) -> Result<Tensor> {
    let pass = Pass::new(geometry, result == Role::Input, source)?;
    if result == Role::Weight { pass.weight_gradient(second) } else { pass.convolve(second, bias, result) }
}

/// The host's side of a `Plan` of `plan.cu`.
struct Pass<'a> {
    geometry: &'a Geometry,
    is_transposed: bool,
    source: Tensor,
    /// The channels of one group in the source and in the other batch.
    channels: [usize; 2],
    taps: usize,
    windows: [i32; 6 * AXES],
}

impl<'a> Pass<'a> {
    fn new(geometry: &'a Geometry, is_transposed: bool, source: &Tensor) -> Result<Self> {
        let Geometry { inputs, outputs, windows, .. } = *geometry;
        Ok(Self {
            geometry,
            is_transposed,
            channels: if is_transposed { [outputs, inputs] } else { [inputs, outputs] },
            taps: windows.iter().map(|window| window.kernel).product(),
            windows: window::words(&windows)?,
            source: with_channels_together(source)?,
        })
    }

    fn convolve(&self, weight: &Tensor, bias: Option<&Tensor>, role: Role) -> Result<Tensor> {
        let Geometry { samples, groups, inputs, outputs, windows, .. } = *self.geometry;
        let order = if self.is_transposed { [0, 3, 1, 2] } else { [0, 3, 2, 1] };
        // A copy starts its allocation, so it is aligned for wide loads.
        let weight = weight.reshape([groups, outputs, inputs, self.taps])?.permute(order)?.copy()?;
        let (bias, rows) = (bias.map(Tensor::contiguous).transpose()?, Rows::new(&self.geometry.shape(role)?, true));
        let mut result = rows.dirty_like(&self.source)?;
        let (plan, count) = (self.plan(&result), result.len());
        let (out, source, bias) = (Strided(&mut result), Strided(&self.source), bias.as_ref());
        let (plan, words) = (ByValue(&plan[..]), ByValue(&self.windows[..]));
        if self.is_direct() {
            let ([depth, height, width], others) = (rows.sides, self.channels[1]);
            let arguments = (out, source, &weight, bias, plan, words, count, depth, height, width, rows.inner, others);
            DIRECT.kernel("convolve", &self.source)?.launch(Grid::cover(count), arguments)?;
        } else {
            let product = |of: fn(&Window) -> usize| windows.iter().map(of).product::<usize>();
            let (phases, pixels) = match self.is_transposed {
                true => (product(|w| w.stride.min(w.input)), product(|w| w.input.div_ceil(w.stride))),
                false => (1, product(|window| window.output)),
            };
            let down = (samples * pixels).div_ceil(TILE);
            let (kernel, blocks) = self.tiled("convolve", phases * groups * down)?;
            kernel.launch(Grid::new(blocks, TILE), (out, source, &weight, bias, plan, words, down))?;
        }
        Ok(result)
    }

    fn weight_gradient(&self, cotangent: &Tensor) -> Result<Tensor> {
        let Geometry { samples, groups, inputs, outputs, windows, .. } = *self.geometry;
        let (cotangent, shape) = (with_channels_together(cotangent)?, self.geometry.shape(Role::Weight)?);
        let ([depth, height, width], weights) = (windows.map(|window| window.output), shape.element_count()?);
        let (pixels, device) = (samples * depth * height * width, cotangent.device());
        let dirty = |parts| cuda::dirty([parts, groups, self.taps, inputs, outputs], cotangent.dtype(), device);
        let plan = self.plan(&cotangent);
        let (source, other) = (Strided(&self.source), Strided(&cotangent));
        let (plan, words) = (ByValue(&plan[..]), ByValue(&self.windows[..]));
        // For the sake of short runs, the partial sums may take a sixteenth of what the operands do.
        let fewest_parts =
            pixels.div_ceil(LONGEST_RUN).min((self.source.len() + cotangent.len()) / 16 / weights).max(1);
        let partials = if self.is_direct() {
            let parts = (full_threads(device)? / weights).clamp(fewest_parts, pixels.div_ceil(RUN));
            let (kernel, mut partials) = (DIRECT.kernel("weight_gradient", &cotangent)?, dirty(parts)?);
            let arguments = (&mut partials, source, other, plan, words, parts, depth, height, width);
            kernel.launch(Grid::cover(parts * weights), arguments)?;
            partials
        } else {
            let (down, most_parts) = ((self.taps * inputs).div_ceil(TILE), pixels.div_ceil(TILE));
            let (kernel, most_blocks) = self.tiled("weight_gradient", most_parts * groups * down)?;
            let blocks = most_blocks / most_parts;
            let parts =
                (RESIDENT_BLOCKS * cuda::properties(device)?.multiprocessors / blocks).clamp(fewest_parts, most_parts);
            let mut partials = dirty(parts)?;
            kernel.launch(Grid::new(parts * blocks, TILE), (&mut partials, source, other, plan, words, down, parts))?;
            partials
        };
        let sums = if partials.shape()[0] == 1 { partials.select(0, 0)? } else { partials.sum_over(0)? };
        drop(partials);
        sums.permute([0, 3, 2, 1])?.contiguous()?.reshape(shape)
    }

    fn is_direct(&self) -> bool {
        self.channels[0] * self.channels[1] <= MOST_DIRECT_PAIRS
    }

    /// The kernel with the widest tile that is of use and leaves each multiprocessor a block, and the number of blocks.
    fn tiled(&self, name: &'static str, rows_of_tiles: usize) -> Result<(Kernel, usize)> {
        let (source, others) = (&self.source, self.channels[1]);
        let (blocks, enough) = (|columns| rows_of_tiles * others.div_ceil(columns), cuda::properties(source.device())?);
        let suits = |columns: usize| others > columns / 2 && blocks(columns) >= enough.multiprocessors;
        Ok(if source.dtype() == DType::F32 && suits(64) {
            (WIDE.kernel(name, source)?, blocks(64))
        } else {
            let variant = usize::from(suits(32));
            (NARROW.variant(variant, name, source)?, blocks(16 << variant))
        })
    }

    fn plan(&self, other: &Tensor) -> Vec<i64> {
        let ([sources, others], Geometry { samples, groups, .. }) = (self.channels, *self.geometry);
        let sizes = [samples, groups, sources, others, self.is_transposed.into()].map(|size| size as i64);
        [sizes, strides(&self.source), strides(other)].concat()
    }
}

/// `x`, or a copy with the channels last if it has many and they lie apart. Neighbouring threads read neighbouring ones.
fn with_channels_together(x: &Tensor) -> Result<Tensor> {
    let suits = x.shape()[1] <= 4 || x.strides()[1].abs() <= 1;
    if suits { Ok(x.clone()) } else { x.move_axis(1, -1)?.copy()?.move_axis(-1, 1) }
}

/// The words of a `Strides`. That of an axis of length 1 is 0, lest it spoil the alignment.
fn strides(x: &Tensor) -> [i64; 2 + AXES] {
    let stride = |axis: usize| if x.shape()[axis] == 1 { 0 } else { x.strides()[axis] as i64 };
    let mut words = [stride(0), 0, 0, 0, stride(1)];
    (2..x.rank()).for_each(|axis| words[1 + AXES + axis - x.rank()] = stride(axis));
    words
}
