//! Steps within a stated budget.

pub(crate) mod exact;
mod training;

use autograd::{Budget, Error, ErrorKind, Result};
use tensor_core::Device;
use tensor_core::memory::Account;

/// Builds something and then works with it within `budget`, under an account of its own. It also gives the peak.
fn within<S, R>(
    device: Device,
    budget: Option<usize>,
    build: impl FnOnce() -> Result<S>,
    work: impl FnOnce(S) -> Result<R>,
) -> Result<(R, usize)> {
    let account = Account::new(device);
    let result = account.run(|| {
        let built = build()?;
        account.reset_peak();
        let _budget = budget.map(|bytes| Budget::on(device, bytes)).transpose()?;
        work(built)
    });
    assert_eq!(account.usage().live, 0, "bytes are still live");
    let (result, peak) = (result?, account.usage().peak);
    assert!(budget.is_none_or(|budget| peak <= budget), "the peak of {peak} passes {budget:?}");
    Ok((result, peak))
}

/// The least budget, as an error states it.
#[track_caller]
fn least_in(error: &Error) -> usize {
    let text = error.to_string();
    let bytes = text.split_once(" bytes), and has").and_then(|(before, _)| before.rsplit_once('(')?.1.parse().ok());
    bytes
        .filter(|_| error.kind() == ErrorKind::OutOfMemory)
        .unwrap_or_else(|| panic!("no least budget is in: {error:?}"))
}
