//! Pooling over windows, and over whole images.

mod adaptive;
mod average;
mod max;
mod options;

use autograd::Var;
use tensor_core::{Context, Result, located};

pub use adaptive::{adaptive_avg_pool, adaptive_max_pool};
pub use average::AvgPool;
pub use max::MaxPool;

use super::images::spatial_sides;

/// The mean of each channel over its spatial axes, as samples × channels.
#[located]
pub fn global_avg_pool(x: Var<'_>) -> Result<Var<'_>> {
    pixels(x).and_then(|x| x.mean_over(-1)).context("global_avg_pool")
}

/// The maximum of each channel over its spatial axes, as samples × channels. The first maximum gets the gradient.
#[located]
pub fn global_max_pool(x: Var<'_>) -> Result<Var<'_>> {
    pixels(x).and_then(|x| Ok(x.max_with_indices(-1)?.0)).context("global_max_pool")
}

/// Samples × channels × pixels.
fn pixels(x: Var<'_>) -> Result<Var<'_>> {
    spatial_sides(x.shape())?;
    x.flatten(2, -1)
}
