//! Exact tiles: running a block piece by piece, so that its large values never exist whole.
//!
//! The block's function is [traced](trace) on placeholders, which gives a [program] of ops that have each declared a
//! [`Tiling`]. A [sweep] runs that program for one [cut] of its goal after another. Only the goals, which are the block's
//! outputs and its reductions, become [nodes](node) of the tape. A first trace is a rehearsal, from which the
//! [estimate] picks the number of tiles.

mod cut;
mod estimate;
mod node;
mod program;
mod region;
mod sweep;
mod tiling;
mod trace;

pub(crate) use estimate::Estimate;
pub use region::Region;
pub use tiling::{Fold, Keeps, Tiling};
pub(crate) use trace::{Tracer, rehearse, run_in_tiles};
