//! Readings of the process's resident memory, on systems that report it in `/proc`.

use tensor_core::memory::{Account, empty_cache};
use tensor_core::{Device, Result};

use crate::protocol::Footprint;

pub(crate) fn peak_resident_bytes() -> Option<usize> {
    status("VmHWM:")
}

/// Runs `step` on the meter. This resets [`peak_resident_bytes`] and the ledger's peak.
pub(crate) fn footprint(device: Device, step: impl FnOnce() -> Result<()>) -> Result<Option<Footprint>> {
    let account = Account::process(device);
    empty_cache();
    account.reset_peak();
    let resident = std::fs::write("/proc/self/clear_refs", "5").ok().and_then(|()| status("VmRSS:"));
    let held_bytes = account.usage().live;
    step()?;
    let readings = if device == Device::CPU {
        peak_resident_bytes().zip(resident)
    } else {
        Some((account.usage().peak, held_bytes))
    };
    Ok(readings.map(|(peak, before)| Footprint { held_bytes, rise_bytes: peak.saturating_sub(before) }))
}

fn status(key: &str) -> Option<usize> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix(key))?;
    Some(line.trim().strip_suffix("kB")?.trim().parse::<usize>().ok()? * 1024)
}
