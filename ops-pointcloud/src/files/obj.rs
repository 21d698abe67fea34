//! Wavefront OBJ: one statement a line, of which only vertices, normals and faces matter here.

use std::io::Write;
use std::str::SplitAsciiWhitespace;

use tensor_core::files::{Encoding, Quoted};
use tensor_core::{DType, Result, Tensor, bail, ensure, with_float};

use super::builder::{Builder, Columns};
use super::cloud::Cloud;
use super::source::{MAX_LINE_BYTES, Source, number};

pub(super) fn read(source: &mut Source) -> Result<Cloud> {
    source.start_text();
    let (mut mesh, mut statement) = (Mesh::default(), String::new());
    let mut line_of_highest = None;
    while let Some(line) = source.line()? {
        statement.push_str(line.split('#').next().unwrap_or_default().trim_end());
        // A backslash continues a statement on the next line.
        if statement.ends_with('\\') {
            ensure!(
                statement.len() <= MAX_LINE_BYTES,
                Limit,
                "the statement passes the limit of {MAX_LINE_BYTES} bytes"
            );
            statement.replace_range(statement.len() - 1.., " ");
            continue;
        }
        let highest = mesh.highest_corner;
        mesh.add(&statement, source.is_line_whole)?;
        statement.clear();
        if mesh.highest_corner > highest {
            line_of_highest = source.line_number;
        }
    }
    ensure!(statement.is_empty(), Format, "the file ends within a statement");
    ensure!(mesh.vertices > 0, Format, "the file has no vertices");
    // A face may come before its vertices.
    if mesh.highest_corner > mesh.vertices {
        source.line_number = line_of_highest;
        bail!(Format, "a face uses vertex {}, but there are {}", mesh.highest_corner, mesh.vertices);
    }
    let mut cloud = mesh.cloud.finish()?;
    cloud.normals.take_if(|_| mesh.has_corner_normals);
    Ok(cloud)
}

/// Writes a [checked](Cloud::checked) cloud, with the fewest digits that read back as the same numbers.
pub(super) fn write(writer: &mut impl Write, cloud: &Cloud) -> Result<()> {
    let colours = cloud.colours.as_ref().map(|bytes| bytes.to_dtype(DType::F32)? / 255.0).transpose()?;
    let statements = [("v", [Some(&cloud.points), colours.as_ref()]), ("vn", [cloud.normals.as_ref(), None])];
    for (keyword, parts) in statements {
        for row in 0..parts[0].map_or(0, |part| part.shape()[0]) {
            write!(writer, "{keyword}")?;
            for part in parts.iter().flatten() {
                with_float!(part.dtype(), T => {
                    let [a, b, c] = part.as_slice::<T>()?.as_chunks().0[row];
                    Ok(write!(writer, " {a:?} {b:?} {c:?}")?)
                })?;
            }
            writeln!(writer)?;
        }
    }
    for face in cloud.faces.as_ref().map_or(Ok(&[][..]), Tensor::as_slice::<i64>)?.as_chunks::<3>().0 {
        let [a, b, c] = face.map(|corner| corner + 1);
        match cloud.normals {
            Some(_) => writeln!(writer, "f {a}//{a} {b}//{b} {c}//{c}")?,
            None => writeln!(writer, "f {a} {b} {c}")?,
        }
    }
    Ok(())
}

#[derive(Default)]
struct Mesh {
    cloud: Builder,
    vertices: usize,
    normals: usize,
    /// The highest vertex that a face uses, counted from 1.
    highest_corner: usize,
    /// Whether a face pairs a vertex with a normal of another number, so that normals do not belong to points.
    has_corner_normals: bool,
}

impl Mesh {
    fn add(&mut self, statement: &str, is_whole: bool) -> Result<()> {
        let mut words = statement.split_ascii_whitespace();
        match words.next() {
            Some("v" | "V") => self.add_vertex(words),
            Some("vn" | "VN") => {
                let mut next = || number(words.next(), Encoding::F64);
                self.normals += 1;
                self.cloud.push_normal([next()?, next()?, next()?])
            }
            Some("f" | "F") => self.add_face(words, is_whole),
            Some(keyword) if !is_keyword(keyword) => {
                bail!(Format, "{} is not an OBJ statement", Quoted(statement))
            }
            _ => Ok(()),
        }
    }

    /// After the position comes nothing, a weight, or a colour.
    fn add_vertex(&mut self, mut words: SplitAsciiWhitespace) -> Result<()> {
        let (mut values, mut count) = ([0.0; 6], 0);
        while count < values.len()
            && let word = words.next()
            && (word.is_some() || count < 3)
        {
            values[count] = number(word, Encoding::F64)?;
            count += 1;
        }
        self.vertices += 1;
        let columns = Columns { colour: (count == 6).then_some([3, 4, 5]), ..Columns::FIRST };
        self.cloud.push(&columns, |column| Ok(values[column]))
    }

    /// A corner is `vertex`, `vertex/texture`, `vertex//normal` or `vertex/texture/normal`. A face of under three has no area,
    /// and is left out.
    fn add_face(&mut self, words: SplitAsciiWhitespace, is_whole: bool) -> Result<()> {
        let mut count = 0;
        let corners = words.map(|word| {
            let mut parts = word.split('/');
            let Some(vertex) = parts.next().and_then(|part| resolve(part, self.vertices)) else {
                bail!(Format, "{} is not a vertex: they count from 1, or back from -1", Quoted(word))
            };
            self.has_corner_normals |= parts.nth(1).is_some_and(|part| resolve(part, self.normals) != Some(vertex));
            self.highest_corner = self.highest_corner.max(vertex);
            count += 1;
            Ok((vertex - 1) as f64)
        });
        self.cloud.push_polygon(corners, tensor_core::MAX_ELEMENTS)?;
        ensure!(count >= 3 || is_whole, Format, "the file ends within a face, after {count} corners");
        Ok(())
    }
}

/// An index counted from 1. A negative one counts back from the `count` items so far.
fn resolve(word: &str, count: usize) -> Option<usize> {
    let index: isize = word.parse().ok()?;
    let resolved = if index < 0 { (count + 1).checked_add_signed(index)? } else { index as usize };
    (1..=tensor_core::MAX_ELEMENTS).contains(&resolved).then_some(resolved)
}

/// Programs add statements of their own, so any word will do. A damaged `v 1` is not one.
fn is_keyword(word: &str) -> bool {
    word.bytes().all(|byte| byte.is_ascii_alphabetic() || byte == b'_') || word == "curv2"
}
