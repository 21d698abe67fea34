//! It takes the `Var` as an input.

use autograd::{Result, Tape, Tensor, checkpoint_many};

pub(crate) fn main() -> Result<()> {
    let tape = Tape::new();
    let (x, scale) = (tape.watch(Tensor::scalar(2.0f32)?), tape.watch(Tensor::scalar(3.0f32)?));
    let y = checkpoint_many(vec![x, scale.clone()], |inputs| Ok(vec![(&inputs[0] * &inputs[1])?]))?.remove(0);
    assert_eq!(y.backward()?.of(&scale)?.item::<f32>()?, 2.0);
    Ok(())
}
