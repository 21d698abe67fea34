//! Where the voxels of a volume lie.

use std::array;

/// Takes a voxel's indices (i, j, k, 1) to its centre (x, y, z), where x grows to the subject's right, y to the front
/// and z upwards.
pub type Affine = [[f64; 4]; 3];

/// The place of a volume as its header gives it. The default has voxels of size 1 and no orientation.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Geometry {
    /// The step along each axis: the voxel's three sizes, then the time between volumes.
    ///
    /// The sizes must be those of the sform, or the volume cannot be written. Change both with [`Geometry::set_affine`].
    pub spacing: [f64; 7],
    /// The units of space and time, in the code of NIfTI's `xyzt_units`: 2 is millimetres, and 10 adds seconds.
    pub units: u8,
    /// The time of the first volume.
    pub time_offset: f64,
    /// The general transform, if the header has one.
    pub sform: Option<Sform>,
    /// The rigid transform, if the header has one.
    pub qform: Option<Qform>,
    /// The spacing and the affine of a file in which they contradict each other. They may be written again as they were.
    pub(crate) inherited_conflict: Option<([f64; 3], Affine)>,
}

/// Any affine transform.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sform {
    /// NIfTI's code for the space that it leads to: 1 is the scanner, 2 another scan, 3 Talairach and 4 MNI 152.
    pub space: i16,
    /// The transform.
    pub affine: Affine,
}

/// A scaling by the voxel's sizes, then a rotation and a shift.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Qform {
    /// The space that it leads to, as in [`Sform::space`].
    pub space: i16,
    /// The parts b, c and d of a unit quaternion whose real part is not negative.
    pub quaternion: [f64; 3],
    /// The centre of the first voxel.
    pub offset: [f64; 3],
    /// Whether the third axis is flipped before the rotation.
    pub is_mirrored: bool,
}

impl Default for Geometry {
    fn default() -> Self {
        Self { spacing: [1.0; 7], units: 0, time_offset: 0.0, sform: None, qform: None, inherited_conflict: None }
    }
}

impl Geometry {
    /// A geometry in millimetres with `affine` as its sform, and the voxel sizes that follow from it.
    pub fn from_affine(affine: Affine) -> Self {
        let mut geometry = Self { units: 2, ..Self::default() };
        geometry.set_affine(affine);
        geometry
    }

    /// Makes `affine` the sform, in the same space as before, with the voxel sizes that follow from it. The qform would no longer
    /// agree, so it goes.
    pub fn set_affine(&mut self, affine: Affine) {
        let space = self.sform.map(|sform| sform.space).or(self.qform.map(|qform| qform.space)).unwrap_or(2);
        (self.sform, self.qform, self.inherited_conflict) = (Some(Sform { space, affine }), None, None);
        let sizes = self.voxel_sizes();
        self.spacing[..3].copy_from_slice(&sizes);
    }

    /// The distances between neighbouring voxels under [`Geometry::affine`].
    pub fn voxel_sizes(&self) -> [f64; 3] {
        let affine = self.affine();
        array::from_fn(|axis| step(&affine, axis))
    }

    /// The sform, or else the qform, or else a scaling by the voxel's sizes.
    pub fn affine(&self) -> Affine {
        const IDENTITY: Qform = Qform { space: 0, quaternion: [0.0; 3], offset: [0.0; 3], is_mirrored: false };
        self.sform.map_or_else(|| self.qform.unwrap_or(IDENTITY).affine(&self.spacing), |sform| sform.affine)
    }

    /// The side of the body towards which each axis runs most nearly, such as `"RAS"` for right, anterior and superior.
    /// There is none without a transform, or with one that collapses an axis.
    ///
    /// Two volumes of one shape may differ in this, and their voxels then do not correspond.
    pub fn orientation(&self) -> Option<String> {
        const LETTERS: [[char; 2]; 3] = [['L', 'R'], ['P', 'A'], ['I', 'S']];
        const PAIRINGS: [[usize; 3]; 6] = [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]];
        let affine = self.affine();
        let cosines = |rows: [usize; 3]| [0, 1, 2].map(|axis| affine[rows[axis]][axis] / step(&affine, axis));
        let fit = |&rows: &[usize; 3]| cosines(rows).iter().product::<f64>().abs();
        let rows = PAIRINGS.into_iter().max_by(|a, b| fit(a).total_cmp(&fit(b)))?;
        let letters = rows.into_iter().zip(cosines(rows)).map(|(row, cosine)| LETTERS[row][usize::from(cosine > 0.0)]);
        ((self.sform.is_some() || self.qform.is_some()) && fit(&rows) > 0.0).then(|| letters.collect())
    }
}

impl Qform {
    fn affine(&self, spacing: &[f64; 7]) -> Affine {
        // A half turn has a = 0, and the square root would blow the rounding of b, c and d up to 10⁻⁴ and more.
        let squares: f64 = self.quaternion.iter().map(|part| part * part).sum();
        let (a, [b, c, d]) = if 1.0 - squares < 3.0 * f64::from(f32::EPSILON) {
            (0.0, self.quaternion.map(|part| part / squares.sqrt()))
        } else {
            ((1.0 - squares).sqrt(), self.quaternion)
        };
        let rotation = [
            [a * a + b * b - c * c - d * d, 2.0 * (b * c - a * d), 2.0 * (b * d + a * c)],
            [2.0 * (b * c + a * d), a * a + c * c - b * b - d * d, 2.0 * (c * d - a * b)],
            [2.0 * (b * d - a * c), 2.0 * (c * d + a * b), a * a + d * d - b * b - c * c],
        ];
        // Files of fewer than three axes often leave the other sizes at 0.
        let [i, j, k] = [0, 1, 2].map(|axis| if spacing[axis] == 0.0 { 1.0 } else { spacing[axis].abs() });
        let k = if self.is_mirrored { -k } else { k };
        array::from_fn(|row| [rotation[row][0] * i, rotation[row][1] * j, rotation[row][2] * k, self.offset[row]])
    }
}

/// The distance between neighbouring voxels along `axis`.
fn step(affine: &Affine, axis: usize) -> f64 {
    affine.iter().map(|row| row[axis] * row[axis]).sum::<f64>().sqrt()
}
