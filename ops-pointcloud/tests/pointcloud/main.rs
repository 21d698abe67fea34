//! The point-cloud crate through its public API.

mod bad_input;
mod clouds;
mod cuda;
mod files;
mod gradients;
mod layers;
mod meshes;
mod search;
mod transport;
