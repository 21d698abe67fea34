//! A tape cannot be dropped while a `Var` is in use.

// Rejected with E0505.

use autograd::{Result, Tape, Tensor};

fn main() -> Result<()> {
    let tape = Tape::new();
    let x = tape.watch(Tensor::scalar(2.0f32)?);
    drop(tape);
    assert_eq!(x.item::<f32>()?, 2.0);
    Ok(())
}
