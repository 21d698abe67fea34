//! It saves a tensor.

use autograd::{Result, Saved, Tensor};

#[derive(Clone, Saved)]
struct State {
    x: Tensor,
}

pub(crate) fn main() -> Result<()> {
    let state = State { x: Tensor::scalar(2.0f32)? };
    assert_eq!(state.x.item::<f32>()?, 2.0);
    Ok(())
}
