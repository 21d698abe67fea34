//! Attention on the CPU, one tile of scores at a time. The output is not empty.

mod backward;
mod forward;
mod tile;

pub(super) use backward::backward;
pub(super) use forward::forward;
