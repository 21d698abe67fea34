//! Writing a cloud as lines of text.

use std::io::Write;

use tensor_core::{Result, with_number};

use super::cloud::Cloud;

/// Writes a [checked](Cloud::checked) cloud, with the fewest digits that read back as the same numbers.
pub(super) fn write(writer: &mut impl Write, cloud: &Cloud) -> Result<()> {
    // Plain points go without a header, since not every program skips comments.
    let names: Vec<_> = cloud.attributes().flat_map(|(_, names)| names).collect();
    if names.len() > 3 {
        writeln!(writer, "# {}", names.join(" "))?;
    }
    for row in 0..cloud.points.shape()[0] {
        for (index, (part, _)) in cloud.attributes().enumerate() {
            let gap = if index == 0 { "" } else { " " };
            with_number!(part.dtype(), T => {
                let [a, b, c] = part.as_slice::<T>()?.as_chunks().0[row];
                Ok(write!(writer, "{gap}{a:?} {b:?} {c:?}")?)
            })?;
        }
        writeln!(writer)?;
    }
    Ok(())
}
