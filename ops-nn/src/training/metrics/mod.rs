//! Scores of predictions, and a file to log them in.

mod log;
mod scores;

pub use log::MetricLog;
pub use scores::{accuracy, hard_dice};
