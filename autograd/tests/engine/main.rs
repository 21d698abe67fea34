//! Tests of the public API.

mod budget;
mod checkers;
#[path = "../misuse/corrected/mod.rs"]
mod corrected;
mod cuda;
mod custom_ops;
mod diagnostics;
mod functional;
mod graphs;
mod lines;
mod modules;
mod recompute;
mod rules;
mod support;
mod tape;
