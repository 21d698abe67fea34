//! Where a tensor's storage lives.

use std::fmt;
use std::str::FromStr;

use crate::cuda::Gpu;
use crate::{Context, Error, Result, bail, located};

/// A place for tensors, with its own memory ledger. Having one shows that it could be opened.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Device {
    kind: Kind,
    ordinal: u8,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
enum Kind {
    #[default]
    Cpu,
    Cuda,
}

#[located]
impl Device {
    /// The host.
    pub const CPU: Self = Self { kind: Kind::Cpu, ordinal: 0 };

    /// Opens an NVIDIA GPU, counted from 0. It is an error if there is no such GPU, if its driver, NVRTC or cuBLAS is
    /// missing or does not suit it, or if the feature `cuda` is off.
    pub fn cuda(ordinal: usize) -> Result<Self> {
        Gpu::open(ordinal).context(format_args!("cuda:{ordinal}"))?;
        Ok(Self { kind: Kind::Cuda, ordinal: ordinal as u8 })
    }

    /// Whether this is a GPU, by which an op chooses its kernel. Without the feature `cuda` it is a constant.
    #[inline]
    pub fn is_cuda(self) -> bool {
        cfg!(feature = "cuda-unversioned") && self.kind == Kind::Cuda
    }

    /// Which device of its kind this is.
    pub fn ordinal(self) -> usize {
        self.ordinal.into()
    }

    /// Waits until all work that is queued on the device has ended, as a timing must.
    pub fn synchronize(self) -> Result<()> {
        if self.is_cuda() { Gpu::of(self)?.synchronize().context(self) } else { Ok(()) }
    }

    /// An error unless this is the host, for an op that has no other kernel. The message names the way out.
    #[inline]
    pub fn ensure_cpu(self) -> Result<()> {
        if self.is_cuda() { Err(self.lacks_kernel()) } else { Ok(()) }
    }

    #[cold]
    pub(crate) fn lacks_kernel(self) -> Error {
        let advice = "move the tensors with `to_device(Device::CPU)`, which gradients pass through";
        Error::new(crate::ErrorKind::Device, format!("there is no kernel for {self}; {advice}"))
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.kind {
            Kind::Cpu => f.pad("cpu"),
            Kind::Cuda => f.pad(&format!("cuda:{}", self.ordinal)),
        }
    }
}

/// Reads `cpu`, `cuda` or `cuda:N`, and opens that device.
#[located]
impl FromStr for Device {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match (name, name.strip_prefix("cuda:").map(str::parse)) {
            ("cpu", _) => Ok(Self::CPU),
            ("cuda", _) => Self::cuda(0),
            (_, Some(Ok(ordinal))) => Self::cuda(ordinal),
            _ => bail!(Device, "the device must be `cpu`, `cuda` or `cuda:N`, got `{name}`"),
        }
    }
}
