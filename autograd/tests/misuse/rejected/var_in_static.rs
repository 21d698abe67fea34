//! A static cannot hold a `Var`.

// Rejected with E0277.

use autograd::{Result, Var};

static LAST: std::sync::Mutex<Option<Var<'static>>> = std::sync::Mutex::new(None);

fn main() -> Result<()> {
    assert!(LAST.lock().unwrap().is_some());
    Ok(())
}
