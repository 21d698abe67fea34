//! Random changes to one sample.
//!
//! Those for images and volumes take an array and treat all its tensors alike, so that a label map stays aligned with
//! its image. They work on the last axes, so the tensors may differ in their channels. The others take one tensor of
//! floats.

use std::f64::consts::{PI, TAU};
use std::ops::RangeInclusive;

use tensor_core::{Context, RandomStream, Result, Shape, Tensor, bail, ensure, located};

use super::dataset::try_array;

/// A window with these sides along the last axes, at a random place.
#[located]
pub fn crop<const N: usize>(tensors: [Tensor; N], sides: &[usize], random: &mut RandomStream) -> Result<[Tensor; N]> {
    let whole = last_sides(&tensors, sides.len()).context("crop")?;
    ensure!(
        sides.iter().zip(whole.iter()).all(|(side, whole)| side <= whole),
        Shape,
        "crop: a window of {sides:?} does not fit in {whole}; pad the sample first"
    );
    let place = |(side, whole): (&usize, &usize)| (random.next_f64() * (whole - side + 1) as f64) as usize;
    let starts: Vec<usize> = sides.iter().zip(whole.iter()).map(place).collect();
    try_array(|part| {
        let mut windows = (tensors[part].rank() - sides.len()..).zip(starts.iter().zip(sides));
        windows
            .try_fold(tensors[part].clone(), |x, (axis, (&start, side))| x.narrow(axis, start..start + side))?
            .compact()
    })
}

/// Reverses an axis half of the time. The axis counts from the end: −1 is the last.
#[located]
pub fn flip<const N: usize>(tensors: [Tensor; N], axis: isize, random: &mut RandomStream) -> Result<[Tensor; N]> {
    ensure!(axis < 0, Argument, "flip: the axis must count from the end, as -1 does, got {axis}");
    last_sides(&tensors, axis.unsigned_abs()).context("flip")?;
    if random.next_f64() < 0.5 { try_array(|part| tensors[part].flip(axis)) } else { Ok(tensors) }
}

/// Rotates the plane of the last two axes about its centre, by up to `most_angle` radians either way, and magnifies it
/// by a factor from `zoom`.
///
/// Floats are interpolated linearly. Other dtypes take the nearest value, so labels stay labels. Beyond the border, the
/// border's values go on.
#[located]
pub fn rotate_and_zoom<const N: usize>(
    tensors: [Tensor; N],
    most_angle: f64,
    zoom: RangeInclusive<f64>,
    random: &mut RandomStream,
) -> Result<[Tensor; N]> {
    let mut run = || {
        ensure!(*zoom.start() > 0.0, Argument, "the zoom must be positive, got {zoom:?}");
        let sides = last_sides(&tensors, 2)?.to_array::<2>()?;
        let ((sin, cos), zoom) = (libm::sincos(draw(&(-most_angle..=most_angle), random)?), draw(&zoom, random)?);
        let centre = sides.map(|side| (side as f64 - 1.0) / 2.0);
        let source = |place: usize| {
            let (down, across) = ((place / sides[1]) as f64 - centre[0], (place % sides[1]) as f64 - centre[1]);
            let offset = [cos * down - sin * across, sin * down + cos * across];
            [0, 1].map(|axis| (centre[axis] + offset[axis] / zoom).clamp(0.0, 2.0 * centre[axis]))
        };
        try_array(|part| resample(&tensors[part], sides, &source))
    };
    run().context("rotate_and_zoom")
}

/// Rotates points, whose last axis has length 3, about the origin. The rotation is uniform among those about one
/// coordinate axis, or among all for `None`.
#[located]
pub fn rotate_points(points: Tensor, about: Option<usize>, random: &mut RandomStream) -> Result<Tensor> {
    ensure!(
        points.shape().last() == Some(&3),
        Shape,
        "rotate_points: the last axis must have length 3, got the shape {}",
        points.shape()
    );
    ensure_float(&points).context("rotate_points")?;
    // A unit quaternion: by half the angle about an axis, or uniform on the sphere (Shoemake, 1992).
    let [x, y, z, w] = match about {
        Some(axis @ 0..3) => {
            let (mut quaternion, (sin, cos)) = ([0.0; 4], libm::sincos(PI * random.next_f64()));
            (quaternion[axis], quaternion[3]) = (sin, cos);
            quaternion
        }
        Some(axis) => bail!(Argument, "rotate_points: the axis must be 0, 1 or 2, got {axis}"),
        None => {
            let share = random.next_f64();
            let [[x, y], [z, w]] = [share.sqrt(), (1.0 - share).sqrt()].map(|radius| {
                let (sin, cos) = libm::sincos(TAU * random.next_f64());
                [radius * sin, radius * cos]
            });
            [x, y, z, w]
        }
    };
    let rows = [
        [0.5 - y * y - z * z, x * y - z * w, x * z + y * w],
        [x * y + z * w, 0.5 - x * x - z * z, y * z - x * w],
        [x * z - y * w, y * z + x * w, 0.5 - x * x - y * y],
    ];
    let rotation = (Tensor::from_slice(rows.as_flattened(), [3, 3])? * 2.0)?;
    points.matmul(&rotation.to_dtype(points.dtype())?.to_device(points.device())?).context("rotate_points")
}

/// Multiplies all values by one factor from `factors`: the size of a cloud, or the contrast of an image.
#[located]
pub fn scale(x: Tensor, factors: RangeInclusive<f64>, random: &mut RandomStream) -> Result<Tensor> {
    ensure_float(&x).and_then(|()| x * draw(&factors, random)?).context("scale")
}

/// Adds normal noise of this deviation to each value, limited to ±`most`, which may be infinite.
#[located]
pub fn jitter(x: Tensor, deviation: f64, most: f64, random: &mut RandomStream) -> Result<Tensor> {
    ensure!(
        deviation.is_finite() && deviation >= 0.0 && most >= 0.0,
        Argument,
        "jitter: the deviation must be finite, and neither it nor the limit negative, got {deviation} and {most}"
    );
    ensure_float(&x).context("jitter")?;
    let noise = random.normal_on(x.shape(), x.dtype(), x.device()).context("jitter")?;
    (noise * deviation)?.clamp(-most, most) + x
}

fn ensure_float(x: &Tensor) -> Result<()> {
    ensure!(
        x.dtype().is_float(),
        DType,
        "the sample must be bf16, f16, f32 or f64, got {}; convert it first",
        x.dtype()
    );
    Ok(())
}

fn draw(range: &RangeInclusive<f64>, random: &mut RandomStream) -> Result<f64> {
    let width = range.end() - range.start();
    ensure!(width.is_finite() && width >= 0.0, Argument, "the range must be finite and in order, got {range:?}");
    Ok(range.start() + width * random.next_f64())
}

/// The lengths of the last `count` axes, on which all the tensors must agree.
fn last_sides(tensors: &[Tensor], count: usize) -> Result<Shape> {
    let sides = |tensor: &Tensor| Some(Shape::from(&tensor.shape()[tensor.rank().checked_sub(count)?..]));
    match tensors.first().and_then(sides) {
        Some(first) if tensors.iter().all(|tensor| sides(tensor).as_ref() == Some(&first)) => Ok(first),
        _ => {
            let shapes: Vec<_> = tensors.iter().map(Tensor::shape).collect();
            bail!(Shape, "the tensors must have {count} last axes in common, got the shapes {shapes:?}")
        }
    }
}

/// Reads each place of the last two axes, by its row-major index, from the position that `source` gives.
fn resample(x: &Tensor, sides: [usize; 2], source: &dyn Fn(usize) -> [f64; 2]) -> Result<Tensor> {
    if x.is_empty() {
        return Ok(x.clone());
    }
    let (planes, places) = (x.flatten(-2, -1)?, [sides[0] * sides[1]]);
    let read = |to_cell: [fn(f64) -> f64; 2]| {
        let cell = |[row, column]: [f64; 2]| to_cell[0](row) as i64 * sides[1] as i64 + to_cell[1](column) as i64;
        planes.index_select(-1, &Tensor::from_fn(places, |place| cell(source(place)))?)
    };
    if !x.dtype().is_float() {
        return read([f64::round; 2])?.reshape(x.shape());
    }
    let blend = |axis: usize, low: Tensor, high: Tensor| {
        let shares = Tensor::from_fn(places, |place| source(place)[axis].fract())?.to_dtype(x.dtype())?;
        (high - &low)? * shares.to_device(x.device())? + low
    };
    let along_row = |to_row| blend(1, read([to_row, f64::floor])?, read([to_row, f64::ceil])?);
    blend(0, along_row(f64::floor)?, along_row(f64::ceil)?)?.reshape(x.shape())
}
