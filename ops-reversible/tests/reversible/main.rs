//! The tests of this crate, one module a topic.

mod against_plain;
mod cuda;
mod drift;
mod errors;
mod layers;
mod memory;
mod replay;
mod support;
