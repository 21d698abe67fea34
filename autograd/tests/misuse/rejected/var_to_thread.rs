//! A `Var` stays on its thread.

// Rejected with E0277.

use autograd::{Param, Result, Tape, Tensor};

fn main() -> Result<()> {
    let weight = Param::new(Tensor::scalar(2.0f32)?);
    let tape = Tape::new();
    let loss = tape.param(&weight)?.square()?;
    let worker = std::thread::spawn(move || loss.backward());
    assert_eq!(worker.join().unwrap()?.of(&weight)?.item::<f32>()?, 4.0);
    Ok(())
}
