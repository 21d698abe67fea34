//! Scans and label maps with their places in the world. They live on the CPU.

mod components;
#[cfg(feature = "nifti")]
mod files;
pub(crate) mod grid;
mod intensity;
mod percentile;
pub(crate) mod reframe;
pub(crate) mod resample;
pub(crate) mod spline;

use std::marker::PhantomData;

use tensor_core::{DType, Result, Tensor, ensure, located};

pub use components::Connectivity;
pub use grid::Grid;

/// Voxels on a [`Grid`]. Its [`Kind`] decides how they are resampled, whatever dtype they came in.
#[derive(Clone, Debug)]
pub struct Volume<K> {
    /// Contiguous.
    data: Tensor,
    grid: Grid,
    original_grid: Grid,
    kind: PhantomData<K>,
}

/// Intensities, which are interpolated linearly. They are floats with the shape `[channels, X, Y, Z]`.
pub type Scan = Volume<Intensities>;

/// A class for each voxel, where 0 is the background. They are `u8` or `u32` with the shape `[X, Y, Z]`.
///
/// Every resampling takes the nearest voxel, and they have none of the methods that change intensities:
///
/// ```compile_fail,E0599
/// fn smooth(labels: ops_volume::Labels) {
///     labels.blur(1.0);
/// }
/// ```
pub type Labels = Volume<Classes>;

/// The [`Kind`] of a [`Scan`].
#[derive(Clone, Copy, Debug)]
pub enum Intensities {}

/// The [`Kind`] of [`Labels`].
#[derive(Clone, Copy, Debug)]
pub enum Classes {}

/// What the voxels of a [`Volume`] mean: [`Intensities`] or [`Classes`].
pub trait Kind: sealed::Sealed + Clone + Send + Sync {}

mod sealed {
    pub trait Sealed {
        /// Whether a value between two voxels' means anything.
        const INTERPOLATES: bool;
    }
}

impl sealed::Sealed for Intensities {
    const INTERPOLATES: bool = true;
}

impl sealed::Sealed for Classes {
    const INTERPOLATES: bool = false;
}

impl Kind for Intensities {}
impl Kind for Classes {}

/// Evaluates an expression with the voxels of some [`Labels`] as a slice of their type.
macro_rules! with_labels {
    ($labels:expr, $voxels:ident => $body:expr) => {
        if $labels.data().dtype() == tensor_core::DType::U8 {
            let $voxels = $labels.data().as_slice::<u8>()?;
            $body
        } else {
            let $voxels = $labels.data().as_slice::<u32>()?;
            $body
        }
    };
}

pub(crate) use with_labels;

#[located]
impl Scan {
    /// `data` is `[channels, X, Y, Z]`, or `[X, Y, Z]` for one channel. Integers become `f32`.
    pub fn new(data: Tensor, grid: Grid) -> Result<Self> {
        let data = if data.rank() == 3 { data.unsqueeze(0)? } else { data };
        let (shape, sides) = (data.shape(), grid.sides());
        ensure!(
            shape.len() == 4 && shape[0] > 0 && shape[1..] == sides,
            Shape,
            "a scan must be channels × its grid's sides {sides:?}, got the shape {shape}"
        );
        Self::assemble(if data.dtype() == DType::F64 { data } else { data.to_dtype(DType::F32)? }, grid)
    }

    /// The channels of several scans on one grid, such as the contrasts of one visit.
    pub fn stack(scans: &[Self]) -> Result<Self> {
        let data = Tensor::cat(&scans.iter().map(Self::data).collect::<Vec<_>>(), 0)?;
        scans.iter().try_for_each(|scan| scans[0].grid.ensure_matches(&scan.grid, "the scans"))?;
        Ok(scans[0].with(data))
    }

    /// 1 where any channel is above `threshold`, and 0 elsewhere.
    pub fn above(&self, threshold: f64) -> Result<Labels> {
        Ok(self.with(self.data.greater(threshold)?.any_over(0)?.to_dtype(DType::U8)?))
    }

    /// 1 where any channel is neither 0 nor NaN, which is the head in a scan whose background has been removed.
    pub fn foreground(&self) -> Result<Labels> {
        Ok(self.with((self.data.greater(0.0)? | self.data.less(0.0)?)?.any_over(0)?.to_dtype(DType::U8)?))
    }
}

#[located]
impl Labels {
    /// `data` is `[X, Y, Z]` in any dtype. A value that is not a whole number from 0 to 2³² − 1 is an error.
    pub fn new(data: Tensor, grid: Grid) -> Result<Self> {
        let (shape, sides) = (data.shape(), grid.sides());
        ensure!(shape[..] == sides, Shape, "labels must have their grid's sides {sides:?}, got the shape {shape}");
        let (least, greatest) = match data.dtype() {
            DType::Bool | DType::U8 => (0.0, 1.0),
            _ => (data.min()?.item::<f64>()?, data.max()?.item::<f64>()?),
        };
        ensure!(
            least >= 0.0 && greatest <= u32::MAX.into(),
            Argument,
            "labels must lie from 0 to {}, got {least} to {greatest}",
            u32::MAX
        );
        if data.dtype().is_float() {
            let fraction: f64 = (&data - data.clone().floor()?)?.max()?.item()?;
            ensure!(
                fraction == 0.0,
                Argument,
                "labels must be whole numbers, got one with the fraction {fraction}; threshold a map of probabilities first"
            );
        }
        Self::assemble(data.to_dtype(if greatest <= u8::MAX.into() { DType::U8 } else { DType::U32 })?, grid)
    }
}

#[located]
impl<K: Kind> Volume<K> {
    /// The voxels.
    pub fn data(&self) -> &Tensor {
        &self.data
    }

    /// The voxels, as a sample of a dataset.
    pub fn into_data(self) -> Tensor {
        self.data
    }

    /// Where the voxels lie.
    pub fn grid(&self) -> &Grid {
        &self.grid
    }

    fn assemble(data: Tensor, grid: Grid) -> Result<Self> {
        ensure!(
            !data.is_cuda(),
            Device,
            "a volume lives on the CPU, got a tensor on {}; move it with `to_device`",
            data.device()
        );
        Ok(Self { data: data.contiguous()?, original_grid: grid.clone(), grid, kind: PhantomData })
    }

    /// Other voxels in the same places. They must suit their kind, and be contiguous.
    pub(crate) fn with<L>(&self, data: Tensor) -> Volume<L> {
        Volume { data, grid: self.grid.clone(), original_grid: self.original_grid.clone(), kind: PhantomData }
    }
}
