//! A fixed shuffle of the channels.

use autograd::{Module, Param, Var};
use tensor_core::{Context, Device, Order, RandomStream, Result, Tensor, ensure, located};

use crate::by_run::invertible_by_run;
use crate::call::{Call, Mapped};

/// Reorders axis 1, so that the next coupling cuts it into other parts. The log-determinant is 0.
///
/// The order is an `i64` buffer named `order`, so a checkpoint holds it.
#[derive(Debug, Module)]
pub struct ChannelPermutation {
    order: Param,
}

#[located]
impl ChannelPermutation {
    /// Channel `i` of the output is channel `order[i]` of the input.
    ///
    /// # Errors
    /// Unless `order` holds each number below its length once.
    pub fn new(order: &[usize]) -> Result<Self> {
        let order = Tensor::from_fn([order.len()], |index| order[index].try_into().unwrap_or(i64::MAX))?;
        inverse_of(&order).context("channel permutation")?;
        Ok(Self { order: Param::buffer(order) })
    }

    /// A random order of `channels` channels.
    pub fn random(channels: usize, random: &mut RandomStream) -> Result<Self> {
        Ok(Self { order: Param::buffer(random.permutation(channels).context("channel permutation")?) })
    }

    fn run<'t>(&self, x: Var<'t>, _: &[Var<'t>], call: Call) -> Result<Mapped<'t>> {
        let order = x.tape().read(&self.order)?;
        let (channels, shape) = (order.len(), x.shape());
        ensure!(shape.get(1) == Some(&channels), Shape, "the shape must be [N, {channels}, …], got {shape}");
        // Checked on each call, since a checkpoint may have replaced the buffer.
        let inverse = inverse_of(&order)?;
        Ok((x.index_select(1, if call.is_inverse { &inverse } else { &order })?, None))
    }
}

invertible_by_run!(ChannelPermutation, "channel permutation");

fn inverse_of(order: &Tensor) -> Result<Tensor> {
    let (sorted, inverse) = order.sort(0, Order::Ascending)?;
    ensure!(
        sorted.to_device(Device::CPU)?.to_vec::<i64>()?.into_iter().eq(0..order.len() as i64),
        Argument,
        "the order must hold each number below {} once, got {order}",
        order.len()
    );
    Ok(inverse)
}
