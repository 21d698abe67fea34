//! The tests of this crate, one module a topic.

mod init;
mod norms;
mod spatial;
