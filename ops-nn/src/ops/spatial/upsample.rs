//! Resizing by interpolation, or by averaging.

use autograd::{Layer, Module, Var};
use tensor_core::{Context, Result, Shape, cuda, located};

use super::images::spatial_sides;
use super::resample::{Blend, CudaRule, Rule, resample, texts};
use super::window::{AXES, Sides, Window};

cuda::program! {
    static UPSAMPLE: cuda::FLOATS_AND_HALVES = texts(include_str!("upsample.cu"));
}

/// What output j reads, along an axis of n cells that become m.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Interpolation {
    /// The cell ⌊j·n/m⌋.
    Nearest,
    /// The position (j + ½)·n/m − ½, held within the axis, between its two neighbours. By the number of axes, this is
    /// PyTorch's linear, bilinear or trilinear mode.
    Linear,
    /// The position j·(n − 1)/(m − 1), which is PyTorch's `align_corners`.
    LinearAlignedCorners,
    /// The cell ⌊(j + ½)·n/m⌋, whose centre is the nearest.
    NearestExact,
    /// The mean of the cells from ⌊j·n/m⌋ up to ⌈(j + 1)·n/m⌉, which is also adaptive average pooling.
    Area,
    /// The position of [`Interpolation::Linear`], from its four neighbours by Keys' cubic with a = −¾. On two axes this is
    /// PyTorch's bicubic mode. It can overshoot.
    Cubic,
    /// The same at the position of [`Interpolation::LinearAlignedCorners`].
    CubicAlignedCorners,
}

/// Resizes one to three spatial axes. It saves nothing. Only [`Interpolation::Area`] smooths an axis that shrinks.
///
/// ```
/// use autograd::{Layer, Tape, Tensor};
/// use ops_nn::{Interpolation, Upsample};
///
/// let tape = Tape::new();
/// let x = tape.input(Tensor::from_vec(vec![0.0f32, 4.0], [1, 1, 2])?);
/// assert_eq!(Upsample::by(2, Interpolation::Linear).forward(x)?.to_vec::<f32>()?, [0.0, 1.0, 3.0, 4.0]);
/// # Ok::<(), autograd::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Module)]
#[must_use]
pub struct Upsample {
    #[module(skip)]
    target: Target,
    #[module(skip)]
    interpolation: Interpolation,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Target {
    Factor(Sides),
    Size(Sides),
}

impl Upsample {
    /// Multiplies each side by a factor.
    pub fn by(factor: impl Into<Sides>, interpolation: Interpolation) -> Self {
        Self { target: Target::Factor(factor.into()), interpolation }
    }

    /// Gives the sides these lengths.
    pub fn to(size: impl Into<Sides>, interpolation: Interpolation) -> Self {
        Self { target: Target::Size(size.into()), interpolation }
    }

    fn outputs(&self, shape: &Shape) -> Result<[usize; AXES]> {
        let (sides, rank) = (spatial_sides(shape)?, shape.len() - 2);
        match self.target {
            Target::Size(size) => size.resolve_unlimited("size", rank, 1),
            Target::Factor(factor) => {
                let factor = factor.resolve("factor", rank, 1)?;
                Ok(std::array::from_fn(|axis| sides[axis].saturating_mul(factor[axis])))
            }
        }
    }
}

#[located]
impl Layer for Upsample {
    fn forward<'t>(&self, x: Var<'t>) -> Result<Var<'t>> {
        let outputs = self.outputs(x.shape()).context(Interpolation::NAME)?;
        resample(x, self.interpolation, outputs)
    }
}

impl Rule for Interpolation {
    const NAME: &str = "upsample";

    fn blend(&self, _: usize, [inputs, outputs]: [usize; 2], output: usize) -> Blend {
        // The position is an exact fraction, so that no rounding picks the wrong cell.
        let [n, m, j] = [inputs, outputs, output].map(|value| value as i128);
        let (numerator, denominator) = match self {
            Self::Nearest | Self::Area => (j * n / m, 1),
            Self::NearestExact => ((2 * j + 1) * n / (2 * m), 1),
            Self::Linear => (((2 * j + 1) * n - m).max(0), 2 * m),
            Self::Cubic => ((2 * j + 1) * n - m, 2 * m),
            Self::LinearAlignedCorners | Self::CubicAlignedCorners => (j * (n - 1), (m - 1).max(1)),
        };
        let cell = numerator.div_euclid(denominator);
        let share = numerator.rem_euclid(denominator) as f64 / denominator as f64;
        let held = |cell: i128| cell.clamp(0, n - 1) as usize;
        let (inputs, weights) = match self {
            Self::Area => {
                let inputs = held(cell)..(((j + 1) * n + m - 1) / m) as usize;
                (inputs.clone(), [(inputs.len() as f64).recip(); 4])
            }
            Self::Cubic | Self::CubicAlignedCorners => {
                let mut weights = [0.0; 4];
                for tap in -1..=2 {
                    weights[held(cell + tap) - held(cell - 1)] += cubic((tap as f64 - share).abs());
                }
                (held(cell - 1)..held(cell + 2) + 1, weights)
            }
            _ if share == 0.0 || cell + 1 == n => (held(cell)..held(cell) + 1, [1.0, 0.0, 0.0, 0.0]),
            _ => (held(cell)..held(cell) + 2, [1.0 - share, share, 0.0, 0.0]),
        };
        Blend { inputs, weights }
    }

    fn for_cuda(&self, [inputs, outputs]: [[usize; AXES]; 2]) -> CudaRule {
        let windows = std::array::from_fn(|axis| Window { output: outputs[axis], ..Window::identity(inputs[axis]) });
        CudaRule { program: &UPSAMPLE, windows, mode: *self as i32 }
    }
}

/// The weight of a cell at a distance of up to 2.
fn cubic(distance: f64) -> f64 {
    if distance <= 1.0 {
        (1.25 * distance - 2.25) * distance * distance + 1.0
    } else {
        ((-0.75 * distance + 3.75) * distance - 6.0) * distance + 3.0
    }
}
