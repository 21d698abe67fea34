//! STL, which gives each triangle its own corners. Those in one place become one point.

use std::collections::HashMap;
use std::io::{self, BufReader, Cursor, Read};
use std::path::Path;

use tensor_core::files::{Abridged, Quoted, open};
use tensor_core::{Context, Result, bail, ensure};

use super::builder::{Builder, Columns};
use super::cloud::Cloud;
use super::source::{MAX_LINE_BYTES, Source};

/// A binary file has this much free text, the count in four bytes, and then its triangles.
const TITLE_BYTES: usize = 80;
const TRIANGLE_BYTES: u64 = 50;
/// The triangles that are parsed at once.
const BLOCK: u32 = 1 << 10;

/// Many binary files start with `solid` too, on which `stl_io` would take them for text. So their size decides.
pub(super) fn read(path: &Path) -> Result<Cloud> {
    let ((file, size), mut header, mut mesh) = (open(path)?, Vec::new(), Mesh::default());
    let mut file = BufReader::new(file);
    file.by_ref().take(TITLE_BYTES as u64 + 4).read_to_end(&mut header)?;
    let count = header.get(TITLE_BYTES..).and_then(|count| count.try_into().ok()).map(u32::from_le_bytes);
    let claimed = header.len() as u64 + u64::from(count.unwrap_or(0)) * TRIANGLE_BYTES;
    let Some(count) = count.filter(|_| claimed == size) else {
        // The highest byte of any real count is no character, but for text in UTF-16.
        let is_text = count.is_none_or(|count| count >> 24 >= 9) || header.starts_with(&[0xff, 0xfe]);
        ensure!(is_text, Format, "byte {size}: the file ends here, but its header claims {claimed} bytes");
        return Source::parse(path, |source| read_text(source, mesh));
    };
    for first in (0..count).step_by(BLOCK as usize) {
        let length = BLOCK.min(count - first);
        let mut block = [&[0; TITLE_BYTES][..], &length.to_le_bytes()].concat();
        file.by_ref().take(u64::from(length) * TRIANGLE_BYTES).read_to_end(&mut block)?;
        mesh.add(&block).context(format_args!("byte {}", header.len() as u64 + u64::from(first) * TRIANGLE_BYTES))?;
    }
    mesh.cloud.finish()
}

/// `stl_io` stops after the first solid, and refuses capitals, a solid without a name and a normal of NaN. So it is given one
/// facet at a time, without those.
fn read_text(source: &mut Source, mut mesh: Mesh) -> Result<Cloud> {
    const OPENING: &str = "solid \n";
    source.start_text();
    let (mut facet, mut is_open, mut has_solid) = (OPENING.to_owned(), false, false);
    while let Some(line) = source.line()? {
        let line = line.trim().to_ascii_lowercase();
        if !is_open {
            ensure!(line.starts_with("solid"), Format, "a solid starts with that word, got {}", Quoted(&line));
            (is_open, has_solid) = (true, true);
        } else if facet == OPENING && (line.starts_with("endsolid") || line.starts_with("end solid")) {
            is_open = false;
        } else {
            facet.extend([if line.starts_with("facet") { "facet normal 0 0 0" } else { &line }, "\n"]);
            ensure!(facet.len() <= MAX_LINE_BYTES, Limit, "a facet passes the limit of {MAX_LINE_BYTES} bytes");
            if line == "endfacet" {
                facet.push_str("endsolid");
                mesh.add(facet.as_bytes())?;
                facet.truncate(OPENING.len());
            }
        }
    }
    ensure!(has_solid && !is_open, Format, "the file ends before endsolid");
    mesh.cloud.finish()
}

#[derive(Default)]
struct Mesh {
    cloud: Builder,
    /// The point for the bits of each position.
    points: HashMap<[u32; 3], usize>,
}

impl Mesh {
    /// Adds the triangles of a small file.
    fn add(&mut self, file: &[u8]) -> Result<()> {
        let triangles =
            stl_io::create_stl_reader(&mut Cursor::new(file)).and_then(Iterator::collect::<io::Result<Vec<_>>>);
        for triangle in triangles.or_else(|error| bail!(Format, "{}", Abridged(error)))? {
            let mut corners = [0.0; 3];
            for (corner, vertex) in corners.iter_mut().zip(triangle.vertices) {
                let count = self.points.len();
                // Adding 0 makes −0 the same place.
                let point = *self.points.entry(vertex.0.map(|part| (part + 0.0).to_bits())).or_insert(count);
                if point == count {
                    self.cloud.push(&Columns::FIRST, |axis| Ok(vertex.0[axis].into()))?;
                }
                *corner = point as f64;
            }
            self.cloud.push_polygon(corners.into_iter().map(Ok), self.points.len())?;
        }
        Ok(())
    }
}
