//! The tests of this crate, one module a topic.

mod activations;
mod attention;
mod budget;
mod cuda;
mod data;
mod init;
mod layers;
mod lean;
mod lines;
mod losses;
mod masked;
mod metrics;
mod networks;
mod norms;
mod optimizers;
mod parallel;
mod ported;
mod precision;
mod pretrained;
mod resume;
mod spatial;
mod storage;
mod support;
mod tails;
