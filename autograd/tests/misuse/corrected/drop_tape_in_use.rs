//! Afterwards it can.

use autograd::{Result, Tape, Tensor};

pub(crate) fn main() -> Result<()> {
    let tape = Tape::new();
    let x = tape.watch(Tensor::scalar(2.0f32)?);
    assert_eq!(x.item::<f32>()?, 2.0);
    drop(tape);
    Ok(())
}
