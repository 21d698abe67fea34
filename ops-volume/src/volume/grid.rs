//! Where the voxels of a volume lie, and the grids that can be derived from one.

use std::ops::Range;
use std::{array, fmt};

use tensor_core::geometry::{Affine, Geometry};
use tensor_core::{Result, Shape, bail, ensure, located};

use crate::sampling::taps::ensure_addressable;

/// Two grids are the same if no voxel is further than this many voxels from its twin. Headers round to `f32`.
const SAME_PLACE: f64 = 1e-2;
const IDENTITY: Affine = [[1.0, 0.0, 0.0, 0.0], [0.0, 1.0, 0.0, 0.0], [0.0, 0.0, 1.0, 0.0]];
/// The letters for each axis of the world.
const LETTERS: [&str; 3] = ["LR", "PA", "IS"];

/// The sides of a volume, and the place of each of its voxels. All lengths are in millimetres.
#[derive(Clone, Debug)]
pub struct Grid {
    sides: [usize; 3],
    geometry: Geometry,
    /// In millimetres. A header without a transform has no room for its offset.
    affine: Affine,
}

#[located]
impl Grid {
    /// A grid whose affine takes a voxel's indices to the right, the front and upwards.
    pub fn new(sides: [usize; 3], affine: Affine) -> Result<Self> {
        Self::from_geometry(sides, Geometry::from_affine(affine))
    }

    /// The grid of a file's header. Lengths in metres or micrometres are converted, and unknown units count as millimetres.
    pub fn from_geometry(sides: [usize; 3], geometry: Geometry) -> Result<Self> {
        let affine = geometry.affine().map(|row| row.map(|entry| entry * unit(&geometry)));
        Self { sides, geometry, affine }.checked()
    }

    fn checked(self) -> Result<Self> {
        let (sides, affine, spacing) = (self.sides, self.affine, self.spacing());
        ensure!(!sides.contains(&0), Shape, "a grid needs a voxel along each axis, got the sides {sides:?}");
        Shape::from(sides).element_count()?;
        ensure_addressable(&sides)?;
        let is_sound = affine.as_flattened().iter().all(|entry| entry.is_finite())
            && determinant(&affine).abs() > 1e-6 * spacing.iter().product::<f64>();
        ensure!(is_sound, Argument, "the affine must be finite and must not collapse an axis, got {affine:?}");
        Ok(self)
    }

    /// The number of voxels along each axis.
    pub fn sides(&self) -> [usize; 3] {
        self.sides
    }

    /// Takes (i, j, k, 1) to the centre of that voxel.
    pub fn affine(&self) -> Affine {
        self.affine
    }

    /// The distance between neighbours along each axis.
    pub fn spacing(&self) -> [f64; 3] {
        self.geometry.voxel_sizes().map(|size| size * unit(&self.geometry))
    }

    /// The side of the body towards which each axis runs most nearly, such as `"RAS"`. A file without a transform has none.
    pub fn orientation(&self) -> Option<String> {
        self.geometry.orientation()
    }

    /// What a header would say. A grid that was read keeps all that its file had. If that was no transform, it has only a spacing.
    pub fn geometry(&self) -> &Geometry {
        &self.geometry
    }

    /// Whether the two have the same voxels in the same places, up to the rounding of a header.
    pub fn matches(&self, other: &Self) -> bool {
        let map = self.map_to(other);
        let drift = |row: usize| {
            (0..4)
                .map(|column| {
                    (map[row][column] - IDENTITY[row][column]).abs()
                        * self.sides.get(column).map_or(1, |side| side - 1) as f64
                })
                .sum::<f64>()
        };
        self.sides == other.sides && (0..3).all(|row| drift(row) <= SAME_PLACE)
    }

    /// The same voxels with their axes swapped and reversed, so that they run most nearly as `code` says. An oblique grid stays oblique.
    pub fn reoriented(&self, code: &str) -> Result<Self> {
        let world_axis = |letter: u8| LETTERS.iter().position(|pair| pair.as_bytes().contains(&letter));
        let wanted = code.to_ascii_uppercase().into_bytes();
        let is_code =
            wanted.len() == 3 && (0..3).all(|axis| wanted.iter().any(|&letter| world_axis(letter) == Some(axis)));
        ensure!(is_code, Argument, "an orientation has one letter each of L or R, P or A, and I or S, got {code:?}");
        let Some(own) = self.orientation().map(String::into_bytes) else {
            bail!(Argument, "a volume needs an sform or a qform to be reoriented, and this one has only a spacing")
        };
        let (mut map, mut sides) = ([[0.0; 4]; 3], self.sides);
        for (old, new) in (0..3)
            .flat_map(|old| (0..3).map(move |new| (old, new)))
            .filter(|&(old, new)| world_axis(own[old]) == world_axis(wanted[new]))
        {
            (map[old][new], map[old][3]) =
                if own[old] == wanted[new] { (1.0, 0.0) } else { (-1.0, (self.sides[old] - 1) as f64) };
            sides[new] = self.sides[old];
        }
        self.derive(sides, &map)
    }

    /// The grid with these voxel sizes that has the same directions and first voxel, and ends nearest to the last one: MONAI's `Spacing`.
    pub fn with_spacing(&self, spacing: [f64; 3]) -> Result<Self> {
        ensure!(
            spacing.iter().all(|size| size.is_finite() && *size > 0.0),
            Argument,
            "a spacing must be finite and positive, got {spacing:?}"
        );
        let (own, mut map) = (self.spacing(), IDENTITY);
        // A size that differs only by a header's rounding is kept, so that such an axis is not interpolated.
        (0..3)
            .filter(|&axis| (spacing[axis] / own[axis] - 1.0).abs() > 1e-6)
            .for_each(|axis| map[axis][axis] = spacing[axis] / own[axis]);
        self.derive(
            array::from_fn(|axis| ((self.sides[axis] - 1) as f64 / map[axis][axis] + 1.0).round_ties_even() as usize),
            &map,
        )
    }

    /// A box of these voxels, which may reach past them.
    pub fn window(&self, ranges: [Range<isize>; 3]) -> Result<Self> {
        let mut map = IDENTITY;
        (0..3).for_each(|axis| map[axis][3] = ranges[axis].start as f64);
        self.derive(ranges.map(|range| if range.is_empty() { 0 } else { range.end.abs_diff(range.start) }), &map)
    }

    pub(crate) fn voxels(&self) -> usize {
        self.sides.iter().product()
    }

    /// The grid of these sides whose voxel p lies at the indices `map`·p of this one.
    pub(crate) fn derive(&self, sides: [usize; 3], map: &Affine) -> Result<Self> {
        let (mut geometry, affine) = (self.geometry.clone(), compose(&self.affine, map));
        if *map != IDENTITY {
            geometry.set_affine(affine.map(|row| row.map(|entry| entry / unit(&self.geometry))));
            // An sform would claim an orientation that is not known.
            geometry.sform = geometry.sform.filter(|_| self.orientation().is_some());
        }
        Self { sides, geometry, affine }.checked()
    }

    /// Takes the indices of this grid to those of the same places in `other`.
    pub(crate) fn map_to(&self, other: &Self) -> Affine {
        compose(&invert(&other.affine()), &self.affine())
    }

    /// An error that says how two grids differ, if they do.
    pub(crate) fn ensure_matches(&self, other: &Self, names: &str) -> Result<()> {
        ensure!(
            self.matches(other),
            Shape,
            "{names} must lie on one grid, got {self} and {other}; move one `onto` the other's"
        );
        Ok(())
    }
}

/// The millimetres in a header's unit of length.
fn unit(geometry: &Geometry) -> f64 {
    match geometry.units & 7 {
        1 => 1e3,
        3 => 1e-3,
        _ => 1.0,
    }
}

impl fmt::Display for Grid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (orientation, origin) =
            (self.orientation().unwrap_or("no orientation".into()), self.affine().map(|row| row[3] as f32));
        write!(
            f,
            "{:?} voxels of {:?} mm ({orientation}) from {origin:?}",
            self.sides,
            self.spacing().map(|size| size as f32)
        )
    }
}

/// First `inner`, then `outer`.
pub(crate) fn compose(outer: &Affine, inner: &Affine) -> Affine {
    outer.map(|row| {
        array::from_fn(|column| {
            (0..3).map(|k| row[k] * inner[k][column]).sum::<f64>() + if column == 3 { row[3] } else { 0.0 }
        })
    })
}

fn cofactor(affine: &Affine, row: usize, column: usize) -> f64 {
    let entry = |down: usize, right: usize| affine[(row + down) % 3][(column + right) % 3];
    entry(1, 1) * entry(2, 2) - entry(1, 2) * entry(2, 1)
}

fn determinant(affine: &Affine) -> f64 {
    (0..3).map(|column| affine[0][column] * cofactor(affine, 0, column)).sum()
}

fn invert(affine: &Affine) -> Affine {
    array::from_fn(|row| {
        let [a, b, c] = array::from_fn(|column| cofactor(affine, column, row) / determinant(affine));
        [a, b, c, -(a * affine[0][3] + b * affine[1][3] + c * affine[2][3])]
    })
}
