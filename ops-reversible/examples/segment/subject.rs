//! One labelled scan, and the patches that training draws from it.

use std::ops::Range;
use std::path::Path;

use autograd::{Context, Result, Tensor};
use tensor_core::files::nifti::{self, Geometry, Volume};
use tensor_core::{DType, RandomStream, ensure, s};

/// The side of a training patch.
pub(crate) const PATCH: usize = 32;

/// The rest, grey matter and white matter.
pub(crate) const CLASSES: usize = 3;

pub(crate) struct Subject {
    /// The intensities, scaled so that those in the head are around 0.
    pub scan: Tensor,
    /// The class of each voxel, as `u8`.
    pub labels: Tensor,
    pub geometry: Geometry,
}

impl Subject {
    /// A voxel belongs to a tissue where its map is above half its largest value.
    pub(crate) fn read(scan: &Path, grey: &Path, white: &Path) -> Result<Self> {
        let Volume { data, geometry, .. } = read_volume(scan)?;
        let mask = |path: &Path| -> Result<Tensor> {
            let map = read_volume(path)?.data;
            let (expected, got, path) = (data.shape(), map.shape(), path.display());
            ensure!(expected == got, Shape, "{path}: the map must have the scan's shape {expected}, got {got}");
            map.greater((map.max()? * 0.5)?)?.to_dtype(DType::U8)
        };
        let (grey, white) = (mask(grey)?, mask(white)?);
        Self::new(data, grey.maximum((&white + &white)?)?, geometry).context(scan.display())
    }

    /// A ball of white matter with a folded surface, in a shell of grey matter, under noise.
    pub(crate) fn phantom(random: &mut RandomStream) -> Result<Self> {
        const SIDE: usize = 96;
        let label = |index: usize| {
            let [x, y, z] = [index / SIDE / SIDE, index / SIDE % SIDE, index % SIDE].map(|at| at as f64 / 48.0 - 1.0);
            let radius = x.hypot(0.9 * y).hypot(z);
            let folds = 0.12 * (13.0 * x).sin() * (11.0 * y).cos() + 0.05 * (15.0 * z).sin();
            u8::from(radius + 0.3 * folds < 0.85) + u8::from(radius + folds < 0.6)
        };
        let labels = Tensor::from_fn([SIDE; 3], label)?;
        let tissue = Tensor::from_slice(&[0.0f32, 0.65, 1.0], [CLASSES])?;
        let clean = tissue.index_select(0, &labels.reshape([SIDE.pow(3)])?.to_dtype(DType::I64)?)?;
        let scan = (random.normal([SIDE; 3], DType::F32)? * 0.12 + clean.reshape([SIDE; 3])?)?;
        Self::new(scan, labels, Geometry::default())
    }

    fn new(scan: Tensor, labels: Tensor, geometry: Geometry) -> Result<Self> {
        let [width, height, depth] = scan.shape().to_array()?;
        ensure!(
            width.min(height) >= PATCH && depth >= 3 * PATCH,
            Shape,
            "the volume must be at least {PATCH} × {PATCH} × {}, got {}",
            3 * PATCH,
            scan.shape()
        );
        let bright = scan.masked_select(&scan.greater(scan.mean()?)?)?.mean()?.item::<f64>()?;
        ensure!(bright > 0.0, Argument, "the volume has no bright voxels");
        Ok(Self { scan: ((scan * (3.0 / bright))? - 3.0)?.contiguous()?, labels: labels.contiguous()?, geometry })
    }

    /// The middle sixth of the last axis, which no training patch touches.
    pub(crate) fn held_out(&self) -> Range<usize> {
        let depth = self.scan.shape()[2];
        5 * depth / 12..7 * depth / 12
    }

    /// Random patches with one channel, and their one-hot labels.
    pub(crate) fn batch(&self, count: usize, random: &mut RandomStream) -> Result<(Tensor, Tensor)> {
        let (mut patches, mut labels) = (Vec::new(), Vec::new());
        for _ in 0..count {
            let [x, y, z] = self.corner(random)?;
            let place = s![x..x + PATCH, y..y + PATCH, z..z + PATCH];
            patches.push(self.scan.slice(place)?);
            labels.push(self.labels.slice(place)?);
        }
        let targets = Tensor::stack(&labels, 0)?.to_dtype(DType::I64)?.one_hot(CLASSES, DType::F32)?;
        Ok((Tensor::stack(&patches, 0)?.unsqueeze(1)?, targets.move_axis(-1, 1)?))
    }

    /// Where a patch starts. Most of a scan is air, so it tries a few times for one with tissue at its centre.
    fn corner(&self, random: &mut RandomStream) -> Result<[usize; 3]> {
        let ([width, height, depth], slab) = (self.scan.shape().to_array()?, self.held_out());
        let mut corner = [0; 3];
        for _ in 0..6 {
            let mut up_to = |last: usize| (random.next_f64() * (last + 1) as f64) as usize;
            let z = if up_to(1) == 0 { up_to(slab.start - PATCH) } else { slab.end + up_to(depth - slab.end - PATCH) };
            corner = [up_to(width - PATCH), up_to(height - PATCH), z];
            let [x, y, z] = corner.map(|start| start + PATCH / 2);
            if self.labels.slice(s![x, y, z])?.item::<u8>()? > 0 {
                break;
            }
        }
        Ok(corner)
    }
}

/// A volume of three axes in `f32`, with 0 where the file has no finite value.
fn read_volume(path: &Path) -> Result<Volume> {
    let Volume { data, geometry, .. } = nifti::read_as(path, DType::F32)?;
    let (shape, name) = (data.shape(), path.display());
    let is_one_volume = shape.len() >= 3 && shape[3..].iter().all(|&length| length == 1);
    ensure!(is_one_volume, Shape, "{name}: there must be one volume of three axes, got the shape {shape}");
    Ok(Volume::new(data.keep_where(&data.is_finite()?, 0.0)?.reshape(&shape[..3])?, geometry))
}
