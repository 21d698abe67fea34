//! `Var`s do not sum to a float.

// Rejected with E0277.

use autograd::{Result, Tape, Tensor};

fn main() -> Result<()> {
    let tape = Tape::new();
    let losses = [tape.watch(Tensor::scalar(2.0f32)?), tape.watch(Tensor::scalar(3.0f32)?)];
    let total: f64 = losses.into_iter().sum();
    assert_eq!(total, 5.0);
    Ok(())
}
