//! The stand-in's own tests. Each drives it through cudarc in a child process, since faults stick to a process.
#![allow(unsafe_code, reason = "cudarc's launches and raw calls are unsafe")]

mod correct;
mod driver;
mod planted;
mod support;
