//! Convolution in one to three dimensions, plain and transposed.
//!
//! The sum Σ y·conv(x, w) is linear in each of x, w and y. Its gradient for y is the convolution, for x the transposed
//! convolution, and for w the weight's gradient. So one op computes any of the three from the other two, and its
//! backward pass is the same op again, to any order.

mod cpu;
mod cuda;
mod geometry;
mod layer;

use autograd::{AnyOrderOp, Backward, Forward, Keeps, Many, One, Region, Saved, Tiling, Var, apply};
use tensor_core::{Context, Result, Tensor, ensure, located};

use super::window::{Window, windows_of_tile};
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
    let geometry = Geometry::plain(x.shape(), weight.shape(), options).context("conv")?;
    apply(Convolve { geometry, result: Role::Output }, [x, weight].into_iter().chain(bias).collect())
}

/// The adjoint of [`conv`], plus `bias`: PyTorch's `conv_transpose1d`, `conv_transpose2d` and `conv_transpose3d`.
///
/// `weight` is inputs × outputs/groups × the kernel's sides. A side n becomes
/// (n − 1)·stride − 2·padding + dilation·(k − 1) + 1 + output padding.
#[located]
pub fn conv_transpose<'t>(x: Var<'t>, weight: Var<'t>, bias: Option<Var<'t>>, options: ConvOptions) -> Result<Var<'t>> {
    let geometry = Geometry::transposed(x.shape(), weight.shape(), options).context("conv_transpose")?;
    apply(Convolve { geometry, result: Role::Input }, [x, weight].into_iter().chain(bias).collect())
}

/// Computes `result` from its [operands](Role::operands), and adds a bias if there is a third input.
#[derive(Clone, Copy)]
struct Convolve {
    geometry: Geometry,
    result: Role,
}

#[derive(Clone, Saved)]
struct ConvolveSaved {
    #[saved(skip)]
    op: Convolve,
    /// Each operand is kept only for the gradient of the other.
    operands: [Option<Tensor>; 2],
    has_bias: bool,
}

impl AnyOrderOp for Convolve {
    const NAME: &str = "conv";
    type In = Many;
    type Out = One;
    type Saved = ConvolveSaved;

    fn forward(self, inputs: Vec<Tensor>, cx: &mut Forward) -> Result<(Tensor, ConvolveSaved)> {
        let (operands, bias) = ([&inputs[0], &inputs[1]], inputs.get(2));
        inputs.iter().try_for_each(|input| inputs[0].ensure_like(input))?;
        let shape = self.geometry.shape(self.result)?;
        if let Some(bias) = bias {
            let (channels, got) = (shape[1], bias.shape());
            ensure!(got == [channels], Shape, "the bias must have the shape [{channels}], got {got}");
        }
        let result = if shape.contains(&0) || operands.iter().any(|operand| operand.is_empty()) {
            let value = bias.map_or_else(|| operands[0].scalar_like(0.0), |bias| Ok(bias.clone()))?;
            (2..shape.len()).try_fold(value, |value, _| value.unsqueeze(-1))?.expand(shape)?
        } else if operands[0].is_cuda() {
            cuda::convolve(&self.geometry, self.result, operands, bias)?
        } else {
            cpu::convolve(&self.geometry, self.result, operands, bias)?
        };
        let operands = [0, 1].map(|index| cx.needs(1 - index).then(|| operands[index].clone()));
        Ok((result, ConvolveSaved { op: self, operands, has_bias: bias.is_some() }))
    }

    fn backward<'t>(
        mut saved: ConvolveSaved,
        cotangent: Var<'t>,
        cx: &mut Backward<'t>,
    ) -> Result<Vec<Option<Var<'t>>>> {
        let Convolve { geometry, result } = saved.op;
        let mut gradients = vec![None; 2 + usize::from(saved.has_bias)];
        // The weight goes first. That frees the saved input before its gradient, which is as large, is made.
        for index in [1, 0].into_iter().filter(|&index| cx.needs(index)) {
            let role = result.operands()[index];
            let mut operands = vec![cotangent.clone(), cx.input(1 - index, saved.operands[1 - index].take())?];
            if role.operands()[0] != result {
                operands.reverse();
            }
            gradients[index] = Some(apply(Convolve { geometry, result: role }, operands)?);
        }
        if cx.needs(2) {
            let all_but_channels: Vec<usize> = (0..cotangent.rank()).filter(|&axis| axis != 1).collect();
            gradients[2] = Some(cotangent.sum_over(&all_but_channels[..])?);
        }
        Ok(gradients)
    }

    fn tiling(&self, inputs: &[Tensor]) -> Result<Option<Tiling>> {
        let Self { geometry, result } = *self;
        let cut = match result {
            Role::Output => Window::giving,
            Role::Input => Window::reading,
            Role::Weight => return Ok(None),
        };
        let (shape, channels) = (geometry.shape(result)?, inputs[0].shape()[1]);
        let params: Vec<Region> = inputs[1..].iter().map(|param| Region::whole(param.shape())).collect();
        let reach = move |region: &mut Region| {
            // An output that reads only padding is computed together with one that reads the input.
            for (window, range) in geometry.windows.iter().rev().zip(region[2..].iter_mut().rev()) {
                if result == Role::Output && window.padding >= window.span() {
                    *range = 0..window.output;
                }
            }
            [windows_of_tile(geometry.windows, region, channels, cut).1].into_iter().chain(params.clone()).collect()
        };
        let op = move |region: &Region| {
            let mut geometry = geometry;
            (geometry.samples, geometry.windows) =
                (region[0].len(), windows_of_tile(geometry.windows, region, channels, cut).0);
            Ok(Self { geometry, result })
        };
        // The kernels rearrange the weight, and Winograd's method transforms a part of it.
        let scratch = 2 * inputs[1].len() * inputs[1].dtype().size();
        Ok(Some(Tiling::by_op(shape, reach, op).whole_along(1..2).keeping(Keeps::Inputs).with_scratch(scratch)))
    }
}
