//! A `Var` cannot leave the function that owns its tape.

// Rejected with E0515.

use autograd::{Result, Tape, Tensor, Var};

fn loss<'t>() -> Result<Var<'t>> {
    let tape = Tape::new();
    tape.watch(Tensor::scalar(2.0f32)?).square()
}

fn main() -> Result<()> {
    assert_eq!(loss()?.item::<f32>()?, 4.0);
    Ok(())
}
