//! The elementwise kernel: any function of any number of broadcast inputs.
//!
//! Only the innermost loop is compiled for each function. Strided and broadcast inputs reach it through a block of
//! scratch, so it always sees plain slices.

use std::array;

use super::parallel::{self, GRAIN};
use super::walk::{BLOCK, Walk};
use crate::shape::{Layout, PerAxis};
use crate::{Element, Result, Shape, Tensor, with_simd};

/// Tensors up to this size get scratch that costs next to nothing to clear.
const TINY: usize = 32;

type Kernel<'a, T, U, const N: usize> = &'a (dyn Fn([&[T]; N], &mut [U]) + Sync);

/// Applies `function` elementwise. The result takes over an input's storage if it can.
#[inline]
pub(crate) fn map<T: Element, U: Element, const N: usize>(
    inputs: [Tensor; N],
    function: impl Fn([T; N]) -> U + Sync,
) -> Result<Tensor> {
    run(inputs, &|inputs, out| with_simd!(_ => apply(inputs, out, &function)))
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
    let leader = inputs.iter().find(|input| input.rank() > 0).unwrap_or(&inputs[0]);
    let len = leader.len();
    if len > TINY {
        return run_blocks(inputs, kernel);
    }
    let (mut slices, mut spares, mut reused) = ([&[][..]; N], [None; N], None);
    for (index, spare) in spares.iter_mut().enumerate() {
        let input = &inputs[index];
        slices[index] = match input.plain_slice() {
            Some(slice) if std::ptr::eq(input, leader) || input.shape() == leader.shape() => {
                reused = reused.or_else(|| input.can_become::<U>().then_some(index));
                slice
            }
            Some(&[value]) if input.rank() == 0 => spare.insert([value; TINY]),
            _ => return run_blocks(inputs, kernel),
        };
    }
    let Some(reused) = reused else {
        let mut out = U::output_buffer(len)?;
        kernel(slices, &mut out);
        return Ok(leader.with_elements(out));
    };
    let results = &mut [U::default(); TINY][..len];
    kernel(slices, results);
    let mut out = inputs.into_iter().nth(reused).expect("it is one of the inputs");
    out.storage_mut()?.copy_from_slice(results);
    Ok(out)
}

#[inline(never)]
fn run_blocks<T: Element, U: Element, const N: usize>(inputs: [Tensor; N], kernel: Kernel<T, U, N>) -> Result<Tensor> {
    inputs[1..].iter().try_for_each(|input| inputs[0].ensure_like(input))?;
    let shape = common_shape(&inputs)?;
    let reused = inputs.iter().position(|input| *input.shape() == shape && input.can_become::<U>());
    let plan = Plan::new(&inputs, reused)?;
    let walks: [Walk; N] = array::from_fn(|k| plan.walk(&inputs[k]));

    let mut inputs = inputs.map(Some);
    let mut out = match reused.and_then(|index| inputs[index].take()) {
        Some(input) => input,
        None => Tensor::from_parts(U::output_buffer(plan.layout.len())?, plan.layout),
    };
    let mut sources = [None; N];
    for (source, input) in sources.iter_mut().zip(&inputs) {
        *source = input.as_ref().map(Tensor::storage::<T>).transpose()?;
    }
    parallel::for_each(out.storage_mut::<U>()?.chunks_mut(GRAIN).enumerate(), |(job, chunk)| {
        let mut spares = [[T::default(); BLOCK]; N];
        for (out, first) in chunk.chunks_mut(BLOCK).zip((job * GRAIN..).step_by(BLOCK)) {
            let mut blocks = [&[][..]; N];
            for (k, spare) in spares.iter_mut().enumerate() {
                let spare = &mut spare[..out.len()];
                blocks[k] = match sources[k] {
                    Some(data) => walks[k].read(data, 0, first, spare),
                    None => {
                        // This input is the output, so `T` is `U` and the cast changes nothing.
                        spare.copy_from_slice(bytemuck::checked::cast_slice(out));
                        spare
                    }
                };
            }
            kernel(blocks, out);
        }
    });
    Ok(out)
}
