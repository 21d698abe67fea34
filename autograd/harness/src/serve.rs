//! What the `main` of every target does.

use std::env;
use std::process::ExitCode;

use tensor_core::{Error, ErrorKind, Result, bail};

use crate::protocol::{Entry, REQUEST_VARIABLE, Request};

/// The options of Rust's test runner that are followed by a value. `cargo test` passes them to every target.
const OPTIONS_WITH_VALUES: [&str; 7] =
    ["--skip", "--test-threads", "--color", "--format", "--logfile", "--shuffle-seed", "-Z"];

/// Answers the request, or calls `run_alone` if there is none. `run_alone` gives the numbers that passed and failed.
pub(crate) fn serve(
    answer: impl FnOnce(Request) -> Result<()>,
    run_alone: impl FnOnce() -> Result<[usize; 2]>,
) -> ExitCode {
    let has_passed = match env::var(REQUEST_VARIABLE) {
        Ok(request) => {
            let request = serde_json::from_str(&request).map_err(|error| Error::new(ErrorKind::Argument, error));
            request.and_then(answer).map(|()| true)
        }
        // Test runners ask each binary for its tests first.
        Err(_) if env::args_os().any(|argument| argument == "--list") => Ok(true),
        Err(_) => run_alone().map(|[passed, failed]| {
            println!("{passed} passed, {failed} failed");
            failed == 0
        }),
    };
    match has_passed.inspect_err(|error| eprintln!("{error}")) {
        Ok(true) => ExitCode::SUCCESS,
        _ => ExitCode::FAILURE,
    }
}

impl Entry {
    pub(crate) fn new(name: String) -> Self {
        Self { name, only_by_name: false, runs_on_cuda: false }
    }

    /// Whether the command line of a target that runs alone names this, or names nothing and so means all.
    pub(crate) fn is_chosen(&self) -> bool {
        let (mut arguments, mut names) = (env::args_os().skip(1), Vec::new());
        while let Some(argument) = arguments.next() {
            if OPTIONS_WITH_VALUES.iter().any(|&option| argument == option) {
                arguments.next();
            } else if !argument.as_encoded_bytes().starts_with(b"-") {
                names.push(argument);
            }
        }
        if names.is_empty() { !self.only_by_name } else { names.iter().any(|name| *name == *self.name) }
    }
}

/// The item of this name, or an error. Of two with one name, the second would never run.
pub(crate) fn find<'a, T>(items: &'a [T], entry_of: impl Fn(&T) -> &Entry, name: &str) -> Result<&'a T> {
    match items.iter().filter(|item| entry_of(item).name == name).collect::<Vec<_>>()[..] {
        [item] => Ok(item),
        ref found => bail!(Argument, "one thing in this target must be named `{name}`, got {}", found.len()),
    }
}
