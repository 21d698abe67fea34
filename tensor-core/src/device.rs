//! Where a tensor's storage lives.

use std::fmt;
use std::str::FromStr;

use crate::{Error, Result, bail};

/// A place for tensors, with its own memory ledger.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Device {
    kind: DeviceKind,
}

/// The kind of processor behind a [`Device`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DeviceKind {
    /// The host's processors.
    #[default]
    Cpu,
}

impl Device {
    /// The host.
    pub const CPU: Self = Self { kind: DeviceKind::Cpu };

    /// The kind of processor, by which an op chooses its kernel.
    pub fn kind(self) -> DeviceKind {
        self.kind
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.kind {
            DeviceKind::Cpu => f.pad("cpu"),
        }
    }
}

impl FromStr for Device {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name {
            "cpu" => Ok(Self::CPU),
            _ => bail!(Device, "there is no back end for the device `{name}`; the only one is `cpu`"),
        }
    }
}
