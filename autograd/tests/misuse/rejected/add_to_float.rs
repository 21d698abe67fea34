//! A sum with a `Var` is a `Var`, and does not fit in a float.

// Rejected with E0308.

use autograd::{Result, Tape, Tensor};

fn main() -> Result<()> {
    let mut total: f64 = 1.0;
    for _ in 0..3 {
        let tape = Tape::new();
        let loss = tape.watch(Tensor::scalar(2.0f32)?).square()?;
        total = (total + loss)?;
    }
    assert_eq!(total, 13.0);
    Ok(())
}
