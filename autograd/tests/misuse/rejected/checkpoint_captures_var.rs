//! A recomputed closure cannot capture a `Var`, whose gradient would be lost.

// Rejected with E0277.

use autograd::{Result, Tape, Tensor, checkpoint};

fn main() -> Result<()> {
    let tape = Tape::new();
    let (x, scale) = (tape.watch(Tensor::scalar(2.0f32)?), tape.watch(Tensor::scalar(3.0f32)?));
    let captured = scale.clone();
    let y = checkpoint(x, move |x| x * captured.value())?;
    assert_eq!(y.backward()?.of(&scale)?.item::<f32>()?, 2.0);
    Ok(())
}
