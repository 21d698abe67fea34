//! Geomview's OFF: a keyword, the counts, the vertices and the faces. Each of those starts a line.

use tensor_core::files::{Encoding, Quoted};
use tensor_core::{Result, bail, ensure};

use super::builder::{Builder, Columns};
use super::cloud::Cloud;
use super::source::{self, MAX_LINE_BYTES, Source, number};

pub(super) fn read(source: &mut Source) -> Result<Cloud> {
    let (columns, vertices, faces) = read_header(source)?;
    source.start_text();
    source.ensure_room(vertices, "0 0 0\n".len(), "vertices")?;
    source.ensure_room(faces, "0\n".len(), "faces")?;
    let mut cloud = Builder::default();
    cloud.reserve(vertices, &columns)?;

    let (mut done, mut row) = (0, String::new());
    while let Some(line) = source.line()? {
        let is_vertex = done < vertices;
        if uncommented(&line).trim().is_empty() {
            continue;
        }
        ensure!(
            is_vertex || done - vertices < faces,
            Format,
            "the header's counts are used up, but {} follows",
            Quoted(&line)
        );
        uncommented(&line).clone_into(&mut row);
        let corners = if is_vertex {
            0
        } else {
            source::count(row.split_ascii_whitespace().next().unwrap_or_default(), "corners")?
        };
        // A row may go on over several lines. If it is merely short, it takes from the next, and the file ends too early.
        let needed = if is_vertex { columns.normal.map_or(3, |_| 6) } else { corners.saturating_add(1) };
        let mut count = row.split_ascii_whitespace().count();
        while count < needed
            && let Some(line) = source.line()?
        {
            ensure!(row.len() <= MAX_LINE_BYTES, Limit, "the row passes the limit of {MAX_LINE_BYTES} bytes");
            count += uncommented(&line).split_ascii_whitespace().count();
            row.extend([" ", uncommented(&line)]);
        }
        let mut words = row.split_ascii_whitespace();
        if is_vertex {
            // One number in place of a colour refers to a palette that the file does not hold.
            let columns = Columns { colour: columns.colour.filter(|&[.., blue]| count > blue), ..columns };
            // The builder asks for the columns in the order that they have here.
            cloud.push(&columns, |_| number(words.next(), Encoding::F64))?;
        } else {
            words.next();
            cloud.push_polygon((0..corners).map(|_| number(words.next(), Encoding::F64)), vertices)?;
        }
        done += 1;
    }
    ensure!(done >= vertices, Format, "the file ends after {done} of its {vertices} vertices");
    ensure!(done - vertices == faces, Format, "the file ends after {} of its {faces} faces", done - vertices);
    cloud.finish()
}

/// The keyword may be missing, and the counts may follow it on its line, even without a space.
fn read_header(source: &mut Source) -> Result<(Columns, usize, usize)> {
    let mut columns = Columns::FIRST;
    loop {
        let line = source.header_line("the counts of an OFF file")?;
        let text = uncommented(&line).trim().to_ascii_uppercase();
        let counts = match text.split_once("OFF") {
            Some((prefix, rest)) => {
                let extras = prefix.trim_start_matches("ST");
                ensure!(
                    matches!(extras, "" | "C" | "N" | "CN" | "NC") && !rest.contains("BINARY"),
                    Format,
                    "only OFF in text and in three dimensions is supported, got {}",
                    Quoted(&line)
                );
                columns.normal = extras.contains('N').then_some([3, 4, 5]);
                columns.colour =
                    extras.contains('C').then_some(if extras.contains('N') { [6, 7, 8] } else { [3, 4, 5] });
                rest
            }
            None => &text,
        };
        match counts.split_ascii_whitespace().take(4).collect::<Vec<_>>()[..] {
            [] => {}
            [vertices, faces] | [vertices, faces, _] => {
                return Ok((columns, source::count(vertices, "vertices")?, source::count(faces, "faces")?));
            }
            _ => {
                bail!(Format, "an OFF file starts with its numbers of vertices, faces and edges, got {}", Quoted(&line))
            }
        }
    }
}

fn uncommented(line: &str) -> &str {
    line.split_once('#').map_or(line, |(content, _)| content)
}
