//! `cargo xtask reference`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use harness::protocol::{CaseOutcome, Message, Request, Status, reference_files};
use tensor_core::{Context, Result, ensure};

use crate::targets::Scope;
use crate::terminal::Terminal;

#[derive(clap::Args)]
pub(crate) struct Options {
    /// Reference files in the safetensors format, or folders of them.
    #[arg(value_name = "PATH", required = true)]
    paths: Vec<PathBuf>,
    #[command(flatten)]
    scope: Scope,
}

pub(crate) fn run(options: &Options) -> Result<bool> {
    let mut files = Vec::new();
    for path in &options.paths {
        let found = reference_files(path)?;
        ensure!(!found.is_empty(), Argument, "{}: the folder holds no .safetensors file", path.display());
        files.extend(found);
    }
    let runners = options.scope.targets("reference")?;
    let terminal = Terminal::new(files.len());
    let (mut passed, mut failed, mut skipped) = (0, 0, 0);
    for (index, file) in files.iter().enumerate() {
        terminal.progress(index, &file.display().to_string(), 0, 1);
        // Every crate's runner sees every case, and says whether it is one of its own.
        let mut cases = BTreeMap::new();
        for runner in &runners {
            let request = Request::Compare { file: file.clone(), device: options.scope.device.clone() };
            let listen = |message| {
                if let Message::Case(CaseOutcome { case, status }) = message {
                    let known = cases.entry(case).or_insert(Status::Unknown);
                    *known = status.max(known.clone());
                }
            };
            runner.ask(&request, listen).context(file.display())?;
        }
        for (case, status) in cases {
            let (count, verdict) = match status {
                Status::Passed(dtypes) => (&mut passed, format!("ok in {dtypes}")),
                Status::Skipped(reason) => (&mut skipped, format!("skipped: {reason}")),
                Status::Failed(reason) => (&mut failed, format!("FAILED: {reason}")),
                Status::Unknown => (&mut failed, "FAILED: no crate knows a case with this metadata".to_owned()),
            };
            *count += 1;
            terminal.line(format_args!("{}: {verdict}", format!("{} {case}", file.display()).trim_end()))?;
        }
    }
    terminal.line(options.scope.summary(format_args!("{passed} passed, {failed} failed, {skipped} skipped")))?;
    Ok(passed > 0 && failed == 0)
}
