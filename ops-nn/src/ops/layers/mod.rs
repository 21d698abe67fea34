//! The layers that have no spatial axes and keep no statistics.

mod dropout;
mod embedding;
mod linear;
mod lstm;
mod sequential;

pub use dropout::Dropout;
pub use embedding::Embedding;
pub(crate) use linear::linear_with;
pub use linear::{Linear, linear};
pub use lstm::LstmCell;
pub use sequential::Sequential;
