//! A float cannot silently become a sum of histories.

use autograd::{Result, Tape, Tensor};

fn main() -> Result<()> {
    let mut total = 0.0;
    for _ in 0..3 {
        let tape = Tape::new();
        let loss = tape.watch(Tensor::scalar(2.0f32)?).square()?;
        total += loss;
    }
    assert_eq!(total, 12.0);
    Ok(())
}
