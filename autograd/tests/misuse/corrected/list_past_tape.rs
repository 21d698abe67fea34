//! It can keep the detached tensor.

use autograd::{Result, Tape, Tensor};

pub(crate) fn main() -> Result<()> {
    let mut losses = Vec::new();
    for _ in 0..3 {
        let tape = Tape::new();
        let loss = tape.watch(Tensor::scalar(2.0f32)?).square()?;
        losses.push(loss.detach()?);
    }
    assert_eq!(losses[2].item::<f32>()?, 4.0);
    Ok(())
}
