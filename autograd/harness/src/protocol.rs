//! What xtask and a target say to each other: one [`Request`] in the environment, and [`Message`]s on standard output,
//! one JSON object a line. It is public for xtask alone, and may change in any release.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use tensor_core::{Context, Result};

pub use crate::place::Place;

/// The environment variable that holds the request. Without it, a target runs everything and prints for people.
pub const REQUEST_VARIABLE: &str = "TAPEWORKS_REQUEST";

/// What a target is asked to do.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Request {
    /// Send an [`Entry`] for each scenario or workload.
    List,
    /// Run one scenario or workload.
    Run {
        /// Its name.
        name: String,
        /// Replaces a scenario's number of measured steps.
        steps: Option<usize>,
        /// The bytes that a workload's steps must fit in.
        budget: Option<usize>,
        /// The folder in which a workload leaves its inputs and results for the peers.
        exchange: Option<PathBuf>,
        /// The device to run on.
        device: Place,
    },
    /// Run the cases of a reference file.
    Compare {
        /// The file.
        file: PathBuf,
        /// The device to run on.
        device: Place,
    },
}

/// One line of a target's answer.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Message {
    /// A scenario or workload that the target has.
    Entry(Entry),
    /// How the run was made smaller for the stand-in.
    Shrunk(String),
    /// The steps done and the steps planned.
    Progress(usize, usize),
    /// The result of a scenario.
    Leak(LeakOutcome),
    /// The result of a workload.
    Timing(Timing),
    /// The result of a reference case.
    Case(CaseOutcome),
}

/// A scenario or workload.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Entry {
    /// Its name.
    pub name: String,
    /// Whether it is left out of lists and of runs that name nothing.
    pub only_by_name: bool,
    /// Whether it can run on a CUDA device.
    pub runs_on_cuda: bool,
}

/// The figures of a scenario, the worst of its variants each, as `cargo xtask leaktest --json` prints them.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the fields are those of `LeakReport`")]
pub struct LeakFigures {
    pub name: String,
    pub passed: bool,
    pub steps: usize,
    pub growth_bytes: i64,
    pub end_bytes: usize,
    pub peak_bytes: usize,
    pub heap_growth_bytes: Option<i64>,
    pub rss_growth_bytes: Option<i64>,
}

/// All that a scenario found.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct LeakOutcome {
    /// The figures.
    pub figures: LeakFigures,
    /// The bound on the peak.
    pub peak_bound: usize,
    /// Why it failed.
    pub failures: Vec<String>,
    /// The step, the ledger and the heap, for the first variant that failed or else the first.
    pub readings: Vec<[usize; 3]>,
}

/// The figures of a workload, as `cargo xtask bench --json` prints them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Timing {
    /// Its name.
    pub workload: String,
    /// The median time of a step.
    pub ms: f64,
    /// The ledger's peak during the timed steps, inputs and params included.
    pub peak_bytes: usize,
    /// The peak of the process's resident memory, on systems that report it in `/proc`.
    pub resident_bytes: Option<usize>,
    /// What the meter that the peers share has read, if there are peers.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub footprint: Option<Footprint>,
    /// Whether it ran on the stand-in, so that the time means nothing. It is printed only if so.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub emulated: bool,
}

/// The memory of a step, by a meter that any library can be put on.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Footprint {
    /// The inputs, params and optimiser state, which are the same for every library.
    pub held_bytes: usize,
    /// How far one step raises resident memory once all freed memory is back with the system. On a GPU, how far it raises the
    /// allocated memory.
    pub rise_bytes: usize,
}

/// How one runner fared with one case, in all dtypes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CaseOutcome {
    /// The case. It is empty for a file that is one case.
    pub case: String,
    /// What happened.
    pub status: Status,
}

/// What happened to a case. Of several runners' answers, the greatest counts.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Status {
    /// The runner does not know this kind of case.
    Unknown,
    /// It cannot run here, for this reason.
    Skipped(String),
    /// It matched in these dtypes.
    Passed(String),
    /// It did not match, or could not be read.
    Failed(String),
}

impl Message {
    /// It starts a line of its own, in case the target has printed half of one.
    pub(crate) fn send(&self) {
        println!("\n{}", serde_json::to_string(self).expect("messages are plain data"));
    }
}

/// The file itself, or the `.safetensors` files in a folder and below it, sorted.
pub fn reference_files(path: &Path) -> Result<Vec<PathBuf>> {
    if !std::fs::metadata(path).context(path.display())?.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let mut files = Vec::new();
    for entry in std::fs::read_dir(path).context(path.display())? {
        let (path, kind) = entry.and_then(|entry| Ok((entry.path(), entry.file_type()?))).context(path.display())?;
        if kind.is_dir() || path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("safetensors")) {
            files.extend(reference_files(&path)?);
        }
    }
    files.sort();
    Ok(files)
}
