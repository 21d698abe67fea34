//! Where a target runs: on the CPU, on a GPU, or on the CUDA stand-in.

use std::ffi::OsString;
use std::str::FromStr;
use std::sync::LazyLock;
use std::{env, fmt};

use serde::{Deserialize, Serialize};
use tensor_core::{Device, Error, Result, cuda, ensure};

use crate::protocol::{REQUEST_VARIABLE, Request};

const EMULATED: &str = "emulated";

/// What `--device` names: a device, or `emulated` for the CUDA back end on its stand-in. Nothing is opened yet.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Place(String);

impl Place {
    /// Whether this is the host.
    pub fn is_cpu(&self) -> bool {
        *self == Self::default()
    }

    /// Whether this is the stand-in.
    pub fn is_emulated(&self) -> bool {
        self.0 == EMULATED
    }

    /// Opens the device. The driver names itself, so neither the stand-in nor a GPU can pass for the other.
    pub fn open(&self) -> Result<Device> {
        let device: Device = if self.is_emulated() { "cuda" } else { &self.0 }.parse()?;
        if device.is_cuda() {
            let name = &cuda::properties(device)?.name;
            ensure!(name.contains(EMULATED) == self.is_emulated(), Device, "`{self}` was asked for, but got {name}");
        }
        Ok(device)
    }
}

impl Default for Place {
    fn default() -> Self {
        Self(Device::CPU.to_string())
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

impl FromStr for Place {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let is_numbered = name.strip_prefix("cuda:").is_some_and(|ordinal| ordinal.parse::<usize>().is_ok());
        let is_known = is_numbered || ["cpu", "cuda", EMULATED].contains(&name);
        ensure!(is_known, Device, "the device must be `cpu`, `cuda`, `cuda:N` or `{EMULATED}`, got `{name}`");
        Ok(Self(name.to_owned()))
    }
}

/// The place in this process's request. It is known before `main` builds its list of scenarios or workloads.
pub(crate) fn requested() -> &'static Place {
    static PLACE: LazyLock<Place> = LazyLock::new(|| {
        let request = env::var(REQUEST_VARIABLE).ok().and_then(|text| serde_json::from_str(&text).ok());
        match request {
            Some(Request::Run { device, .. } | Request::Compare { device, .. }) => device,
            Some(Request::List) | None => Place::default(),
        }
    });
    &PLACE
}

/// The device on which a scenario or workload puts its tensors. It is the CPU unless that was marked with `on_cuda`.
///
/// # Panics
/// If the device cannot be opened. Within a scenario or workload it is open already.
pub fn device() -> Device {
    static DEVICE: LazyLock<Device> = LazyLock::new(|| requested().open().unwrap_or_else(|error| panic!("{error}")));
    *DEVICE
}

/// Whether kernels run on the stand-in, which does about 10⁷ simple things a second.
pub fn is_emulated() -> bool {
    requested().is_emulated()
}

/// One of two sizes. A scenario or workload that uses this says so through its `when_emulated`.
pub fn sized<T>(full: T, when_emulated: T) -> T {
    if is_emulated() { when_emulated } else { full }
}

/// The words that start the running program again. Under an emulator, they begin with the runner that cargo was given.
pub fn this_program() -> Result<Vec<OsString>> {
    let target = format!("CARGO_TARGET_{}_", env::consts::ARCH.to_uppercase());
    let names_runner = |name: &str| name.starts_with(&target) && name.ends_with("_LINUX_GNU_RUNNER");
    let runner = env::vars_os().find(|(name, _)| cfg!(target_os = "linux") && name.to_str().is_some_and(names_runner));
    let runner = runner.map(|(_, words)| words).unwrap_or_default();
    Ok(runner.to_string_lossy().split_whitespace().map(OsString::from).chain([env::current_exe()?.into()]).collect())
}
