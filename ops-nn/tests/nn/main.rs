//! The tests of this crate, one module a topic.

mod activations;
mod attention;
mod cuda;
mod data;
mod init;
mod layers;
mod lines;
mod losses;
mod masked;
mod metrics;
mod norms;
mod optimizers;
mod parallel;
mod resume;
mod spatial;
mod storage;
mod support;
mod tails;
