//! A model cannot keep a `Var` past its tape.

// Rejected with E0597.

use autograd::{Result, Tape, Tensor, Var};

struct Model<'t> {
    last_loss: Option<Var<'t>>,
}

fn main() -> Result<()> {
    let mut model = Model { last_loss: None };
    for _ in 0..3 {
        let tape = Tape::new();
        let loss = tape.watch(Tensor::scalar(2.0f32)?).square()?;
        model.last_loss = Some(loss);
    }
    assert!(model.last_loss.is_some());
    Ok(())
}
