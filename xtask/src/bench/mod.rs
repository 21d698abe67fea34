//! `cargo xtask bench`.

use harness::protocol::{Message, Request, Timing};
use tensor_core::{Context, Result, bail};

use crate::targets::{Scope, Target};
use crate::terminal::{Terminal, mebibytes};

#[derive(clap::Args)]
pub(crate) struct Options {
    /// The workloads to run. The default is all but those that run only by name.
    #[arg(value_name = "NAME")]
    names: Vec<String>,
    /// Print one JSON object a line, and nothing else.
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    scope: Scope,
}

pub(crate) fn run(options: &Options) -> Result<bool> {
    let workloads = options.scope.choose("workloads", &options.names)?;
    let terminal = Terminal::new(workloads.len());
    let width = workloads.iter().map(|(_, name)| name.len()).fold("workload".len(), usize::max);
    if !options.json {
        terminal.line(format_args!("{:width$} {:>12} {:>10}", "workload", "median ms", "peak MiB"))?;
    }
    let mut has_passed = true;
    for (index, (target, name)) in workloads.iter().enumerate() {
        terminal.progress(index, name, 0, 1);
        match measure(target, name, &options.scope).context(name) {
            Ok(timing) if options.json => terminal.json(&timing)?,
            Ok(Timing { ms, peak_bytes, .. }) => {
                terminal.line(format_args!("{name:width$} {ms:>12.3} {:>10.1}", mebibytes(peak_bytes)))?;
            }
            Err(error) => {
                terminal.notice(error);
                has_passed = false;
            }
        }
    }
    Ok(has_passed)
}

fn measure(target: &Target, name: &str, scope: &Scope) -> Result<Timing> {
    let mut timing = None;
    target.ask(
        &Request::Run { name: name.to_owned(), steps: None, device: scope.device.to_string() },
        |message| {
            if let Message::Timing(result) = message {
                timing = Some(result);
            }
        },
    )?;
    let Some(timing) = timing else { bail!(Check, "it gave no result") };
    Ok(timing)
}
