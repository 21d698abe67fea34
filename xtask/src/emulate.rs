//! `cargo xtask emulate`.

use std::ffi::OsString;
use std::process::Command;

use tensor_core::{Context, Result};

#[derive(clap::Args)]
pub(crate) struct Options {
    /// The program and its arguments. `cargo test` runs the device tests too.
    #[arg(value_name = "COMMAND", required = true, trailing_var_arg = true, allow_hyphen_values = true)]
    command: Vec<OsString>,
}

pub(crate) fn run(options: &Options) -> Result<bool> {
    let (program, arguments) = options.command.split_first().expect("clap requires one");
    let mut command = Command::new(program);
    command.args(arguments).envs(environment()?);
    let has = |word: &str| arguments.iter().any(|argument| argument == word);
    if program == "cargo" && arguments.first().is_some_and(|first| first == "test") {
        // Device tests are ignored by default. One of them needs NVIDIA's own compiler.
        command.args((!has("--")).then_some("--")).args(["--skip", "kernels_compile"]);
        command.args((!has("--ignored") && !has("--include-ignored")).then_some("--include-ignored"));
    }
    Ok(command.status().context(program.display())?.success())
}

/// The stand-in's variables. Asking for them says so, lest the run be taken for a real one.
pub(crate) fn environment() -> Result<Vec<(String, OsString)>> {
    eprintln!("EMULATED: CUDA kernels run on the CPU stand-in. This run says nothing about a GPU's speed.");
    // A process that has them already passes them on, and need not have the sources.
    Ok(if cuda_stand_in::is_active() { Vec::new() } else { cuda_stand_in::environment()? })
}
