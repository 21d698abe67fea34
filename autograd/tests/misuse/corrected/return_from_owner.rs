//! Its tensor can.

use autograd::{Result, Tape, Tensor};

fn loss() -> Result<Tensor> {
    let tape = Tape::new();
    tape.watch(Tensor::scalar(2.0f32)?).square()?.detach()
}

pub(crate) fn main() -> Result<()> {
    assert_eq!(loss()?.item::<f32>()?, 4.0);
    Ok(())
}
