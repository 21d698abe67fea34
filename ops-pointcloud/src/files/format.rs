//! The formats, and what a caller can say about a file.

use std::path::Path;

use tensor_core::{Result, bail, located};

/// A format that [`read`](super::read) knows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Format {
    /// `.ply`: ASCII, or binary in either byte order.
    Ply,
    /// `.pcd`, of the Point Cloud Library: ASCII, binary or compressed.
    Pcd,
    /// Wavefront `.obj`.
    Obj,
    /// Geomview `.off`, with or without normals and colours.
    Off,
    /// `.xyz`, `.csv`, `.tsv`, `.txt` or `.asc`: text with one point in each row.
    Table,
    /// `.pts`: a table in blocks that each open with a count, and whose last three of six or seven columns are colours.
    Pts,
    /// NumPy's `.npy`: numbers of the shape `[N, 3]` or wider, or records with the fields `x`, `y` and `z`.
    Npy,
    /// `.bin`, as in KITTI: rows of little-endian `f32` without a header.
    Bin,
    /// `.xyzn`: a table of points and their normals.
    Xyzn,
    /// `.xyzrgb`: a table of points and their colours.
    Xyzrgb,
    /// NumPy's `.npz`, with an array named like `points`. It needs the feature `npz`.
    Npz,
    /// `.las`, or compressed as `.laz`. It needs the feature `las`.
    Las,
    /// `.stl`, as text or binary. It needs the feature `stl`.
    Stl,
}

const EXTENSIONS: &[(&str, Format)] = &[
    ("ply", Format::Ply),
    ("pcd", Format::Pcd),
    ("obj", Format::Obj),
    ("off", Format::Off),
    ("xyz", Format::Table),
    ("csv", Format::Table),
    ("tsv", Format::Table),
    ("txt", Format::Table),
    ("asc", Format::Table),
    ("pts", Format::Pts),
    ("npy", Format::Npy),
    ("bin", Format::Bin),
    ("xyzn", Format::Xyzn),
    ("xyzrgb", Format::Xyzrgb),
    ("npz", Format::Npz),
    ("las", Format::Las),
    ("laz", Format::Las),
    ("stl", Format::Stl),
];

#[located]
impl Format {
    /// The format that the extension of `path` names, in any letter case.
    pub fn of(path: impl AsRef<Path>) -> Result<Self> {
        let extension = extension(path.as_ref());
        match EXTENSIONS.iter().find(|(known, _)| *known == extension) {
            Some(&(_, format)) => Ok(format),
            None => {
                let known: Vec<_> = EXTENSIONS.iter().map(|&(known, _)| known).collect();
                bail!(Format, "the extension must be one of {}, got {extension:?}", known.join(", "))
            }
        }
    }
}

/// The extension in lower case, or nothing.
pub(super) fn extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_lowercase()
}

/// What [`read_with`](super::read_with) should know about a file.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct ReadOptions {
    pub(super) format: Option<Format>,
    pub(super) bin_columns: Option<usize>,
    pub(super) position_columns: Option<[usize; 3]>,
    pub(super) decimal_comma: Option<bool>,
}

impl ReadOptions {
    /// Options that say nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// The format, whatever the extension is.
    pub fn format(mut self, format: Format) -> Self {
        self.format = Some(format);
        self
    }

    /// The numbers in each row of a `.bin` file. KITTI has 4, which is the default, and nuScenes has 5.
    pub fn bin_columns(mut self, count: usize) -> Self {
        self.bin_columns = Some(count);
        self
    }

    /// The columns of a text table that hold x, y and z, counted from 0. Its header is then ignored.
    pub fn position_columns(mut self, columns: [usize; 3]) -> Self {
        self.position_columns = Some(columns);
        self
    }

    /// Whether a text table writes a half as `0,5`. This settles whether `1,234` is near one or over a thousand.
    pub fn decimal_comma(mut self, is_comma: bool) -> Self {
        self.decimal_comma = Some(is_comma);
        self
    }
}
