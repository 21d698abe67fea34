//! They take its detached tensor.

use autograd::{Param, Result, Tape, Tensor};

pub(crate) fn main() -> Result<()> {
    let (param, buffer) = (Param::new(Tensor::scalar(0.0f32)?), Param::buffer(Tensor::scalar(0.0f32)?));
    let tape = Tape::new();
    let x = tape.watch(Tensor::scalar(2.0f32)?);
    param.set(x.detach()?)?;
    tape.update(&buffer, x.detach()?)?;
    let largest = param.value().maximum(x.detach()?)?;
    assert_eq!((largest + buffer.value())?.item::<f32>()?, 4.0);
    Ok(())
}
