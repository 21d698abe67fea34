//! Tests of the public API.

mod budget;
mod checkers;
mod cuda;
mod custom_ops;
mod diagnostics;
mod functional;
mod graphs;
mod lines;
mod misuse;
mod modules;
mod recompute;
mod rules;
mod support;
mod tape;
