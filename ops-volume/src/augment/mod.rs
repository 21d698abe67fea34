//! Random patches for training.

mod subject;

use std::array;
use std::ops::RangeInclusive;

use tensor_core::geometry::Affine;
use tensor_core::{Context, RandomStream, Result, ensure, located};

pub use subject::Subject;

use crate::volume::grid::compose;
use crate::volume::resample::Map;
use crate::volume::spline::Spline;
use crate::{Labels, Scan};

/// Draws a patch of a [`Subject`], and changes it at random. At first it only cuts one out.
///
/// The place, the flips, the affine map and the elastic deformation make one map, so the patch is resampled once, and nothing else
/// of the volume is touched. Lengths are in millimetres and angles in radians. All that is random comes from the stream that
/// [`draw`](Augmentation::draw) is given, so within `Dataset::map` a run resumes bit for bit.
#[derive(Clone, Debug)]
#[must_use]
pub struct Augmentation {
    sides: [usize; 3],
    ratios: Vec<f64>,
    probability: f64,
    flips: [bool; 3],
    angles: [f64; 3],
    zoom: RangeInclusive<f64>,
    shear: f64,
    /// The spacing of the knots, and their deviation.
    elastic: [f64; 2],
    bias_field: f64,
    blur: f64,
    gamma: RangeInclusive<f64>,
    noise: f64,
}

#[located]
impl Augmentation {
    /// Patches with these sides, from anywhere within the volume. Along a shorter axis they are centred, with zeros around.
    pub fn new(sides: [usize; 3]) -> Self {
        let (zoom, gamma, elastic) = (1.0..=1.0, 1.0..=1.0, [1.0, 0.0]);
        Self {
            sides,
            ratios: Vec::new(),
            probability: 1.0,
            flips: [false; 3],
            angles: [0.0; 3],
            zoom,
            shear: 0.0,
            elastic,
            bias_field: 0.0,
            blur: 0.0,
            gamma,
            noise: 0.0,
        }
    }

    /// Centres each patch on a voxel of the label i with a chance in proportion to `ratios[i]`, as far as it then stays within the
    /// volume. Labels that a subject lacks are left out, and if it lacks all, the patch is from anywhere.
    pub fn by_class(self, ratios: impl Into<Vec<f64>>) -> Self {
        Self { ratios: ratios.into(), ..self }
    }

    /// Sets the chance of each change but the flips. It is 1 at first.
    pub fn probability(self, probability: f64) -> Self {
        Self { probability, ..self }
    }

    /// Reverses each of these axes half of the time.
    pub fn flips(self, flips: [bool; 3]) -> Self {
        Self { flips, ..self }
    }

    /// Rotates about each axis by up to its angle, either way.
    pub fn rotation(self, angles: [f64; 3]) -> Self {
        Self { angles, ..self }
    }

    /// Magnifies all axes by one factor from this range.
    pub fn zoom(self, zoom: RangeInclusive<f64>) -> Self {
        Self { zoom, ..self }
    }

    /// Shears each pair of axes by up to this slope, either way.
    pub fn shear(self, shear: f64) -> Self {
        Self { shear, ..self }
    }

    /// Displaces by a cubic spline whose knots lie `spacing` apart and move by a normal `deviation`. Below a sixth of the spacing,
    /// the patch hardly ever folds.
    pub fn elastic(self, spacing: f64, deviation: f64) -> Self {
        Self { elastic: [spacing, deviation], ..self }
    }

    /// Applies [`Scan::bias_field`] with a strength of up to this.
    pub fn bias_field(self, strength: f64) -> Self {
        Self { bias_field: strength, ..self }
    }

    /// Applies [`Scan::blur`] with a deviation of up to this.
    pub fn blur(self, deviation: f64) -> Self {
        Self { blur: deviation, ..self }
    }

    /// Applies [`Scan::gamma`] with a power from this range.
    pub fn gamma(self, gamma: RangeInclusive<f64>) -> Self {
        Self { gamma, ..self }
    }

    /// Applies [`Scan::add_noise`] with a deviation of up to this.
    pub fn noise(self, deviation: f64) -> Self {
        Self { noise: deviation, ..self }
    }

    /// One patch. Its grid says where it came from, but for the elastic deformation.
    pub fn draw(&self, subject: &Subject, random: &mut RandomStream) -> Result<(Scan, Labels)> {
        let mut run = || {
            self.check()?;
            let (source, spacing) = (subject.scan().grid(), subject.scan().grid().spacing());
            let affine = self.draw_affine(subject, random)?;
            let grid = source.derive(self.sides, &affine)?;
            // A slice stays in its plane.
            let deviations: [f64; 3] =
                array::from_fn(|axis| if source.sides()[axis] > 1 { self.elastic[1] / spacing[axis] } else { 0.0 });
            let knots = spacing.map(|size| self.elastic[0] / size);
            let spline = self
                .applies(self.elastic[1] > 0.0, random)
                .then(|| Spline::random(self.sides, knots, &deviations, random))
                .transpose()?;
            let map = Map { displacement: spline.as_ref(), ..Map::new(affine, self.sides) };
            let scan = self.change_intensities(subject.scan().resampled(grid.clone(), &map)?, random)?;
            Ok::<_, tensor_core::Error>((scan, subject.labels().resampled(grid, &map)?))
        };
        run().context("augmentation")
    }

    fn check(&self) -> Result<()> {
        let Self { sides, probability, shear, elastic: [spacing, deviation], bias_field, blur, noise, .. } = *self;
        ensure!(!sides.contains(&0), Shape, "a patch needs a voxel along each axis, got the sides {sides:?}");
        ensure!((0.0..=1.0).contains(&probability), Argument, "the probability must be from 0 to 1, got {probability}");
        let sizes: [(&str, &[f64]); 6] = [
            ("ratios", &self.ratios),
            ("angles", &self.angles),
            ("shear", &[shear]),
            ("elastic deviation", &[deviation]),
            ("bias field", &[bias_field]),
            ("blur and noise", &[blur, noise]),
        ];
        for (name, values) in sizes {
            ensure!(
                values.iter().all(|value| (0.0..f64::INFINITY).contains(value)),
                Argument,
                "the {name} must be finite and not negative, got {values:?}"
            );
        }
        for (name, range) in [("zoom", &self.zoom), ("gamma", &self.gamma), ("elastic spacing", &(spacing..=spacing))] {
            let is_sound = *range.start() > 0.0 && range.start() <= range.end() && range.end().is_finite();
            ensure!(is_sound, Argument, "the {name} must be positive, finite and in order, got {range:?}");
        }
        Ok(())
    }

    fn applies(&self, is_set: bool, random: &mut RandomStream) -> bool {
        is_set && random.next_f64() < self.probability
    }

    /// Takes the patch's indices to the subject's.
    fn draw_affine(&self, subject: &Subject, random: &mut RandomStream) -> Result<Affine> {
        let (whole, spacing) = (subject.scan().grid().sides(), subject.scan().grid().spacing());
        let voxel = subject.draw_voxel(&self.ratios, random)?;
        let middle = self.sides.map(|side| (side - 1) as f64 / 2.0);
        let starts: [f64; 3] = array::from_fn(|axis| match (whole[axis].checked_sub(self.sides[axis]), voxel) {
            (None, _) => -(((self.sides[axis] - whole[axis]) / 2) as f64),
            (Some(room), Some(voxel)) => voxel[axis].saturating_sub(self.sides[axis] / 2).min(room) as f64,
            (Some(room), None) => (random.next_f64() * (room + 1) as f64).floor(),
        });

        // In millimetres from the patch's middle.
        let signs = self.flips.map(|flips| if flips && random.next_f64() < 0.5 { -1.0 } else { 1.0 });
        let zoom = if self.applies(self.zoom != (1.0..=1.0), random) { within(&self.zoom, random) } else { 1.0 };
        let scales: [f64; 3] = array::from_fn(|axis| signs[axis] * spacing[axis] / zoom);
        let mut affine = scaling(scales, array::from_fn(|axis| -scales[axis] * middle[axis]));
        let (shears, rotates) = (self.applies(self.shear > 0.0, random), self.applies(self.angles != [0.0; 3], random));
        for (about, most) in self.angles.into_iter().enumerate() {
            let (a, b, mut turn) = ((about + 1) % 3, (about + 2) % 3, scaling([1.0; 3], [0.0; 3]));
            // A slice stays in its plane.
            if whole[a] > 1 && whole[b] > 1 {
                let (sin, cos) = libm::sincos(if rotates { within(&(-most..=most), random) } else { 0.0 });
                let slope = if shears { within(&(-self.shear..=self.shear), random) } else { 0.0 };
                (turn[a][a], turn[a][b], turn[b][a], turn[b][b]) = (cos, cos * slope - sin, sin, sin * slope + cos);
            }
            affine = compose(&turn, &affine);
        }
        Ok(compose(&scaling(spacing.map(f64::recip), array::from_fn(|axis| starts[axis] + middle[axis])), &affine))
    }

    fn change_intensities(&self, mut scan: Scan, random: &mut RandomStream) -> Result<Scan> {
        if self.applies(self.bias_field > 0.0, random) {
            scan = scan.bias_field(self.bias_field * random.next_f64(), random)?;
        }
        if self.applies(self.blur > 0.0, random) {
            scan = scan.blur(self.blur * random.next_f64())?;
        }
        if self.applies(self.gamma != (1.0..=1.0), random) {
            scan = scan.gamma(within(&self.gamma, random))?;
        }
        if self.applies(self.noise > 0.0, random) {
            scan = scan.add_noise(self.noise * random.next_f64(), random)?;
        }
        Ok(scan)
    }
}

fn within(range: &RangeInclusive<f64>, random: &mut RandomStream) -> f64 {
    range.start() + (range.end() - range.start()) * random.next_f64()
}

/// Scales each axis, and then shifts it.
fn scaling([a, b, c]: [f64; 3], [x, y, z]: [f64; 3]) -> Affine {
    [[a, 0.0, 0.0, x], [0.0, b, 0.0, y], [0.0, 0.0, c, z]]
}
