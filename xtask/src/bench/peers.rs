//! Running the programs in `peers/`, which time other libraries on our inputs and compare their results with ours.

use std::path::Path;
use std::process::{Command, Stdio};

use harness::protocol::Place;
use serde::{Deserialize, Serialize};

use crate::targets::cargo;
use crate::workspace_root;

/// One peer's figures for one workload.
#[derive(Serialize, Deserialize)]
pub(super) struct PeerTiming {
    pub peer: String,
    pub ms: f64,
    /// As in [`Footprint`](harness::protocol::Footprint).
    pub rise_bytes: Option<usize>,
    /// The greatest distance of a result from ours, as a share of our result's norm. It is missing if it is not finite.
    pub difference: Option<f64>,
    /// Whether that is close enough to count as the same result.
    pub agrees: bool,
}

/// A program that takes a workload's name, the folder of its inputs and results, and the peers to run if not all.
#[derive(Clone, Copy)]
enum Program {
    Python,
    Rust,
}

/// The programs that can run here, with their workloads.
#[derive(Default)]
pub(super) struct Peers {
    programs: Vec<(Program, String)>,
    device: Place,
}

impl Program {
    fn command(self, device: &Place) -> Command {
        let folder = workspace_root().join("peers");
        match self {
            Self::Python => {
                let own = folder.join(if cfg!(windows) { ".venv/Scripts/python" } else { ".venv/bin/python" });
                let mut python = Command::new(std::env::var_os("PEERS_PYTHON").unwrap_or(own.into()));
                python.arg(folder.join("bench.py")).arg(format!("--device={device}"));
                python
            }
            Self::Rust => {
                // Its own folder's settings build the peers for this very processor.
                let mut cargo = cargo();
                cargo.current_dir(folder.join("rust")).args(["run", "--quiet", "--release", "--", "bench"]);
                cargo
            }
        }
    }

    fn advice(self) -> &'static str {
        match self {
            Self::Python => {
                "A Python peer is missing or failed. Install them with\n    python3 -m venv peers/.venv\n    \
                 peers/.venv/bin/pip install -r peers/requirements.txt\nor set PEERS_PYTHON to a Python that has them."
            }
            Self::Rust => {
                "A Rust peer is missing or failed. `cargo build --release` in peers/rust downloads and builds them."
            }
        }
    }
}

/// What a command printed, and whether it succeeded.
fn output_of(command: &mut Command) -> (String, bool) {
    let output = command.stderr(Stdio::inherit()).output();
    output
        .map(|output| (String::from_utf8_lossy(&output.stdout).into_owned(), output.status.success()))
        .unwrap_or_default()
}

impl Peers {
    /// Finds each program's workloads, and says how to install the Python peers if they do not answer.
    pub(super) fn find(device: &Place, workloads: &[&str]) -> Self {
        let (listed, has_succeeded) = output_of(Program::Python.command(device).arg("--list"));
        if !has_succeeded {
            eprintln!("{}", Program::Python.advice());
        }
        let mut programs = vec![(Program::Python, listed)];
        let listed = std::fs::read_to_string(workspace_root().join("peers/rust/workloads.txt")).unwrap_or_default();
        if device.is_cpu() && listed.lines().any(|name| workloads.contains(&name)) {
            eprintln!("The Rust peers take about ten minutes to build the first time.");
            programs.push((Program::Rust, listed));
        }
        Self { programs, device: device.clone() }
    }

    /// The figures of the `chosen` peers of a workload, or of all if none is.
    pub(super) fn measure(
        &self,
        workload: &str,
        exchange: &Path,
        chosen: &[&str],
        notify: impl Fn(&str),
    ) -> Vec<PeerTiming> {
        let mut timings = Vec::new();
        for (program, _) in self.programs.iter().filter(|(_, listed)| listed.lines().any(|name| name == workload)) {
            let (output, has_succeeded) =
                output_of(program.command(&self.device).arg(workload).arg(exchange).args(chosen));
            timings.extend(output.lines().filter_map(|line| serde_json::from_str::<PeerTiming>(line).ok()));
            if !has_succeeded {
                notify(program.advice());
            }
        }
        timings
    }
}
