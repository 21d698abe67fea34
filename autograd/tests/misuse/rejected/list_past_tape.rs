//! A list cannot keep a `Var` past its tape.

// Rejected with E0597.

use autograd::{Result, Tape, Tensor};

fn main() -> Result<()> {
    let mut losses = Vec::new();
    for _ in 0..3 {
        let tape = Tape::new();
        let loss = tape.watch(Tensor::scalar(2.0f32)?).square()?;
        losses.push(loss);
    }
    assert_eq!(losses[2].item::<f32>()?, 4.0);
    Ok(())
}
