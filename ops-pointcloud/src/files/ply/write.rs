//! Writing little-endian binary PLY.

use std::io::Write;

use tensor_core::files::write_raw;
use tensor_core::{DType, Result, ensure};

use crate::files::cloud::Cloud;

/// Points that are interleaved at once.
const BLOCK: usize = 1 << 12;

/// Writes a [checked](Cloud::checked) cloud.
pub(in crate::files) fn write(writer: &mut impl Write, cloud: &Cloud) -> Result<()> {
    let count = cloud.points.shape()[0];
    writeln!(writer, "ply\nformat binary_little_endian 1.0\nelement vertex {count}")?;
    for (part, names) in cloud.attributes() {
        let stored = match part.dtype() {
            DType::F64 => "double",
            DType::F32 => "float",
            _ => "uchar",
        };
        names.iter().try_for_each(|name| writeln!(writer, "property {stored} {name}"))?;
    }
    if let Some(faces) = &cloud.faces {
        ensure!(i32::try_from(count).is_ok(), Limit, "a PLY mesh has under 2³¹ vertices, got {count}");
        writeln!(writer, "element face {}\nproperty list uchar int vertex_indices", faces.shape()[0])?;
    }
    writeln!(writer, "end_header")?;

    for first in (0..count).step_by(BLOCK) {
        let rows = first..count.min(first + BLOCK);
        let mut blocks = Vec::new();
        for (part, _) in cloud.attributes() {
            let mut bytes = Vec::new();
            write_raw(&mut bytes, &part.narrow(0, rows.clone())?)?;
            blocks.push((bytes, 3 * part.dtype().size()));
        }
        for row in 0..rows.len() {
            blocks.iter().try_for_each(|(bytes, width)| writer.write_all(&bytes[row * width..][..*width]))?;
        }
    }
    if let Some(faces) = &cloud.faces {
        for triangle in faces.as_slice::<i64>()?.as_chunks::<3>().0 {
            writer.write_all(&[3])?;
            writer.write_all(triangle.map(|corner| (corner as i32).to_le_bytes()).as_flattened())?;
        }
    }
    Ok(())
}
