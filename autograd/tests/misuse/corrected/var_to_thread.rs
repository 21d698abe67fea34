//! The thread makes a tape of its own and sends gradients back.

use autograd::{Param, Result, Tape, Tensor};

pub(crate) fn main() -> Result<()> {
    let weight = Param::new(Tensor::scalar(2.0f32)?);
    let shared = weight.clone();
    let worker = std::thread::spawn(move || Tape::new().param(&shared)?.square()?.backward());
    assert_eq!(worker.join().unwrap()?.of(&weight)?.item::<f32>()?, 4.0);
    Ok(())
}
