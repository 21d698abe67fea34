//! It can keep a tensor.

use autograd::{Result, Tape, Tensor};

struct Model {
    last_loss: Option<Tensor>,
}

pub(crate) fn main() -> Result<()> {
    let mut model = Model { last_loss: None };
    for _ in 0..3 {
        let tape = Tape::new();
        let loss = tape.watch(Tensor::scalar(2.0f32)?).square()?;
        model.last_loss = Some(loss.detach()?);
    }
    assert!(model.last_loss.is_some());
    Ok(())
}
