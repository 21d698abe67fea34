//! A param, a buffer or a tensor op takes no `Var`.

// Rejected with E0277 and E0308: cannot stand beside a `Tensor`.

use autograd::{Param, Result, Tape, Tensor};

fn main() -> Result<()> {
    let (param, buffer) = (Param::new(Tensor::scalar(0.0f32)?), Param::buffer(Tensor::scalar(0.0f32)?));
    let tape = Tape::new();
    let x = tape.watch(Tensor::scalar(2.0f32)?);
    param.set(x.clone())?;
    tape.update(&buffer, x.clone())?;
    let largest = param.value().maximum(x)?;
    assert_eq!((largest + buffer.value())?.item::<f32>()?, 4.0);
    Ok(())
}
