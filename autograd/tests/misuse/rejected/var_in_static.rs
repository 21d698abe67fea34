//! A static cannot hold a `Var`.

use autograd::{Result, Var};

static LAST: std::sync::Mutex<Option<Var<'static>>> = std::sync::Mutex::new(None);

fn main() -> Result<()> {
    assert!(LAST.lock().unwrap().is_some());
    Ok(())
}
