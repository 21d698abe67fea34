//! The layers that have no spatial axes and keep no statistics.

mod dropout;
pub(crate) mod drops;
mod embedding;
mod linear;
mod lora;
mod lstm;
mod rotary;
mod sequential;

pub use dropout::Dropout;
pub use embedding::Embedding;
pub(crate) use linear::linear_with;
pub use linear::{Linear, linear};
pub use lora::Lora;
pub use lstm::LstmCell;
pub use rotary::Rotary;
pub use sequential::Sequential;
