//! `item` gives the number.

use autograd::{Result, Tape, Tensor};

pub(crate) fn main() -> Result<()> {
    let mut total = 0.0;
    for _ in 0..3 {
        let tape = Tape::new();
        let loss = tape.watch(Tensor::scalar(2.0f32)?).square()?;
        total += loss.item::<f64>()?;
    }
    assert_eq!(total, 12.0);
    Ok(())
}
