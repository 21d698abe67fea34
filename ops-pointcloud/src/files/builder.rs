//! Collecting a cloud from the rows of a file.

use tensor_core::memory::Reservation;
use tensor_core::{Element, Error, ErrorKind, Result, Tensor, ensure};

use super::cloud::Cloud;
use super::polygons::{fan_triangle, triangulate};

/// The columns of a row that hold a point's position, normal and colour.
#[derive(Clone, Copy)]
pub(super) struct Columns {
    pub position: [usize; 3],
    pub normal: Option<[usize; 3]>,
    pub colour: Option<[usize; 3]>,
}

/// The names that each of a triple's columns goes by, most telling first.
type Names = [&'static [&'static str]; 3];

const POSITION: Names = [&["x"], &["y"], &["z"]];
const NORMAL: Names = [&["nx", "normal_x"], &["ny", "normal_y"], &["nz", "normal_z"]];
const COLOUR: Names = [&["red", "diffuse_red", "r"], &["green", "diffuse_green", "g"], &["blue", "diffuse_blue", "b"]];

impl Columns {
    /// A position in the first three columns, and nothing else.
    pub(super) const FIRST: Self = Self { position: [0, 1, 2], normal: None, colour: None };

    /// Finds the columns by their names, in any letter case.
    pub(super) fn named(names: &[impl AsRef<str>]) -> Result<Self> {
        let called = |wanted: &'static str| {
            (0..names.len()).filter(move |&column| names[column].as_ref().eq_ignore_ascii_case(wanted))
        };
        for axis in ["x", "y", "z"] {
            let count = called(axis).count();
            ensure!(count == 1, Format, "a point needs exactly one value named {axis}, but has {count}");
        }
        let find = |triple: Names| {
            let [a, b, c] = triple.map(|aliases| aliases.iter().find_map(|alias| called(alias).next()));
            Some([a?, b?, c?])
        };
        let position = find(POSITION).expect("each axis has a column");
        Ok(Self { position, normal: find(NORMAL), colour: find(COLOUR) })
    }
}

/// A cloud that is being read. The ledger counts it as it grows.
#[derive(Default)]
pub(super) struct Builder {
    points: Rows<f64>,
    normals: Rows<f64>,
    colours: Rows<f32>,
    faces: Rows<i64>,
    /// Whether the file declares colours as bytes, so that a 1 is nearly black.
    pub has_byte_colours: bool,
}

impl Builder {
    /// Makes room for `count` points, which the file must be known to hold.
    pub(super) fn reserve(&mut self, count: usize, columns: &Columns) -> Result<()> {
        self.points.reserve(count)?;
        self.normals.reserve(columns.normal.map_or(0, |_| count))?;
        self.colours.reserve(columns.colour.map_or(0, |_| count))
    }

    /// Adds a point. `value` gives the number in a column, and is asked for position, normal and colour in turn.
    #[inline]
    pub(super) fn push(&mut self, columns: &Columns, mut value: impl FnMut(usize) -> Result<f64>) -> Result<()> {
        let mut triple = |[a, b, c]: [usize; 3]| Ok::<_, Error>([value(a)?, value(b)?, value(c)?]);
        self.points.push(triple(columns.position)?)?;
        if let Some(normal) = columns.normal {
            self.push_normal(triple(normal)?)?;
        }
        if let Some(colour) = columns.colour {
            self.push_colour(triple(colour)?)?;
        }
        Ok(())
    }

    #[inline]
    pub(super) fn push_normal(&mut self, normal: [f64; 3]) -> Result<()> {
        self.normals.push(normal)
    }

    #[inline]
    pub(super) fn push_colour(&mut self, colour: [f64; 3]) -> Result<()> {
        self.colours.push(colour.map(|channel| channel as f32))
    }

    /// Adds a polygon. Its corners count from 0 among `vertices`.
    #[inline]
    pub(super) fn push_polygon(&mut self, corners: impl Iterator<Item = Result<f64>>, vertices: usize) -> Result<()> {
        let (mut first, mut previous) = (None, None);
        for (place, corner) in corners.enumerate() {
            let corner = corner?;
            let index = corner as i64;
            ensure!(
                index as f64 == corner && (0..vertices as i64).contains(&index),
                Format,
                "a face uses vertex {corner:?}, but there are {vertices}, counted from 0"
            );
            match first {
                None => first = Some(index),
                Some(first) => {
                    if let Some(previous) = previous.replace(index) {
                        self.faces.push(fan_triangle([first, previous, index], place == 2))?;
                    }
                }
            }
        }
        Ok(())
    }

    /// Normals and colours count only if every point has one.
    pub(super) fn finish(mut self) -> Result<Cloud> {
        triangulate(&mut self.faces.values, &self.points.values)?;
        let count = self.points.values.len();
        let is_whole = |rows: usize| rows > 0 && rows == count;
        let colours = if is_whole(self.colours.values.len()) { self.colour_bytes()? } else { None };
        drop(self.colours);
        Ok(Cloud {
            points: self.points.finish()?,
            faces: (!self.faces.values.is_empty()).then(|| self.faces.finish()).transpose()?,
            normals: is_whole(self.normals.values.len()).then(|| self.normals.finish()).transpose()?,
            colours,
        })
    }

    /// Colours run up to 1, 255 or 65535, and few files say which. Values that fit none of these are not colours.
    fn colour_bytes(&self) -> Result<Option<Tensor>> {
        let channels = self.colours.values.as_flattened();
        let whites = &[1.0, 255.0, 65535.0][usize::from(self.has_byte_colours)..];
        let white = whites.iter().find(|&&white| channels.iter().all(|value| (0.0..=white).contains(value)));
        let bytes = |white: &f32| {
            Tensor::from_fn([channels.len() / 3, 3], |index| (channels[index] * (255.0 / white) + 0.5) as u8)
        };
        white.map(bytes).transpose()
    }
}

/// The rows of an `[N, 3]` tensor whose length is not known yet.
#[derive(Default)]
struct Rows<T> {
    values: Vec<[T; 3]>,
    reservations: Vec<Reservation>,
}

impl<T: Element> Rows<T> {
    #[cold]
    fn reserve(&mut self, more: usize) -> Result<()> {
        self.reservations.push(Reservation::new(more.saturating_mul(size_of::<[T; 3]>()))?);
        self.values.try_reserve_exact(more).map_err(|error| Error::new(ErrorKind::OutOfMemory, error))
    }

    #[inline]
    fn push(&mut self, row: [T; 3]) -> Result<()> {
        if self.values.len() == self.values.capacity() {
            self.reserve(16 + self.values.len() / 2)?;
        }
        self.values.push(row);
        Ok(())
    }

    fn finish(mut self) -> Result<Tensor> {
        self.values.shrink_to_fit();
        drop(self.reservations);
        let shape = [self.values.len(), 3];
        Tensor::from_vec(self.values.into_flattened(), shape)
    }
}
