//! The Stanford polygon format: a header of elements and their properties, then the rows of each element in turn.

mod header;
mod read;
mod write;

pub(super) use read::read;
pub(super) use write::write;
