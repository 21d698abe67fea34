//! Their items do.

use autograd::{Result, Tape, Tensor, Var};

pub(crate) fn main() -> Result<()> {
    let tape = Tape::new();
    let losses = [tape.watch(Tensor::scalar(2.0f32)?), tape.watch(Tensor::scalar(3.0f32)?)];
    let total: f64 = losses.iter().map(Var::item::<f64>).sum::<Result<f64>>()?;
    assert_eq!(total, 5.0);
    Ok(())
}
