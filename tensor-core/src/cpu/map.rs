//! The elementwise kernel: any function of any number of broadcast inputs.
//!
//! Only the innermost loop is compiled for each function. Strided and broadcast inputs reach it through a block of
//! scratch, so it always sees plain slices.

use std::array;

use bytemuck::checked;

use super::halves::Source;
use super::parallel::{self, GRAIN};
use super::walk::{BLOCK, Walk};
use crate::shape::{Layout, PerAxis};
use crate::{DType, Element, Result, Shape, Tensor, with_simd};

/// Tensors up to this size get scratch that costs next to nothing to clear.
const TINY: usize = 32;

type Kernel<'a, T, U, const N: usize> = &'a (dyn Fn([&[T]; N], &mut [U]) + Sync);

/// Applies `function` elementwise. The result takes over an input's storage if it can.
///
/// Where `T` is `f32` the inputs may be halves, and if `U` is too, the result has their [common](Tensor::common_dtype) dtype.
#[inline]
pub(crate) fn map<T: Element, U: Element, const N: usize>(
    inputs: [Tensor; N],
    function: impl Fn([T; N]) -> U + Sync,
) -> Result<Tensor> {
    run(inputs, &|inputs, out| with_simd!(_ => apply(inputs, out, &function)))
}

/// Like [`map`], with a result of this dtype, which is `T` or a half that `T` stands for.
pub(crate) fn map_to<T: Element, const N: usize>(
    dtype: DType,
    inputs: [Tensor; N],
    function: impl Fn([T; N]) -> T + Sync,
) -> Result<Tensor> {
    run_blocks(inputs, Some(dtype), &|inputs, out| with_simd!(_ => apply(inputs, out, &function)))
}

#[inline(always)]
fn apply<T: Element, U, const N: usize>(mut inputs: [&[T]; N], out: &mut [U], function: &impl Fn([T; N]) -> U) {
    for input in &mut inputs {
        *input = &input[..out.len()];
    }
    // With an iterator over `out`, the compiler leaves the last whole vector to its scalar loop.
    for index in 0..out.len() {
        let mut arguments = [T::default(); N];
        for k in 0..N {
            arguments[k] = inputs[k][index];
        }
        out[index] = function(arguments);
    }
}

/// The layout of an elementwise result, and how to read the inputs in its order.
pub(crate) struct Plan {
    pub layout: Layout,
    order: PerAxis<usize>,
}

impl Plan {
    /// The result keeps the axis order of `leader`, or else of the first input that is not broadcast. So a batch
    /// that has its channels last stays that way.
    pub(crate) fn new(inputs: &[Tensor], leader: Option<usize>) -> Result<Self> {
        let shape = common_shape(inputs)?;
        let is_full = |input: &&Tensor| *input.shape() == shape && !input.layout().is_broadcast();
        let order = match leader.map(|index| &inputs[index]).or_else(|| inputs.iter().find(is_full)) {
            Some(input) => input.layout().memory_order(),
            None => (0..shape.len()).collect(),
        };
        Ok(Self { layout: Layout::dense(shape, order.iter().copied()), order })
    }

    pub(crate) fn walk(&self, input: &Tensor) -> Walk {
        let (shape, own) = (&self.layout.shape, input.layout());
        let stride = |axis: usize| match (axis + own.shape.len()).checked_sub(shape.len()) {
            Some(axis) if own.shape[axis] != 1 => own.strides[axis],
            _ => 0,
        };
        Walk::new(self.order.iter().map(|&axis| (shape[axis], stride(axis))), own.offset)
    }
}

fn common_shape(inputs: &[Tensor]) -> Result<Shape> {
    let shape = inputs.iter().try_fold(Shape::default(), |shape, input| shape.broadcast(input.shape()))?;
    shape.element_count()?;
    Ok(shape)
}

/// For a few contiguous elements, alone or beside plain numbers, planning would cost more than the work.
fn run<T: Element, U: Element, const N: usize>(inputs: [Tensor; N], kernel: Kernel<T, U, N>) -> Result<Tensor> {
    const { assert!(N > 0, "an elementwise function needs an input") };
    let mut slices = [&[][..]; N];
    for index in 0..N {
        slices[index] = match inputs[index].plain_slice() {
            Some(slice) if slice.len() <= TINY && (index == 0 || inputs[index].shape() == inputs[0].shape()) => slice,
            _ => return run_beside_numbers(inputs, kernel),
        };
    }
    let results = &mut [U::default(); TINY][..slices[0].len()];
    kernel(slices, results);
    store(inputs, 0, results)
}

#[inline(never)]
fn run_beside_numbers<T: Element, U: Element, const N: usize>(
    inputs: [Tensor; N],
    kernel: Kernel<T, U, N>,
) -> Result<Tensor> {
    let leader = inputs.iter().position(|input| input.rank() > 0).unwrap_or(0);
    let (mut slices, mut spares) = ([&[][..]; N], [None; N]);
    for (index, spare) in spares.iter_mut().enumerate() {
        slices[index] = match inputs[index].plain_slice() {
            Some(slice) if slice.len() <= TINY && inputs[index].shape() == inputs[leader].shape() => slice,
            Some(&[value]) if inputs[index].rank() == 0 => spare.insert([value; TINY]),
            _ => return run_blocks(inputs, None, kernel),
        };
    }
    let results = &mut [U::default(); TINY][..inputs[leader].len()];
    kernel(slices, results);
    store(inputs, leader, results)
}

/// A tensor of `results` in the shape of the `leader`, in the storage of an input if one is free.
#[inline(always)]
fn store<U: Element, const N: usize>(mut inputs: [Tensor; N], leader: usize, results: &[U]) -> Result<Tensor> {
    for index in 0..N {
        if inputs[index].rank() == inputs[leader].rank() && inputs[index].can_become::<U>() {
            inputs[index].storage_mut()?.copy_from_slice(results);
            inputs.swap(0, index);
            return Ok(inputs.into_iter().next().expect("there is an input"));
        }
    }
    let mut out = U::output_buffer(results.len())?;
    out.copy_from_slice(results);
    Ok(inputs[leader].with_elements(out))
}

#[inline(never)]
fn run_blocks<T: Element, U: Element, const N: usize>(
    inputs: [Tensor; N],
    dtype: Option<DType>,
    kernel: Kernel<T, U, N>,
) -> Result<Tensor> {
    let (common, shape) = (Tensor::common_dtype(&inputs)?, common_shape(&inputs)?);
    let dtype = dtype.unwrap_or(if common.widened() == U::DTYPE { common } else { U::DTYPE });
    inputs.iter().try_for_each(|input| input.source::<T>().map(drop))?;
    let reused = inputs.iter().position(|input| *input.shape() == shape && input.can_hold(dtype));
    let plan = Plan::new(&inputs, reused)?;
    let walks: [Walk; N] = array::from_fn(|k| plan.walk(&inputs[k]));
    let mut inputs = inputs.map(Some);
    let mut out = match reused.and_then(|index| inputs[index].take()) {
        Some(input) => input,
        None => Tensor::dirty(plan.layout, dtype)?,
    };
    let mut sources = [None; N];
    for (source, input) in sources.iter_mut().zip(&inputs) {
        *source = input.as_ref().map(Tensor::source::<T>).transpose()?;
    }
    parallel::for_each(out.sink::<U>()?.chunks(GRAIN).enumerate(), |(job, mut chunk)| {
        let (mut spares, mut results) = ([[T::default(); BLOCK]; N], [U::default(); BLOCK]);
        for start in (0..chunk.len()).step_by(BLOCK) {
            let (places, mut blocks) = (start..chunk.len().min(start + BLOCK), [&[][..]; N]);
            for (k, spare) in spares.iter_mut().enumerate() {
                let spare = &mut spare[..places.len()];
                blocks[k] = match sources[k] {
                    Some(data) => data.read(&walks[k], 0, job * GRAIN + start, spare),
                    // This input is the output, so `T` is `U` and the cast changes nothing.
                    None => {
                        match chunk.source() {
                            Source::Plain(out) => spare.copy_from_slice(checked::cast_slice(&out[places.clone()])),
                            Source::Half(dtype, bits) => _ = Source::Half(dtype, bits).run(places.clone(), spare),
                        }
                        spare
                    }
                };
            }
            chunk.fill(places, &mut results, |out| kernel(blocks, out));
        }
    });
    Ok(out)
}
