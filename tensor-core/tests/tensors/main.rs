//! Tests of the public API.

mod files;
