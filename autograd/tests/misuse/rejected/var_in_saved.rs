//! An op cannot save a `Var`, not even one of a leaked tape.

// Rejected with E0277: cannot be saved for a backward pass.

use autograd::{Result, Saved, Tape, Tensor, Var};

#[derive(Clone, Saved)]
struct State {
    x: Var<'static>,
}

fn main() -> Result<()> {
    let state = State { x: Box::leak(Box::new(Tape::new())).watch(Tensor::scalar(2.0f32)?) };
    assert_eq!(state.x.item::<f32>()?, 2.0);
    Ok(())
}
