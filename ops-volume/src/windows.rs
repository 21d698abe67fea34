//! Predicting a whole scan in overlapping windows.

use std::fmt;
use std::sync::Arc;

use tensor_core::cpu::math;
use tensor_core::{Context, DType, Device, Result, Tensor, ensure, located, s};

use crate::{Labels, Scan};

/// The deviation of a window's weights, as a share of its side, and the least weight.
const DEVIATION: f64 = 0.125;
const LEAST_WEIGHT: f64 = 1e-3;

/// MONAI's `sliding_window_inference` with `mode="gaussian"`: a network sees one window at a time, and where windows overlap, each
/// counts less the further a voxel is from its middle.
///
/// The function that predicts gets `[1, channels, window…]` on the CPU, and gives logits `[1, classes, window…]` on any device. Along
/// an axis that is shorter than the window, the scan is padded with zeros.
#[derive(Clone)]
#[must_use]
pub struct SlidingWindow {
    sides: [usize; 3],
    overlap: f64,
    flips: [bool; 3],
    progress: Arc<dyn Fn(usize, usize) + Send + Sync>,
}

#[located]
impl SlidingWindow {
    /// Windows with these sides, which overlap by a quarter.
    pub fn new(sides: [usize; 3]) -> Self {
        Self { sides, overlap: 0.25, flips: [false; 3], progress: Arc::new(|_, _| ()) }
    }

    /// Sets the share of a side that neighbours have in common, from 0 to below 1.
    pub fn overlap(self, overlap: f64) -> Self {
        Self { overlap, ..self }
    }

    /// Averages each window's logits over all ways to reverse these axes. Each axis doubles the time.
    pub fn flips(self, flips: [bool; 3]) -> Self {
        Self { flips, ..self }
    }

    /// Calls `report` with the windows that are done and the number of all, at the start and after each.
    pub fn progress(self, report: impl Fn(usize, usize) + Send + Sync + 'static) -> Self {
        Self { progress: Arc::new(report), ..self }
    }

    /// The blended logits, with a channel for each class.
    pub fn logits(&self, scan: &Scan, predict: impl FnMut(Tensor) -> Result<Tensor>) -> Result<Scan> {
        let mean = |sums: Tensor, weights: Tensor| sums / weights;
        self.run(scan, predict, mean).map(|logits| scan.with(logits)).context("sliding_window")
    }

    /// The likeliest class of each voxel, or for a single channel whether its logit is positive. A logit that is NaN is an error.
    ///
    /// Only a slab of logits is held, as deep as one window along the first axis.
    pub fn labels(&self, scan: &Scan, predict: impl FnMut(Tensor) -> Result<Tensor>) -> Result<Labels> {
        let choose = |sums: Tensor, _| {
            ensure!(!sums.is_nan()?.any()?.item::<bool>()?, Numerical, "the logits must be numbers, got NaN");
            let classes = sums.shape()[0];
            let labels = if classes == 1 { sums.greater(0.0)? } else { sums.argmax(0)?.unsqueeze(0)? };
            labels.to_dtype(if classes <= 256 { DType::U8 } else { DType::U32 })
        };
        self.run(scan, predict, choose)
            .and_then(|labels| labels.squeeze(0))
            .map(|labels| scan.with(labels))
            .context("sliding_window")
    }

    /// Has `finish` turn each plane's weighted sums of logits, and the sums of the weights, into the result's channels.
    fn run(
        &self,
        scan: &Scan,
        mut predict: impl FnMut(Tensor) -> Result<Tensor>,
        finish: impl Fn(Tensor, Tensor) -> Result<Tensor>,
    ) -> Result<Tensor> {
        let Self { sides: window @ [depth, height, width], overlap, .. } = *self;
        ensure!(!window.contains(&0), Shape, "a window needs a voxel along each axis, got the sides {window:?}");
        ensure!((0.0..1.0).contains(&overlap), Argument, "the overlap must be from 0 to below 1, got {overlap}");
        let (own, dtype) = (scan.grid().sides(), scan.data().dtype());
        let padded = if (0..3).all(|axis| own[axis] >= window[axis]) { scan.clone() } else { scan.pad_to(window)? };
        let whole = padded.grid().sides();
        let [fronts, tops, lefts] = [0, 1, 2].map(|axis| self.starts(window[axis], whole[axis]));
        let (weights, total, mut done) = (self.weights()?.to_dtype(dtype)?, fronts.len() * tops.len() * lefts.len(), 0);

        // Plane x of the scan lies at x modulo the window's depth. The last channel has the weights.
        let (mut slab, mut result): (Option<Tensor>, Option<Tensor>) = (None, None);
        (self.progress)(0, total);
        for (index, &front) in fronts.iter().enumerate() {
            for (top, left) in tops.iter().flat_map(|&top| lefts.iter().map(move |&left| (top, left))) {
                let (rows, columns) = (top..top + height, left..left + width);
                let input = padded.data().slice(s![.., front..front + depth, rows.clone(), columns.clone()])?;
                let logits = (self.mean_logits(&input, &mut predict)?.to_dtype(dtype)? * &weights)?;
                let classes = logits.shape()[0];
                let slab = get_or_zeros(&mut slab, [classes + 1, depth, whole[1], whole[2]], dtype)?;
                ensure!(
                    slab.shape()[0] == classes + 1,
                    Shape,
                    "every window must give {} classes, got {classes}",
                    slab.shape()[0] - 1
                );
                let wrap = depth - front % depth;
                for (from, to) in [(0..wrap, depth - wrap..depth), (wrap..depth, 0..depth - wrap)] {
                    slab.slice_add(
                        s![..classes, to.clone(), rows.clone(), columns.clone()],
                        logits.narrow(1, from.clone())?,
                    )?;
                    slab.slice_add(s![classes, to, rows.clone(), columns.clone()], weights.narrow(0, from)?)?;
                }
                done += 1;
                (self.progress)(done, total);
            }
            let slab = slab.as_mut().expect("there is a window");
            for plane in front..fronts.get(index + 1).copied().unwrap_or(whole[0]) {
                let finished =
                    finish(slab.slice(s![..-1, plane % depth, .., ..])?, slab.slice(s![-1, plane % depth, .., ..])?)?;
                get_or_zeros(&mut result, [finished.shape()[0], whole[0], whole[1], whole[2]], finished.dtype())?
                    .slice_assign(s![.., plane, .., ..], finished)?;
                slab.slice_assign(s![.., plane % depth, .., ..], 0.0)?;
            }
        }
        let crop = |result: Tensor, axis: usize| {
            result.narrow(axis + 1, (whole[axis] - own[axis]) / 2..(whole[axis] - own[axis]) / 2 + own[axis])
        };
        (0..3).try_fold(result.expect("there is a plane"), crop)?.contiguous()?.compact()
    }

    /// Where the windows start along one axis. The last one ends with it.
    fn starts(&self, window: usize, side: usize) -> Vec<usize> {
        let step = ((window as f64 * (1.0 - self.overlap)) as usize).max(1);
        (0..side - window).step_by(step).chain([side - window]).collect()
    }

    fn weights(&self) -> Result<Tensor> {
        let [x, y, z] = self.sides.map(|side| {
            Tensor::from_fn([side], |index| {
                math::exp(-0.5 * ((index as f64 - (side - 1) as f64 / 2.0) / (DEVIATION * side as f64)).powi(2)) as f32
            })
        });
        (x?.outer(&y?)?.unsqueeze(2)? * z?)?.maximum(LEAST_WEIGHT)
    }

    /// The logits of one window, as classes × sides.
    fn mean_logits(&self, input: &Tensor, predict: &mut impl FnMut(Tensor) -> Result<Tensor>) -> Result<Tensor> {
        let flipped = |way: usize| (0..3).filter(move |axis| way >> axis & 1 == 1);
        let ways: Vec<usize> = (0..8).filter(|&way| flipped(way).all(|axis| self.flips[axis])).collect();
        let mut logits = |way: usize| {
            let reversed = |x: Tensor| flipped(way).try_fold(x, |x, axis| x.flip(axis + 2));
            let logits = predict(reversed(input.unsqueeze(0)?)?.contiguous()?)?;
            let (shape, sides) = (logits.shape(), self.sides);
            ensure!(
                shape.len() == 5 && shape[0] == 1 && shape[1] > 0 && shape[2..] == sides,
                Shape,
                "the logits must be 1 × classes × the window's sides {sides:?}, got the shape {shape}"
            );
            ensure!(
                logits.dtype().is_float(),
                DType,
                "the logits must be bf16, f16, f32 or f64, got {}",
                logits.dtype()
            );
            reversed(logits.to_device(Device::CPU)?.widened()?)?.squeeze(0)
        };
        let first = logits(0)?;
        ways[1..].iter().try_fold(first, |sum, &way| sum + logits(way)?)? / ways.len() as f64
    }
}

fn get_or_zeros(place: &mut Option<Tensor>, shape: [usize; 4], dtype: DType) -> Result<&mut Tensor> {
    let tensor = place.take().map_or_else(|| Tensor::zeros(shape, dtype), Ok)?;
    Ok(place.insert(tensor))
}

impl fmt::Debug for SlidingWindow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SlidingWindow")
            .field("sides", &self.sides)
            .field("overlap", &self.overlap)
            .field("flips", &self.flips)
            .finish_non_exhaustive()
    }
}
