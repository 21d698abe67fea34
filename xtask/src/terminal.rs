//! What the tasks print.

use std::io::Write;

use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;
use tensor_core::Result;
use tensor_core::memory::MIB;

/// Prints results on standard output, below a progress bar on standard error.
pub(crate) struct Terminal {
    bar: ProgressBar,
}

impl Terminal {
    /// The bar's units in one task.
    const TICKS: usize = 1000;

    pub(crate) fn new(tasks: usize) -> Self {
        let style =
            ProgressStyle::with_template("{bar:40} {percent:>3}% {elapsed} {msg}").expect("the template is valid");
        Self { bar: ProgressBar::new((tasks * Self::TICKS) as u64).with_style(style) }
    }

    /// Shows that `done` of the `planned` steps of a task are over.
    pub(crate) fn progress(&self, task: usize, name: &str, done: usize, planned: usize) {
        self.bar.set_message(name.to_owned());
        self.bar.set_position((task * Self::TICKS + done * Self::TICKS / planned.max(1)) as u64);
    }

    pub(crate) fn line(&self, text: impl std::fmt::Display) -> Result<()> {
        Ok(self.bar.suspend(|| writeln!(std::io::stdout(), "{text}"))?)
    }

    pub(crate) fn json(&self, value: &impl Serialize) -> Result<()> {
        self.line(serde_json::to_string(value).map_err(std::io::Error::from)?)
    }

    /// Prints on standard error, so that it stays out of JSON.
    pub(crate) fn notice(&self, text: impl std::fmt::Display) {
        self.bar.suspend(|| eprintln!("{text}"));
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}

pub(crate) fn mebibytes(bytes: usize) -> f64 {
    bytes as f64 / MIB as f64
}
