//! Running the programs in `peers/`, which time other libraries on the same workloads.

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
    /// What a step takes beyond its inputs and params. For a whole training step, those are included.
    pub peak_bytes: Option<usize>,
}

/// A program that takes `--list` or a workload's name.
#[derive(Clone, Copy)]
enum Program {
    /// A script in `peers/`.
    Python(&'static str),
    Rust,
}

/// The programs that can run here, with their workloads.
#[derive(Default)]
pub(super) struct Peers {
    programs: Vec<(Program, Vec<String>)>,
    device: Place,
}

impl Program {
    fn command(self) -> Command {
        let folder = workspace_root().join("peers");
        match self {
            Self::Python(script) => {
                let own = folder.join(if cfg!(windows) { ".venv/Scripts/python" } else { ".venv/bin/python" });
                let mut python = Command::new(std::env::var_os("PEERS_PYTHON").unwrap_or(own.into()));
                python.arg(folder.join(script));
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
            Self::Python(_) => {
                "A Python peer is missing or failed. Install them with\n    python3 -m venv peers/.venv\n    \
                 peers/.venv/bin/pip install -r peers/requirements.txt\nor set PEERS_PYTHON to a Python that has them."
            }
            Self::Rust => {
                "A Rust peer is missing or failed. `cargo build --release` in peers/rust downloads and builds them."
            }
        }
    }

    /// The lines that it printed, and whether it succeeded.
    fn run(self, device: &Place, argument: &str) -> (Vec<String>, bool) {
        let mut command = self.command();
        command.args((!device.is_cpu()).then(|| format!("--device={device}")));
        let Ok(output) = command.arg(argument).stderr(Stdio::inherit()).output() else {
            return (Vec::new(), false);
        };
        (String::from_utf8_lossy(&output.stdout).lines().map(str::to_owned).collect(), output.status.success())
    }
}

impl Peers {
    /// Asks each program for its workloads, and says how to install one that does not answer.
    pub(super) fn find(device: &Place, workloads: &[&str]) -> Self {
        let mut programs = vec![Program::Python("bench.py")];
        if device.is_cpu() {
            programs.push(Program::Python("step_memory.py"));
            if workloads.iter().any(|name| !name.starts_with("step-")) {
                eprintln!("Looking for the peers. The Rust ones take about ten minutes to build the first time.");
                programs.push(Program::Rust);
            }
        }
        let answer = |program: Program| {
            let (workloads, has_succeeded) = program.run(device, "--list");
            if !has_succeeded {
                eprintln!("{}", program.advice());
            }
            has_succeeded.then_some((program, workloads))
        };
        Self { programs: programs.into_iter().filter_map(answer).collect(), device: device.clone() }
    }

    /// Every peer's figures for a workload, the fastest first.
    pub(super) fn measure(&self, workload: &str, notify: impl Fn(&str)) -> Vec<PeerTiming> {
        let mut timings: Vec<PeerTiming> = Vec::new();
        for (program, _) in self.programs.iter().filter(|(_, workloads)| workloads.iter().any(|name| name == workload))
        {
            let (lines, has_succeeded) = program.run(&self.device, workload);
            timings.extend(lines.iter().filter_map(|line| serde_json::from_str(line).ok()));
            if !has_succeeded {
                notify(program.advice());
            }
        }
        timings.sort_by(|a, b| a.ms.total_cmp(&b.ms));
        timings
    }
}
