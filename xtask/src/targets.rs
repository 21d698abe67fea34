//! Finding, building and talking to the crates' bench targets.

use std::ffi::OsString;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use harness::protocol::{Entry, Message, Place, REQUEST_VARIABLE, Request};
use serde::Deserialize;
use tensor_core::{Context, Result, ensure};

use crate::{emulate, pack, workspace_root};

/// Where to look for targets, and where to run them.
#[derive(clap::Args)]
pub(crate) struct Scope {
    #[command(flatten)]
    packages: Packages,
    /// The device to run on: cpu, cuda, cuda:N, or emulated for the CUDA back end on its stand-in.
    #[arg(long, default_value = "cpu", value_name = "D")]
    pub device: Place,
}

/// The packages to build.
#[derive(clap::Args)]
pub(crate) struct Packages {
    /// Use only this package. It can be given several times.
    #[arg(long, short, value_name = "PACKAGE")]
    package: Vec<String>,
    /// Use the crate or workspace of this Cargo.toml, and not the Tapeworks workspace.
    #[arg(long, value_name = "FILE")]
    manifest_path: Option<PathBuf>,
}

/// A program, as cargo reports it.
#[derive(Deserialize)]
pub(crate) struct Artifact {
    pub manifest_path: PathBuf,
    pub executable: PathBuf,
    pub target: Named,
}

#[derive(Deserialize)]
pub(crate) struct Named {
    pub name: String,
    kind: Vec<String>,
}

/// A built bench target.
#[derive(Clone)]
pub(crate) struct Target {
    program: PathBuf,
    environment: Vec<(String, OsString)>,
}

impl Packages {
    /// Builds the targets that `selection` names to cargo, and gives those of one kind.
    pub(crate) fn build(&self, selection: &[&str], kind: &str) -> Result<Vec<Artifact>> {
        let mut cargo = cargo();
        cargo.args(["build", "--message-format=json-render-diagnostics"]).args(selection);
        cargo.args(self.package.is_empty().then_some("--workspace"));
        cargo.args(self.package.iter().map(|package| format!("--package={package}")));
        if let Some(manifest) = &self.manifest_path {
            cargo.arg("--manifest-path").arg(std::path::absolute(manifest).context(manifest.display())?);
        }
        let output = cargo.stderr(Stdio::inherit()).output().context("cargo")?;
        ensure!(output.status.success(), Io, "the targets `{}` did not build", selection.join(" "));

        let lines = output.stdout.split(|&byte| byte == b'\n');
        let mut artifacts: Vec<Artifact> = lines.filter_map(|line| serde_json::from_slice(line).ok()).collect();
        artifacts.retain(|artifact| artifact.target.kind == [kind]);
        artifacts.sort_by(|a, b| a.manifest_path.cmp(&b.manifest_path));
        Ok(artifacts)
    }
}

impl Artifact {
    /// The name of its crate's folder.
    pub(crate) fn crate_name(&self) -> String {
        self.manifest_path.parent().and_then(Path::file_name).unwrap_or_default().display().to_string()
    }
}

impl Scope {
    /// Every bench target of this name, optimised.
    pub(crate) fn targets(&self, name: &str) -> Result<Vec<Target>> {
        let programs = if let Some(root) = pack::unpacked() {
            let Packages { package, manifest_path } = &self.packages;
            ensure!(
                package.is_empty() && manifest_path.is_none(),
                Argument,
                "a pack's packages were chosen when it was made"
            );
            pack::programs(&root, name)?
        } else {
            let artifacts = self.packages.build(&["--release", "--bench", name], "bench")?;
            artifacts.into_iter().map(|artifact| artifact.executable).collect()
        };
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
                Err(_) if line.is_empty() => {}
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
