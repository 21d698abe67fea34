//! Glow's invertible 1×1 convolution.

use autograd::{Module, Param, Var};
use tensor_core::{Context, DType, Device, RandomStream, Result, ensure, located};

use crate::by_run::invertible_by_run;
use crate::call::{Call, Mapped};

/// Multiplies the channels of each cell by a learnt matrix (Kingma and Dhariwal, 2018). It needs the feature `linalg`.
///
/// The matrix is a param named `weight`, outputs × inputs. Its inverse and its determinant are taken on the CPU.
#[derive(Debug, Module)]
pub struct InvertibleConv {
    weight: Param,
}

#[located]
impl InvertibleConv {
    /// A random orthogonal matrix, for inputs of the shape `[N, channels, …]`.
    pub fn new(channels: usize, random: &mut RandomStream) -> Result<Self> {
        let (weight, _) =
            random.normal([channels; 2], DType::F32).and_then(|matrix| matrix.qr()).context("invertible conv")?;
        Ok(Self { weight: Param::new(weight) })
    }

    fn run<'t>(&self, x: Var<'t>, _: &[Var<'t>], call: Call) -> Result<Mapped<'t>> {
        let (weight, shape, device) = (x.tape().param(&self.weight)?, x.shape().clone(), x.device());
        let (channels, cells) = (weight.length(0)?, shape.iter().skip(2).product::<usize>());
        ensure!(shape.get(1) == Some(&channels), Shape, "the shape must be [N, {channels}, …], got {shape}");
        let on_host = || weight.clone().to_device(Device::CPU);
        let matrix = if call.is_inverse { on_host()?.inverse()?.to_device(device)? } else { weight.clone() };
        let y = x.move_axis(1, -1)?.matmul(matrix.transpose(0, 1))?.move_axis(-1, 1)?;
        let factor = if call.is_inverse { -(cells as f64) } else { cells as f64 };
        let log_determinant = || (on_host()?.slogdet()?.1 * factor)?.to_device(device)?.expand([shape[0]]);
        Ok((y, call.wants_log_determinant.then(log_determinant).transpose()?))
    }
}

invertible_by_run!(InvertibleConv, "invertible conv");
