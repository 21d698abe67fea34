//! A float cannot silently become a sum of histories.

// Rejected with E0277: write `loss.item::<f64>()?` to add its value.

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
