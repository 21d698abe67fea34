//! The rows of a PLY file.

use tensor_core::files::{Encoding, Quoted};
use tensor_core::{Result, bail, ensure};

use super::header::{Element, Header};
use crate::files::builder::{Builder, Columns};
use crate::files::cloud::Cloud;
use crate::files::source::{Source, number};

pub(in crate::files) fn read(source: &mut Source) -> Result<Cloud> {
    let Header { order, elements } = Header::read(source)?;
    match order {
        Some(_) => source.start_bytes()?,
        None => source.start_text(),
    }
    let vertices = match elements.iter().filter(|element| element.name == "vertex").collect::<Vec<_>>()[..] {
        [element] => element.count,
        ref all => bail!(Format, "the header must have one vertex element, but has {}", all.len()),
    };
    let readers = elements.iter().map(|element| RowReader::new(element, vertices)).collect::<Result<Vec<_>>>()?;
    for RowReader { element, rows, .. } in &readers {
        source.ensure_room(element.count, element.least_bytes(order), rows)?;
    }

    let mut cloud = Builder::default();
    // Rows without properties take no room, however many there are.
    for mut reader in readers.into_iter().filter(|reader| !reader.element.properties.is_empty()) {
        let Element { count, ref properties, .. } = *reader.element;
        if let Some(columns) = &reader.columns {
            cloud.reserve(count, columns)?;
            cloud.has_byte_colours = columns.colour.is_some_and(|[red, ..]| properties[red].encoding == Encoding::U8);
        }
        for index in 0..count {
            if let Some(order) = order {
                reader.read(&mut cloud, |encoding, _| Ok(encoding.decode(source.bytes(encoding.size())?, order)))?;
            } else {
                let line = source.row(index, count, &reader.rows)?;
                let mut words = line.split_ascii_whitespace();
                reader.read(&mut cloud, |encoding, is_optional| {
                    number(words.next().or(is_optional.then_some("0")), encoding)
                })?;
                // After a face's corners, some programs add its colour without declaring that.
                let may_go_on = reader.corners.is_some();
                ensure!(
                    may_go_on || words.next().is_none(),
                    Format,
                    "the line has more values than the {}",
                    reader.rows
                );
            }
        }
    }
    match order {
        Some(_) => ensure_only_padding(source)?,
        None => source.ensure_no_more_lines()?,
    }
    cloud.finish()
}

/// Some writers add a line ending to binary data. Anything else means that a count is too low.
fn ensure_only_padding(source: &mut Source) -> Result<()> {
    let left = source.remaining();
    ensure!(
        left <= 2 && source.bytes(left as usize)?.trim_ascii().is_empty(),
        Format,
        "the header's counts are used up, but {left} bytes follow"
    );
    Ok(())
}

/// Takes from the rows of one element what belongs in the cloud.
struct RowReader<'a> {
    element: &'a Element,
    /// What messages call the rows.
    rows: String,
    /// For vertices, the properties of a point.
    columns: Option<Columns>,
    /// For faces, the property that lists the corners.
    corners: Option<usize>,
    vertices: usize,
    values: Vec<f64>,
}

impl<'a> RowReader<'a> {
    fn new(element: &'a Element, vertices: usize) -> Result<Self> {
        let Element { name, properties, .. } = element;
        let names = |is_list: bool| {
            properties
                .iter()
                .map(move |property| if property.length.is_some() == is_list { &*property.name } else { "" })
        };
        let columns = (name == "vertex").then(|| Columns::named(&names(false).collect::<Vec<_>>())).transpose()?;
        let corners = names(true).position(|list| name == "face" && matches!(list, "vertex_indices" | "vertex_index"));
        let other_list = names(true).find(|list| name == "face" && corners.is_none() && !list.is_empty());
        if let Some(list) = other_list {
            bail!(Format, "the header must call a face's corners vertex_indices or vertex_index, got {}", Quoted(list));
        }
        let rows = format!("rows of {}", Quoted(name));
        Ok(Self { element, rows, columns, corners, vertices, values: vec![0.0; properties.len()] })
    }

    /// Reads one row, whose numbers `next` gives in order. It is told if a number is the length of a list that may be missing.
    #[inline]
    fn read(&mut self, cloud: &mut Builder, mut next: impl FnMut(Encoding, bool) -> Result<f64>) -> Result<()> {
        for (index, (property, value)) in self.element.properties.iter().zip(&mut self.values).enumerate() {
            *value = next(
                property.length.unwrap_or(property.encoding),
                property.length.is_some() && self.corners != Some(index),
            )?;
            if property.length.is_some() {
                let length = *value as u32;
                ensure!(f64::from(length) == *value, Format, "{value:?} is not a possible length of a list");
                let mut items = (0..length).map(|_| next(property.encoding, false));
                if self.corners == Some(index) {
                    cloud.push_polygon(items, self.vertices)?;
                } else {
                    items.try_for_each(|item| item.map(drop))?;
                }
            }
        }
        self.columns.as_ref().map_or(Ok(()), |columns| cloud.push(columns, |column| Ok(self.values[column])))
    }
}
