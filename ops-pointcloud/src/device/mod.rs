//! Pairs of clouds as the CUDA kernels see them. The kernels themselves lie beside their ops.

use autograd::Saved;
use tensor_core::cuda::{self, Argument, Arguments, ByValue, Grid, Kernel, Program};
use tensor_core::{DType, Device, Element, Result, Shape, Tensor, ensure};

use crate::Distance;
use crate::batch::Clouds;

/// The text in front of every program whose kernels start with the parameters `x, y, lengths, space`.
pub(crate) const POINTS: &str = include_str!("points.cu");
/// The variants of such a program. One whose speed does not depend on it has only the first, in front of its texts.
pub(crate) const SPACES: [&str; 2] = ["#define IN_SPACE 0", "#define IN_SPACE 1"];

pub(crate) const WARP: usize = 32;
/// The warps and threads of a block that searches.
pub(crate) const SCAN_WARPS: usize = 8;
pub(crate) const SCAN_THREADS: usize = SCAN_WARPS * WARP;
const NO_POINT: i64 = i32::MAX as i64;

cuda::program! {
    static BATCHES: cuda::FLOATS = [SPACES[0], POINTS, include_str!("batches.cu")];
}

/// Two batches on a device, and the distance between their points.
#[derive(Clone, Saved)]
pub(crate) struct DevicePairs {
    pub(crate) values: [Tensor; 2],
    /// `[B, 2]`, unless no cloud is padded.
    lengths: Option<Tensor>,
    pub(crate) count: usize,
    pub(crate) sizes: [usize; 2],
    dimension: usize,
    #[saved(skip)]
    distance: Distance,
    /// Where the next launch goes on, if it is one of several [parts](Self::parts).
    first_block: usize,
}

impl DevicePairs {
    pub(crate) fn new(clouds @ [x, y]: [&Clouds; 2], distance: Distance) -> Result<Self> {
        let lengths = || {
            let lengths = Tensor::from_fn([x.count(), 2], |place| clouds[place % 2].lengths[place / 2] as i64)?;
            lengths.to_device(x.values.device())
        };
        Ok(Self {
            values: [x.values.clone(), y.values.clone()],
            lengths: (x.is_padded() || y.is_padded()).then(lengths).transpose()?,
            count: x.count(),
            sizes: [x.size, y.size],
            dimension: x.dimension,
            distance,
            first_block: 0,
        })
    }

    /// One batch, paired with itself.
    pub(crate) fn alone(clouds: &Clouds) -> Result<Self> {
        Self::new([clouds; 2], Distance::Squared)
    }

    /// The kernel of a program with the variants [`SPACES`] that suits these clouds.
    pub(crate) fn kernel(&self, program: &Program, name: &'static str) -> Result<Kernel> {
        program.variant(self.is_in_space().into(), name, &self.values[0])
    }

    pub(crate) fn is_in_space(&self) -> bool {
        self.dimension == 3 && self.distance != Distance::Manhattan
    }

    /// The multiprocessors, and the pairs of points that each compares in a quarter of a second on the weakest cards, in this
    /// dtype. A desktop's watchdog ends a launch after two seconds.
    pub(crate) fn allowance(&self, dtype: DType) -> Result<[usize; 2]> {
        let device = cuda::properties(self.values[0].device())?;
        let axes_in_four_cycles = if dtype == DType::F64 { 2 } else { 64 };
        Ok([device.multiprocessors, (device.kilohertz * 1000 / 16 * axes_in_four_cycles / self.dimension).max(1)])
    }

    /// Cuts `blocks` blocks, each of which may compare so many pairs, into launches within the [allowance](Self::allowance).
    /// Each comes with its number of blocks.
    pub(crate) fn parts(
        &self,
        blocks: usize,
        pairs: usize,
        dtype: DType,
    ) -> Result<impl Iterator<Item = (Self, usize)>> {
        ensure!(i32::try_from(blocks).is_ok(), Limit, "a search has under 2³¹ blocks, got {blocks}");
        let [multiprocessors, allowed] = self.allowance(dtype)?;
        let step = multiprocessors * (allowed / pairs.max(1)).max(1);
        Ok((0..blocks)
            .step_by(step)
            .map(move |first_block| (Self { first_block, ..self.clone() }, step.min(blocks - first_block))))
    }

    /// Launches a kernel with the four leading arguments, and then `rest`.
    pub(crate) fn launch<'a>(&self, kernel: Kernel, grid: Grid, rest: impl Arguments<'a>) -> Result<()> {
        let ([x, y], [x_size, y_size]) = (&self.values, self.sizes);
        let space =
            [x_size, y_size, self.dimension, self.distance as usize, self.first_block].map(|number| number as i32);
        let mut all: Vec<Argument> = vec![x.into(), y.into(), self.lengths.as_ref().into(), ByValue(&space).into()];
        for argument in rest.into_arguments() {
            all.push(argument);
        }
        kernel.launch(grid, all)
    }

    /// Memory on the clouds' device, which a kernel must write before any reads it.
    pub(crate) fn dirty(&self, shape: impl Into<Shape>, dtype: DType) -> Result<Tensor> {
        cuda::dirty(shape, dtype, self.values[0].device())
    }

    pub(crate) fn zeros(&self, shape: impl Into<Shape>, dtype: DType) -> Result<Tensor> {
        Tensor::zeros_on(shape, dtype, self.values[0].device())
    }

    /// `per_pair` blocks along y for each pair, with enough threads to share out a cloud.
    pub(crate) fn block_for_each(&self, per_pair: usize) -> Grid {
        let threads = self.sizes[0].max(self.sizes[1]).div_ceil(2).clamp(1, 512).next_multiple_of(WARP);
        Grid::new_3d([self.count, per_pair, 1], [threads, 1, 1])
    }

    /// The first point that is not finite in each cloud of the first `sides` batches, `[B, sides]`.
    pub(crate) fn flaws(&self, sides: usize) -> Result<Tensor> {
        let mut flaws = self.dirty([self.count, sides], DType::I64)?;
        self.launch(BATCHES.kernel("find_flaws", &self.values[0])?, self.block_for_each(sides), (&mut flaws,))?;
        Ok(flaws)
    }

    /// Zeros for the gradient of one side to be summed in, if it is wanted.
    pub(crate) fn totals(&self, side: usize, is_wanted: bool) -> Result<Option<Tensor>> {
        is_wanted.then(|| self.zeros(self.values[side].shape(), DType::F64)).transpose()
    }

    /// The gradients from their [totals](Self::totals), with NaN for spoiled pairs.
    pub(crate) fn gradients(&self, totals: [Option<Tensor>; 2], flaws: &Tensor) -> Result<[Option<Tensor>; 2]> {
        let round = |side: usize, totals: Tensor| {
            let (mut gradient, count) = (self.dirty(totals.shape(), self.values[0].dtype())?, totals.len());
            let arguments = (&mut gradient, &totals, flaws, side, self.sizes[side] * self.dimension, count);
            self.launch(BATCHES.kernel("round_gradient", &self.values[0])?, Grid::cover(count), arguments)?;
            Result::<_>::Ok(gradient)
        };
        let [x, y] = totals;
        Ok([x.map(|x| round(0, x)).transpose()?, y.map(|y| round(1, y)).transpose()?])
    }
}

/// The first cloud and point with a coordinate that is not finite. It waits for the device.
pub(crate) fn first_flaw(clouds: &Clouds) -> Result<Option<(usize, usize)>> {
    let flaws = download::<i64>(&DevicePairs::alone(clouds)?.flaws(1)?)?;
    Ok(flaws.iter().position(|&point| point != NO_POINT).map(|cloud| (cloud, flaws[cloud] as usize)))
}

/// Whether each row is a point and not padding, in the shape `[B, N, 1]`.
pub(crate) fn mask(clouds: &Clouds) -> Result<Tensor> {
    let pairs = DevicePairs::alone(clouds)?;
    let mut mask = pairs.dirty(clouds.shape_of(&[clouds.size, 1]), DType::Bool)?;
    let count = mask.len();
    pairs.launch(BATCHES.kernel("mark_points", &clouds.values)?, Grid::cover(count), (&mut mask, count))?;
    Ok(mask)
}

/// Waits for a few numbers for each pair, by which the host decides or reports something.
pub(crate) fn download<T: Element>(findings: &Tensor) -> Result<Vec<T>> {
    findings.to_device(Device::CPU)?.to_vec()
}
