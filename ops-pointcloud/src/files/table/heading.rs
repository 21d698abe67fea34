//! The row that names a table's columns.

use super::cells::{Separator, Width, words};
use crate::files::builder::Columns;

const UNITS: [&str; 12] = ["m", "mm", "cm", "km", "um", "µm", "ft", "feet", "metre", "metres", "meter", "meters"];

/// Words that add nothing to the name of an axis, as in `pos_x`.
const FILLERS: [&str; 7] = ["pos", "position", "coord", "coords", "coordinate", "point", "vertex"];

/// What surveyors and ParaView call the axes.
const SYNONYMS: [(&str, &[&str]); 3] = [
    ("x", &["easting", "east", "points_0"]),
    ("y", &["northing", "north", "points_1"]),
    ("z", &["elevation", "elev", "height", "altitude", "points_2"]),
];

/// A header that names x, y and z.
pub(super) struct Heading {
    pub columns: Columns,
    pub width: Width,
    pub is_comment: bool,
    pub line: String,
}

impl Heading {
    /// `text` is `line` without the mark of a comment. Its separator need not be that of the rows.
    pub(super) fn parse(line: &str, text: &str) -> Option<Self> {
        // A label, as in "Columns: x y z", is not a column.
        let is_label =
            |label: &str| label.chars().all(|c| c.is_alphabetic() || c == ' ') && !words(label).any(names_an_axis);
        let bare = without_brackets(
            text.split_once(": ").filter(|(label, _)| is_label(label)).map_or(text, |(_, names)| names),
        );
        Separator::ALL.into_iter().find_map(|separator| {
            let cells = separator.split(&bare);
            let mut names: Vec<_> = cells.iter().map(|cell| plain_name(cell)).collect();
            for (axis, synonyms) in SYNONYMS {
                if !names.iter().any(|name| name == axis) {
                    names
                        .iter_mut()
                        .filter(|name| synonyms.contains(&name.as_str()))
                        .for_each(|name| *name = axis.to_owned());
                }
            }
            let columns = Columns::named(&names).ok()?;
            Some(Self { columns, width: Width::of(&cells), is_comment: text.len() < line.len(), line: line.to_owned() })
        })
    }
}

/// Whether a cell is the name of an axis.
pub(super) fn names_an_axis(cell: &str) -> bool {
    let name = plain_name(&without_brackets(cell));
    SYNONYMS.iter().any(|(axis, synonyms)| name == *axis || synonyms.contains(&name.as_str()))
}

/// Whether a line under the header gives units or is a rule.
pub(super) fn is_decoration(line: &str) -> bool {
    let is_unit = |word: &str| UNITS.contains(&word.trim_matches(['(', ')', '[', ']']));
    let is_filler = |word: &str| word.chars().all(|c| "-=:+".contains(c));
    words(line).all(|word| is_unit(word) || is_filler(word))
        || (words(line).filter(|word| is_unit(word)).count() >= 3 && !line.contains(|c: char| c.is_ascii_digit()))
}

/// `Position X_mm` is `x`, and `Normal X` is `normal_x`.
fn plain_name(cell: &str) -> String {
    let lower = cell.to_lowercase();
    let is_telling = |word: &&str| !word.is_empty() && !UNITS.contains(word) && !FILLERS.contains(word);
    lower.split(|c: char| !c.is_alphanumeric()).filter(is_telling).collect::<Vec<_>>().join("_")
}

/// Drops units such as `(m)`, which would be cells of their own between blanks. Brackets around a whole name stay.
fn without_brackets(text: &str) -> String {
    let (mut bare, mut rest) = (String::new(), text);
    while let Some((before, inside)) = rest.split_once(['(', '['])
        && let Some((_, after)) = inside.split_once([')', ']'])
    {
        let follows_name = before.trim_end_matches(' ').ends_with(char::is_alphanumeric);
        bare.push_str(if follows_name { before } else { &rest[..rest.len() - after.len()] });
        rest = after;
    }
    bare + rest
}
