//! Linear maps that act on each spatial axis alone: average pooling, upsampling and their adjoints.
//!
//! Along an axis, each output is a weighted sum of a run of inputs. The map is its own formula, so nothing is saved,
//! and the backward pass is the same op with the roles exchanged.

mod cuda;

use std::ops::Range;

use autograd::{AnyOrderOp, Backward, Forward, Keeps, One, Region, Saved, Tiling, Var, apply};
use tensor_core::cpu::parallel;
use tensor_core::memory::Buffer;
use tensor_core::{DType, Float, Number, Result, Shape, Tensor, bf16, f16, with_float, with_simd};

pub(super) use cuda::{CudaRule, texts};

use super::images::batch_shape;
use super::rows::{Rows, is_channels_last};
use super::window::{AXES, as_volume};

/// A longer sum is taken in `f64`, since the error of a running sum grows with its length.
const MOST_TERMS: usize = 256;

/// The inputs that one output sums. Later outputs must not start or end earlier.
pub(super) struct Blend {
    pub inputs: Range<usize>,
    /// The weights of the first three inputs, and that of each of the others.
    pub weights: [f64; 4],
}

/// The formula of a [`Resample`].
pub(super) trait Rule: Copy + Send + Sync + 'static {
    const NAME: &str;

    /// The blend of one output, along an axis of `inputs` cells that become `outputs`.
    fn blend(&self, axis: usize, lengths: [usize; 2], output: usize) -> Blend;

    /// The same rule for a GPU, from the sides of the input and of the output.
    fn for_cuda(&self, sides: [[usize; AXES]; 2]) -> CudaRule;
}

#[derive(Clone, Copy)]
pub(super) struct Resample<R> {
    rule: R,
    /// The sides of the rule's input and output.
    sides: [[usize; AXES]; 2],
    /// The part of the input and of the output that this op is about. It is less than all for a tile.
    parts: [Part; 2],
    is_adjoint: bool,
}

#[derive(Clone, Copy)]
struct Part {
    starts: [usize; AXES],
    sides: [usize; AXES],
}

impl Part {
    fn of(region: &Region) -> Self {
        let starts: Vec<usize> = region[2..].iter().map(|range| range.start).collect();
        Self { starts: as_volume(&starts, 0), sides: as_volume(&region.shape()[2..], 1) }
    }
}

impl<R: Rule> Saved for Resample<R> {
    fn visit(&self, _: &mut dyn FnMut(&Tensor)) {}
}

/// Gives the batch `x`, whose sides are not 0, the sides `outputs`.
pub(super) fn resample<R: Rule>(x: Var<'_>, rule: R, outputs: [usize; AXES]) -> Result<Var<'_>> {
    let sides = [as_volume(&x.shape()[2..], 1), outputs];
    apply(Resample { rule, sides, parts: sides.map(|sides| Part { starts: [0; AXES], sides }), is_adjoint: false }, x)
}

impl<R: Rule> Resample<R> {
    fn blend(&self, axis: usize, output: usize) -> Blend {
        self.rule.blend(axis, self.sides.map(|sides| sides[axis]), output)
    }

    /// The region of the input that a region of the output reads.
    fn source(&self, region: &Region) -> Region {
        let mut source = region.clone();
        for (axis, range) in (0..AXES).rev().zip(source[2..].iter_mut().rev()) {
            *range = self.blend(axis, range.start).inputs.start..self.blend(axis, range.end - 1).inputs.end;
        }
        source
    }

    fn apply_to(&self, x: &Tensor) -> Result<Tensor> {
        let ([from, to], sides) = (self.parts, self.parts[usize::from(!self.is_adjoint)].sides);
        let shape = batch_shape([x.shape()[0], x.shape()[1]], sides, x.rank() - 2)?;
        let table = |axis: usize| {
            Table::new([from.sides[axis], to.sides[axis]], self.is_adjoint, &|output| {
                let Blend { inputs, weights } = self.blend(axis, to.starts[axis] + output);
                Blend { inputs: inputs.start - from.starts[axis]..inputs.end - from.starts[axis], weights }
            })
        };
        with_float!(x.dtype().widened(), T => match x.is_empty() {
            true => Tensor::zeros_on(shape, x.dtype(), x.device()),
            false if x.is_cuda() => cuda::run(self.rule.for_cuda(self.sides), self.parts, self.is_adjoint, x, &shape),
            false => match [table(0)?, table(1)?, table(2)?] {
                tables if has_long_sums(&tables) => run::<T, f64>(&x.widened()?, &shape, &tables)?.to_dtype(x.dtype()),
                tables if x.dtype() == DType::BF16 => run::<bf16, f32>(x, &shape, &tables),
                tables if x.dtype() == DType::F16 => run::<f16, f32>(x, &shape, &tables),
                tables => run::<T, T>(x, &shape, &tables),
            },
        })
    }
}

impl<R: Rule> AnyOrderOp for Resample<R> {
    const NAME: &str = R::NAME;
    const TAKES_HALVES: bool = true;
    type In = One;
    type Out = One;
    type Saved = Self;

    /// The input is held while it is read anyway, so it is offered as shared: an upsampled output is then not kept.
    fn forward(self, x: Tensor, cx: &mut Forward) -> Result<(Tensor, Self)> {
        Ok((cx.recomputable(x.clone(), move |x| self.apply_to(&x))?, self))
    }

    fn backward<'t>(op: Self, dy: Var<'t>, _: &mut Backward<'t>) -> Result<Var<'t>> {
        apply(Self { is_adjoint: !op.is_adjoint, ..op }, dy)
    }

    fn tiling(&self, inputs: &[Tensor]) -> Result<Option<Tiling>> {
        let (op, input) = (*self, inputs[0].shape());
        let shape = batch_shape([input[0], input[1]], self.sides[1], input.len() - 2)?;
        let grows = shape.element_count()? > inputs[0].len();
        let tile = move |region: &Region| Ok(Self { parts: [Part::of(&op.source(region)), Part::of(region)], ..op });
        let tiling =
            Tiling::by_op(shape, move |region| vec![op.source(region)], tile).whole_along(1..2).keeping(Keeps::Nothing);
        Ok((!self.is_adjoint).then(|| if grows { tiling.recomputable() } else { tiling }))
    }
}

/// The map along one axis, in the direction in which it is run.
struct Table {
    /// The cells of the source that each cell of the result sums.
    sources: Buffer<[usize; 2]>,
    /// For each output of the rule, its first input and its weights.
    firsts: Buffer<usize>,
    weights: Buffer<[f64; 4]>,
    is_adjoint: bool,
}

impl Table {
    fn new([inputs, outputs]: [usize; 2], is_adjoint: bool, blend: &dyn Fn(usize) -> Blend) -> Result<Self> {
        let mut sources = Buffer::<[usize; 2]>::zeroed(if is_adjoint { inputs } else { outputs })?;
        let (mut firsts, mut weights) = (Buffer::zeroed(outputs)?, Buffer::zeroed(outputs)?);
        for output in 0..outputs {
            let blend = blend(output);
            (firsts[output], weights[output]) = (blend.inputs.start, blend.weights);
            if is_adjoint {
                for [start, end] in &mut sources[blend.inputs] {
                    (*start, *end) = (if *end == 0 { output } else { *start }, output + 1);
                }
            } else {
                sources[output] = [blend.inputs.start, blend.inputs.end];
            }
        }
        Ok(Self { sources, firsts, weights, is_adjoint })
    }

    /// The cells of the source that this cell of the result sums, with their weights.
    #[inline(always)]
    fn terms<T: Float>(&self, result: usize) -> impl Iterator<Item = (usize, T)> {
        let [start, end] = self.sources[result];
        (start..end).map(move |source| {
            let (input, output) = if self.is_adjoint { (result, source) } else { (source, result) };
            (source, T::from_f64(self.weights[output][(input - self.firsts[output]).min(3)]))
        })
    }
}

fn has_long_sums(tables: &[Table; AXES]) -> bool {
    let [depth, height, width] =
        tables.each_ref().map(|table| table.sources.iter().map(|[start, end]| end - start).max().unwrap_or(0));
    depth * height + width > MOST_TERMS
}

/// A row of the result is made by blending whole rows of the source, and then the pixels of that one row. The sums are
/// taken in `Sum`.
fn run<T: Number, Sum: Float>(x: &Tensor, shape: &Shape, [depth, height, width]: &[Table; AXES]) -> Result<Tensor> {
    let [from, to] = [x.shape(), shape].map(|shape| Rows::new(shape, is_channels_last(x)));
    let (x, mut y, inner) = (from.arrange(x)?, Buffer::<T>::dirty(to.len())?, to.inner);
    let (x, is_wider) = (x.as_slice::<T>()?, Sum::DTYPE != T::DTYPE);
    let jobs = y.chunks_mut(to.job_len()).enumerate();
    parallel::try_for_each_with(
        jobs,
        || Ok((Buffer::<Sum>::dirty(from.row_len())?, Buffer::<Sum>::dirty(if is_wider { to.row_len() } else { 0 })?)),
        |(line, wide_row), (job, y)| {
            with_simd!(_ => for (y, [volume, plane, row]) in y.chunks_mut(to.row_len()).zip(to.of_job(job)) {
                line.fill(Sum::zero());
                for (plane, outer) in depth.terms::<Sum>(plane) {
                    for (row, weight) in height.terms::<Sum>(row) {
                        add_scaled(line, &x[from.row([volume, plane, row])], outer * weight);
                    }
                }
                blend_pixels(line, width, inner, if is_wider { wide_row } else { bytemuck::cast_slice_mut(y) });
                y.iter_mut().zip(wide_row.iter()).for_each(|(y, sum)| *y = T::from_f64(sum.as_f64()));
            });
            Ok(())
        },
    )?;
    to.assemble(y)
}

/// Resamples a row whose pixels have `inner` values each.
#[inline(always)]
fn blend_pixels<T: Float>(line: &[T], width: &Table, inner: usize, out: &mut [T]) {
    if inner == 1 {
        for (column, out) in out.iter_mut().enumerate() {
            *out = width.terms::<T>(column).fold(T::zero(), |sum, (source, weight)| sum + weight * line[source]);
        }
    } else {
        out.fill(T::zero());
        for (column, out) in out.chunks_mut(inner).enumerate() {
            for (source, weight) in width.terms(column) {
                add_scaled(out, &line[source * inner..], weight);
            }
        }
    }
}

#[inline(always)]
fn add_scaled<T: Number, Sum: Float>(sums: &mut [Sum], terms: &[T], weight: Sum) {
    for (sum, term) in sums.iter_mut().zip(terms) {
        *sum += weight * Sum::from_f64(term.as_f64());
    }
}
