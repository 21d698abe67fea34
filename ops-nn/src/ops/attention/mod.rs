//! Scaled dot-product attention, in memory that is linear in the lengths.
//!
//! The op saves its inputs, its output and two numbers for each query. The backward pass computes the scores again,
//! tile by tile, as FlashAttention does (Dao et al., 2022).
//!
//! A hidden pair of a query and a key has the weight 0, but 0·NaN and 0·∞ are NaN. So no product may let a value that is
//! not finite meet a hidden pair. In the backward pass, a query whose cotangent is all zero counts as seeing no key.

mod cpu;
mod cuda;
mod multi_head;
mod op;
mod pairs;
mod problem;
mod projection;

pub use multi_head::MultiHeadAttention;
pub use op::Attention;
