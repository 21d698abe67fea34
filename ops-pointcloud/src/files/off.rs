//! Geomview's OFF: a keyword, the counts, a line for each vertex and a line for each face.

use tensor_core::files::{Encoding, Quoted};
use tensor_core::{Result, bail, ensure};

use super::builder::{Builder, Columns};
use super::cloud::Cloud;
use super::source::{self, Source, number};

pub(super) fn read(source: &mut Source) -> Result<Cloud> {
    let (columns, vertices, faces) = read_header(source)?;
    source.start_text();
    source.ensure_room(vertices, "0 0 0\n".len(), "vertices")?;
    source.ensure_room(faces, "0\n".len(), "faces")?;
    let mut cloud = Builder::default();
    cloud.reserve(vertices, &columns)?;

    let mut done = 0;
    while let Some(line) = source.line()? {
        let mut words = uncommented(&line).split_ascii_whitespace().peekable();
        if words.peek().is_none() {
            continue;
        }
        if done < vertices {
            // One number in place of a colour refers to a palette that the file does not hold.
            let has_colour = columns.colour.is_some_and(|[.., blue]| words.clone().count() > blue);
            let columns = Columns { colour: columns.colour.filter(|_| has_colour), ..columns };
            // The builder asks for the columns in the order that they have here.
            cloud.push(&columns, |_| number(words.next(), Encoding::F64))?;
        } else if done - vertices < faces {
            let corners = source::count(words.next().unwrap_or_default(), "corners")?;
            cloud.push_polygon((0..corners).map(|_| number(words.next(), Encoding::F64)), vertices)?;
        } else {
            bail!(Format, "the header's counts are used up, but {} follows", Quoted(&line));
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
