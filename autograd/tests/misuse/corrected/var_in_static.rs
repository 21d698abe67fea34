//! It can hold a tensor.

use autograd::{Result, Tape, Tensor};

static LAST: std::sync::Mutex<Option<Tensor>> = std::sync::Mutex::new(None);

pub(crate) fn main() -> Result<()> {
    *LAST.lock().unwrap() = Some(Tape::new().watch(Tensor::scalar(2.0f32)?).detach()?);
    assert!(LAST.lock().unwrap().is_some());
    Ok(())
}
