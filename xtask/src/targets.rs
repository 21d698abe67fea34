//! Finding, building and talking to the crates' bench targets.

use std::ffi::OsString;
use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Command, Stdio};

use harness::protocol::{Entry, Message, Place, REQUEST_VARIABLE, Request};
use serde::Deserialize;
use tensor_core::{Context, Result, ensure};

use crate::{emulate, workspace_root};

/// Where to look for targets, and where to run them.
#[derive(clap::Args)]
pub(crate) struct Scope {
    /// Use only this package. It can be given several times.
    #[arg(long, short, value_name = "PACKAGE")]
    package: Vec<String>,
    /// The device to run on: cpu, cuda, or emulated for the CUDA back end on its stand-in.
    #[arg(long, default_value = "cpu", value_name = "D")]
    pub device: Place,
}

/// A built bench target.
#[derive(Clone)]
pub(crate) struct Target {
    program: PathBuf,
    environment: Vec<(String, OsString)>,
}

impl Scope {
    /// Every bench target of this name.
    pub(crate) fn targets(&self, name: &str) -> Result<Vec<Target>> {
        let programs = self.build(name)?;
        let environment = if self.device.is_emulated() { emulate::environment()? } else { Vec::new() };
        Ok(programs.into_iter().map(|program| Target { program, environment: environment.clone() }).collect())
    }

    /// The last line of a table.
    pub(crate) fn summary(&self, counts: std::fmt::Arguments) -> String {
        match &self.device {
            device if device.is_cpu() => counts.to_string(),
            device if device.is_emulated() => format!("{counts}, EMULATED on the CUDA stand-in and not on a GPU"),
            device => format!("{counts}, on {device}"),
        }
    }

    /// Builds every bench target of this name, optimised.
    fn build(&self, name: &str) -> Result<Vec<PathBuf>> {
        #[derive(Deserialize)]
        struct Artifact {
            manifest_path: PathBuf,
            executable: PathBuf,
            target: Named,
        }
        #[derive(Deserialize)]
        struct Named {
            name: String,
        }

        let mut cargo = cargo();
        cargo.args(["build", "--release", "--message-format=json-render-diagnostics", "--bench", name]);
        cargo.args(self.package.is_empty().then_some("--workspace"));
        cargo.args(self.package.iter().map(|package| format!("--package={package}")));
        let output = cargo.stderr(Stdio::inherit()).output().context("cargo")?;
        ensure!(output.status.success(), Io, "the `{name}` targets did not build");

        let lines = output.stdout.split(|&byte| byte == b'\n');
        let mut artifacts: Vec<Artifact> = lines.filter_map(|line| serde_json::from_slice(line).ok()).collect();
        artifacts.retain(|artifact| artifact.target.name == name);
        artifacts.sort_by(|a, b| a.manifest_path.cmp(&b.manifest_path));
        Ok(artifacts.into_iter().map(|artifact| artifact.executable).collect())
    }

    /// The scenarios or workloads with these names, or with no names all that run by default.
    pub(crate) fn choose(&self, target_name: &str, names: &[String]) -> Result<Vec<(Target, String)>> {
        let mut entries: Vec<(Target, Entry)> = Vec::new();
        for target in self.targets(target_name)? {
            target.ask(&Request::List, |message| {
                if let Message::Entry(entry) = message {
                    entries.push((target.clone(), entry));
                }
            })?;
        }
        let defaults = || entries.iter().filter(|(_, entry)| !entry.only_by_name);
        let can_run = |(_, entry): &&(Target, Entry)| entry.runs_on_cuda || self.device.is_cpu();
        let (mut chosen, left_out): (Vec<_>, Vec<_>) = defaults().filter(|_| names.is_empty()).partition(can_run);
        if !left_out.is_empty() {
            let left_out: Vec<_> = left_out.iter().map(|(_, entry)| entry.name.as_str()).collect();
            eprintln!("These run only on the CPU, and are skipped: {}.", left_out.join(", "));
            ensure!(!chosen.is_empty(), Argument, "nothing is left to run on `{}`", self.device);
        }
        for name in names {
            let count = chosen.len();
            chosen.extend(entries.iter().filter(|(_, entry)| entry.name == *name));
            let known = || defaults().map(|(_, entry)| entry.name.as_str()).collect::<Vec<_>>().join(", ");
            ensure!(chosen.len() > count, Argument, "nothing is named `{name}`; there are {}", known());
        }
        Ok(chosen.into_iter().map(|(target, entry)| (target.clone(), entry.name.clone())).collect())
    }
}

impl Target {
    /// Runs the target in a process of its own. Whatever else it prints goes to standard error.
    pub(crate) fn ask(&self, request: &Request, mut listen: impl FnMut(Message)) -> Result<()> {
        let request = serde_json::to_string(request).map_err(std::io::Error::from)?;
        let mut command = Command::new(&self.program);
        command.envs(self.environment.iter().cloned());
        let mut child =
            command.env(REQUEST_VARIABLE, request).stdout(Stdio::piped()).spawn().context(self.program.display())?;
        for line in BufReader::new(child.stdout.take().expect("it is piped")).split(b'\n') {
            let line = line?;
            match serde_json::from_slice(&line) {
                Ok(message) => listen(message),
                Err(_) => eprintln!("{}", String::from_utf8_lossy(&line)),
            }
        }
        let status = child.wait()?;
        ensure!(status.success(), Check, "the process failed, with {status}");
        Ok(())
    }
}

/// The cargo that runs xtask, at the root of the workspace.
pub(crate) fn cargo() -> Command {
    let mut cargo = Command::new(std::env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    cargo.current_dir(workspace_root());
    cargo
}
