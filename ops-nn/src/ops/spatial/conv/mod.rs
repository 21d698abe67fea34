//! Convolution in one to three dimensions, plain and transposed.
//!
//! The sum Σ y·conv(x, w) is linear in each of x, w and y. Its gradient for y is the convolution, for x the transposed
//! convolution, and for w the weight's gradient. So one op computes any of the three from the other two, and its
//! backward pass is the same op again, to any order.

mod cpu;
mod cuda;
mod geometry;
mod layer;
mod slabs;

use autograd::{AnyOrderOp, Backward, Forward, Keeps, Many, One, Region, Saved, Tiling, Var, apply};
use tensor_core::{Context, DType, Result, Tensor, ensure, located};

use super::window::AXES;
pub use geometry::ConvOptions;
use geometry::{Geometry, Role};
pub use layer::Conv;

/// The cross-correlation of `x` with `weight`, plus `bias`: PyTorch's `conv1d`, `conv2d` and `conv3d`.
///
/// `x` is samples × inputs × one to three spatial axes, `weight` is outputs × inputs/groups × the kernel's sides, and
/// `bias` has one value for each output. A side n becomes ⌊(n + 2·padding − dilation·(k − 1) − 1)/stride⌋ + 1.
///
/// ```
/// use autograd::{Tape, Tensor};
/// use ops_nn::{ConvOptions, conv};
///
/// let tape = Tape::new();
/// let x = tape.input(Tensor::from_vec(vec![1.0f32, 4.0, 9.0, 16.0], [1, 1, 4])?);
/// let difference = tape.input(Tensor::from_vec(vec![-1.0f32, 1.0], [1, 1, 2])?);
/// assert_eq!(conv(x, difference, None, ConvOptions::new())?.to_vec::<f32>()?, [3.0, 5.0, 7.0]);
/// # Ok::<(), autograd::Error>(())
/// ```
#[located]
pub fn conv<'t>(x: Var<'t>, weight: Var<'t>, bias: Option<Var<'t>>, options: ConvOptions) -> Result<Var<'t>> {
    let (x, options) = options.pad(x, weight.shape()).context("conv")?;
    let geometry = Geometry::plain(x.shape(), weight.shape(), options).context("conv")?;
    let dtype = x.tape().product_dtype([x.value(), weight.value()]).context("conv")?;
    apply(Convolve { geometry, result: Role::Output, dtype }, [x, weight].into_iter().chain(bias).collect())
}

/// The adjoint of [`conv`], plus `bias`: PyTorch's `conv_transpose1d`, `conv_transpose2d` and `conv_transpose3d`.
///
/// `weight` is inputs × outputs/groups × the kernel's sides. A side n becomes
/// (n − 1)·stride − 2·padding + dilation·(k − 1) + 1 + output padding.
#[located]
pub fn conv_transpose<'t>(x: Var<'t>, weight: Var<'t>, bias: Option<Var<'t>>, options: ConvOptions) -> Result<Var<'t>> {
    let geometry = Geometry::transposed(x.shape(), weight.shape(), options).context("conv_transpose")?;
    let dtype = x.tape().product_dtype([x.value(), weight.value()]).context("conv_transpose")?;
    apply(Convolve { geometry, result: Role::Input, dtype }, [x, weight].into_iter().chain(bias).collect())
}

/// Computes `result` from its [operands](Role::operands), and adds a bias if there is a third input.
#[derive(Clone, Copy)]
struct Convolve {
    geometry: Geometry,
    result: Role,
    dtype: DType,
}

#[derive(Clone, Saved)]
struct ConvolveSaved {
    #[saved(skip)]
    op: Convolve,
    /// Each operand is kept only for the gradient of the other.
    operands: [Option<Tensor>; 2],
    dtypes: [DType; 2],
    has_bias: bool,
}

impl AnyOrderOp for Convolve {
    const NAME: &str = "conv";
    const TAKES_HALVES: bool = true;
    type In = Many;
    type Out = One;
    type Saved = ConvolveSaved;

    fn forward(self, inputs: Vec<Tensor>, cx: &mut Forward) -> Result<(Tensor, ConvolveSaved)> {
        Tensor::common_dtype(&inputs)?;
        let (operands, bias) = ([&inputs[0], &inputs[1]], inputs.get(2).map(Tensor::widened).transpose()?);
        let (bias, dtypes) = (bias.as_ref(), operands.map(Tensor::dtype));
        let on_device = if operands[0].is_cuda() { cuda::convolve } else { cpu::convolve };
        let kernel = |geometry: &Geometry, operands: [&Tensor; 2]| on_device(geometry, self.result, operands, bias);
        let shape = self.geometry.shape(self.result)?;
        if let Some(bias) = bias {
            let (channels, got) = (shape[1], bias.shape());
            ensure!(got == [channels], Shape, "the bias must have the shape [{channels}], got {got}");
        }
        let second = if self.result == Role::Weight { operands[1].clone() } else { operands[1].widened()? };
        let result = if shape.contains(&0) || operands.iter().any(|operand| operand.is_empty()) {
            let value =
                bias.map_or_else(|| operands[0].scalar_like(0.0), |bias| Ok(bias.clone()))?.to_dtype(self.dtype)?;
            (2..shape.len()).try_fold(value, |value, _| value.unsqueeze(-1))?.expand(shape)?
        } else if [self.dtype, dtypes[0], second.dtype()].into_iter().any(DType::is_half) {
            slabs::convolve(&self.geometry, self.result, self.dtype, [operands[0], &second], kernel)?
        } else {
            kernel(&self.geometry, [operands[0], &second])?
        };
        let operands = [0, 1].map(|index| cx.needs(1 - index).then(|| operands[index].clone()));
        Ok((result, ConvolveSaved { op: self, operands, dtypes, has_bias: bias.is_some() }))
    }

    fn backward<'t>(
        mut saved: ConvolveSaved,
        cotangent: Var<'t>,
        cx: &mut Backward<'t>,
    ) -> Result<Vec<Option<Var<'t>>>> {
        let Convolve { geometry, result, .. } = saved.op;
        let mut gradients = vec![None; 2 + usize::from(saved.has_bias)];
        // The weight goes first. That frees the saved input before its gradient, which is as large, is made.
        for index in [1, 0].into_iter().filter(|&index| cx.needs(index)) {
            let role = result.operands()[index];
            let mut operands = vec![cotangent.clone(), cx.input(1 - index, saved.operands[1 - index].take())?];
            if role.operands()[0] != result {
                operands.reverse();
            }
            gradients[index] = Some(apply(Convolve { geometry, result: role, dtype: saved.dtypes[index] }, operands)?);
        }
        if cx.needs(2) {
            let all_but_channels: Vec<usize> = (0..cotangent.rank()).filter(|&axis| axis != 1).collect();
            gradients[2] = Some(cotangent.sum_over(&all_but_channels[..])?);
        }
        Ok(gradients)
    }

    fn tiling(&self, inputs: &[Tensor]) -> Result<Option<Tiling>> {
        let Self { geometry, result, dtype } = *self;
        if result == Role::Weight {
            return Ok(None);
        }
        let shape = geometry.shape(result)?;
        let params: Vec<Region> = inputs[1..].iter().map(|param| Region::whole(param.shape())).collect();
        let reach = move |region: &mut Region| {
            for (axis, range) in (0..AXES).rev().zip(region[2..].iter_mut().rev()) {
                if !geometry.can_cut(result, axis) {
                    *range = 0..geometry.windows[axis].output;
                }
            }
            [geometry.part(result, region).1].into_iter().chain(params.clone()).collect()
        };
        let op = move |region: &Region| Ok(Self { geometry: geometry.part(result, region).0, result, dtype });
        // The kernels rearrange the weight, and Winograd's method transforms a part of it.
        let weights = 2 + usize::from(inputs[1].dtype().is_half());
        let slab = slabs::SLAB_BYTES.min(size_of::<f32>() * (inputs[0].len() + shape.element_count()?));
        let scratch = weights * inputs[1].len() * dtype.widened().size() + if dtype.is_half() { slab } else { 0 };
        let tiling = Tiling::by_op(shape, reach, op).giving(dtype).whole_along(1..2);
        Ok(Some(tiling.keeping(Keeps::Inputs).with_scratch(scratch)))
    }
}
