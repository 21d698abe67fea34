//! Recurrent state cannot carry its history into the next step.

// Rejected with E0597.

use autograd::{Result, Tape, Tensor, Var};

fn main() -> Result<()> {
    let mut state: Option<Var> = None;
    for _ in 0..3 {
        let tape = Tape::new();
        let x = tape.watch(Tensor::scalar(2.0f32)?);
        let next = match state {
            Some(state) => (x + state)?,
            None => x,
        };
        state = Some(next);
    }
    assert_eq!(state.unwrap().item::<f32>()?, 6.0);
    Ok(())
}
