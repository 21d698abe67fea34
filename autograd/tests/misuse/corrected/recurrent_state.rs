//! It goes on as a tensor.

use autograd::{Result, Tape, Tensor};

pub(crate) fn main() -> Result<()> {
    let mut state: Option<Tensor> = None;
    for _ in 0..3 {
        let tape = Tape::new();
        let x = tape.watch(Tensor::scalar(2.0f32)?);
        let next = match state {
            Some(state) => (x + state)?,
            None => x,
        };
        state = Some(next.detach()?);
    }
    assert_eq!(state.unwrap().item::<f32>()?, 6.0);
    Ok(())
}
