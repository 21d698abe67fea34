//! Reading a user's cloud, and ending with a message.

use std::path::Path;
use std::process::ExitCode;

use ops_pointcloud::Result;
use ops_pointcloud::files::{self, Cloud};
use tensor_core::ensure;

/// Reads a file's finite points, of which there must be one.
pub(crate) fn load(path: &Path) -> Result<Cloud> {
    let mut cloud = files::read(path)?;
    let dropped = cloud.drop_non_finite()?;
    ensure!(!cloud.points.is_empty(), Format, "{}: the file has no finite point", path.display());
    if dropped > 0 {
        eprintln!("{}: dropped {dropped} non-finite points", path.display());
    }
    Ok(cloud)
}

pub(crate) fn exit(outcome: Result<()>) -> ExitCode {
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    eprintln!("error: {error}");
    ExitCode::FAILURE
}
