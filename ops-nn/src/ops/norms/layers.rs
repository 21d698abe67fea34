//! The norms as layers, with PyTorch's names and defaults.

use autograd::{Layer, Module, Param, Var};
use tensor_core::{Context, DType, Result, Shape, Tensor, ensure, located};

use super::normalize::Normalize;
use super::running::RunningStatistics;
use super::scope::{Centre, Scope};

const EPSILON: f64 = 1e-5;
const MOMENTUM: f64 = 0.1;

/// Normalises each channel of an N × C × … input over the batch and all positions.
///
/// In training mode it uses the batch's moments and moves its [running statistics](RunningStatistics) towards
/// them. In evaluation mode it uses the running statistics. One layer serves for any number of spatial axes.
///
/// ```
/// use autograd::{Layer, Tape, Tensor};
/// use ops_nn::BatchNorm;
///
/// let (norm, tape) = (BatchNorm::new(1)?.epsilon(0.0), Tape::new());
/// let y = norm.forward(tape.input(Tensor::from_vec(vec![1.0f32, 5.0], [2, 1])?))?;
/// assert_eq!(y.to_vec::<f32>()?, [-1.0, 1.0]);
/// # Ok::<(), autograd::Error>(())
/// ```
#[derive(Debug, Module)]
pub struct BatchNorm {
    /// The factor of each channel. It starts at 1.
    pub weight: Option<Param>,
    /// The offset of each channel. It starts at 0.
    pub bias: Option<Param>,
    /// What evaluation mode normalises with. Without them it uses the batch's moments too.
    #[module(flatten)]
    pub running: Option<RunningStatistics>,
    channels: usize,
    epsilon: f64,
    momentum: f64,
}

/// Normalises each channel of each sample of an N × C × … input over its positions.
///
/// By default it has neither params nor running statistics, and does the same in both modes.
#[derive(Debug, Module)]
pub struct InstanceNorm {
    /// The factor of each channel, after [`InstanceNorm::with_affine`].
    pub weight: Option<Param>,
    /// The offset of each channel, after [`InstanceNorm::with_affine`].
    pub bias: Option<Param>,
    /// What evaluation mode normalises with, after [`InstanceNorm::with_running_statistics`].
    #[module(flatten)]
    pub running: Option<RunningStatistics>,
    channels: usize,
    epsilon: f64,
    momentum: f64,
}

/// Normalises each group of neighbouring channels of each sample of an N × C × … input.
///
/// It does not depend on the batch or the mode, which suits volumes that are trained one at a time.
#[derive(Debug, Module)]
pub struct GroupNorm {
    /// The factor of each channel. It starts at 1.
    pub weight: Option<Param>,
    /// The offset of each channel. It starts at 0.
    pub bias: Option<Param>,
    groups: usize,
    channels: usize,
    epsilon: f64,
}

/// Normalises over the trailing axes of its input.
#[derive(Debug, Module)]
pub struct LayerNorm {
    /// The factor of each element of the trailing axes. It starts at 1.
    pub weight: Option<Param>,
    /// The offset of each element of the trailing axes. It starts at 0.
    pub bias: Option<Param>,
    shape: Shape,
    epsilon: f64,
}

/// Divides by the root mean square over the trailing axes of its input. It is a layer norm that takes out no mean.
#[derive(Debug, Module)]
pub struct RmsNorm {
    /// The factor of each element of the trailing axes. It starts at 1.
    pub weight: Option<Param>,
    shape: Shape,
    epsilon: Option<f64>,
}

#[located]
impl BatchNorm {
    /// A norm with a weight, a bias and running statistics.
    pub fn new(channels: usize) -> Result<Self> {
        let [weight, bias] = affine(&[channels]).context("batch_norm")?;
        let running = Some(RunningStatistics::new(channels)?);
        Ok(Self { weight, bias, running, channels, epsilon: EPSILON, momentum: MOMENTUM })
    }

    /// Sets the share of a new batch in the running statistics. The default is 0.1.
    #[must_use]
    pub fn momentum(self, momentum: f64) -> Self {
        Self { momentum, ..self }
    }

    /// Leaves out the weight and the bias.
    #[must_use]
    pub fn without_affine(self) -> Self {
        Self { weight: None, bias: None, ..self }
    }

    /// Leaves out the running statistics, so that both modes use the batch's moments.
    #[must_use]
    pub fn without_running_statistics(self) -> Self {
        Self { running: None, ..self }
    }
}

#[located]
impl InstanceNorm {
    /// A norm without params or buffers.
    pub fn new(channels: usize) -> Result<Self> {
        ensure!(channels > 0, Argument, "instance_norm: there must be at least one channel");
        Ok(Self { weight: None, bias: None, running: None, channels, epsilon: EPSILON, momentum: MOMENTUM })
    }

    /// Sets the share of a new batch in the running statistics. The default is 0.1.
    #[must_use]
    pub fn momentum(self, momentum: f64) -> Self {
        Self { momentum, ..self }
    }

    /// Adds a weight of 1 and a bias of 0.
    pub fn with_affine(self) -> Result<Self> {
        let [weight, bias] = affine(&[self.channels]).context("instance_norm")?;
        Ok(Self { weight, bias, ..self })
    }

    /// Adds running statistics, averaged over samples, which evaluation mode then uses.
    pub fn with_running_statistics(self) -> Result<Self> {
        Ok(Self { running: Some(RunningStatistics::new(self.channels)?), ..self })
    }
}

#[located]
impl GroupNorm {
    /// A norm with a weight and a bias. The number of groups must divide the number of channels.
    pub fn new(groups: usize, channels: usize) -> Result<Self> {
        ensure!(
            groups > 0 && channels.is_multiple_of(groups),
            Argument,
            "group_norm: the number of groups must divide the {channels} channels, got {groups}"
        );
        let [weight, bias] = affine(&[channels]).context("group_norm")?;
        Ok(Self { weight, bias, groups, channels, epsilon: EPSILON })
    }

    /// Leaves out the weight and the bias.
    #[must_use]
    pub fn without_affine(self) -> Self {
        Self { weight: None, bias: None, ..self }
    }
}

#[located]
impl LayerNorm {
    /// A norm with a weight and a bias, for inputs whose shape ends in `shape`.
    pub fn new(shape: impl Into<Shape>) -> Result<Self> {
        let shape = shape.into();
        let [weight, bias] = affine(&shape).context("layer_norm")?;
        Ok(Self { weight, bias, shape, epsilon: EPSILON })
    }

    /// Leaves out the weight and the bias.
    #[must_use]
    pub fn without_affine(self) -> Self {
        Self { weight: None, bias: None, ..self }
    }

    /// Leaves out the bias.
    #[must_use]
    pub fn without_bias(self) -> Self {
        Self { bias: None, ..self }
    }
}

#[located]
impl RmsNorm {
    /// A norm with a weight, for inputs whose shape ends in `shape`.
    pub fn new(shape: impl Into<Shape>) -> Result<Self> {
        let shape = shape.into();
        let [weight, _] = affine(&shape).context("rms_norm")?;
        Ok(Self { weight, shape, epsilon: None })
    }

    /// Sets what is added to the mean square. As in PyTorch, the default is the machine epsilon of `f32` or `f64`.
    #[must_use]
    pub fn epsilon(self, epsilon: f64) -> Self {
        Self { epsilon: Some(epsilon), ..self }
    }

    /// Leaves out the weight.
    #[must_use]
    pub fn without_affine(self) -> Self {
        Self { weight: None, ..self }
    }
}

macro_rules! epsilon_setters {
    ($($norm:ty),+) => {$(
        impl $norm {
            /// Sets what is added to the variance before its root is taken. The default is 10⁻⁵.
            #[must_use]
            pub fn epsilon(self, epsilon: f64) -> Self {
                Self { epsilon, ..self }
            }
        }
    )+};
}

epsilon_setters!(BatchNorm, InstanceNorm, GroupNorm, LayerNorm);

#[located]
impl Layer for BatchNorm {
    fn forward<'t>(&self, x: Var<'t>) -> Result<Var<'t>> {
        let Self { ref weight, ref bias, ref running, channels, epsilon, momentum } = *self;
        let norm = Normalize { scope: Scope::Batch, epsilon, given: None };
        run_tracked(norm, x, [weight, bias], running.as_ref(), channels, momentum).context("batch_norm")
    }
}

#[located]
impl Layer for InstanceNorm {
    fn forward<'t>(&self, x: Var<'t>) -> Result<Var<'t>> {
        let norm = Normalize { scope: Scope::Group(1), epsilon: self.epsilon, given: None };
        run_tracked(norm, x, [&self.weight, &self.bias], self.running.as_ref(), self.channels, self.momentum)
            .context("instance_norm")
    }
}

#[located]
impl Layer for GroupNorm {
    fn forward<'t>(&self, x: Var<'t>) -> Result<Var<'t>> {
        ensure_channels(x.shape(), self.channels).context("group_norm")?;
        let norm = Normalize { scope: Scope::Group(self.channels / self.groups), epsilon: self.epsilon, given: None };
        Ok(norm.run(x, [&self.weight, &self.bias]).context("group_norm")?.0)
    }
}

#[located]
impl Layer for LayerNorm {
    fn forward<'t>(&self, x: Var<'t>) -> Result<Var<'t>> {
        run_trailing(x, &self.shape, Centre::Mean, [&self.weight, &self.bias], self.epsilon).context("layer_norm")
    }
}

#[located]
impl Layer for RmsNorm {
    fn forward<'t>(&self, x: Var<'t>) -> Result<Var<'t>> {
        let epsilon = self.epsilon.unwrap_or(if x.dtype() == DType::F64 { f64::EPSILON } else { f32::EPSILON.into() });
        run_trailing(x, &self.shape, Centre::Zero, [&self.weight, &None], epsilon).context("rms_norm")
    }
}

fn run_trailing<'t>(
    x: Var<'t>,
    shape: &Shape,
    centre: Centre,
    affine: [&Option<Param>; 2],
    epsilon: f64,
) -> Result<Var<'t>> {
    ensure!(x.shape().ends_with(shape), Shape, "the shape must end in {shape}, got {}", x.shape());
    Ok(Normalize { scope: Scope::Trailing(shape.len(), centre), epsilon, given: None }.run(x, affine)?.0)
}

/// A weight of ones and a bias of zeros.
#[track_caller]
fn affine(shape: &[usize]) -> Result<[Option<Param>; 2]> {
    ensure!(!shape.is_empty() && !shape.contains(&0), Argument, "the size must not be empty, got {shape:?}");
    let (weight, bias) = (Tensor::ones(shape, DType::F32)?, Tensor::zeros(shape, DType::F32)?);
    Ok([Some(Param::new(weight)), Some(Param::new(bias))])
}

fn ensure_channels(shape: &Shape, channels: usize) -> Result<()> {
    ensure!(shape.get(1) == Some(&channels), Shape, "the shape must be [N, {channels}, …], got {shape}");
    Ok(())
}

/// Runs a norm that may have running statistics: it uses them in evaluation mode, and moves them in training mode.
fn run_tracked<'t>(
    norm: Normalize,
    x: Var<'t>,
    affine: [&Option<Param>; 2],
    running: Option<&RunningStatistics>,
    channels: usize,
    momentum: f64,
) -> Result<Var<'t>> {
    ensure_channels(x.shape(), channels)?;
    let (tape, shape, is_batch) = (x.tape(), x.shape(), norm.scope == Scope::Batch);
    let old = running.map(|running| running.read(tape, channels)).transpose()?;
    old.iter().try_for_each(|old| x.value().ensure_same_device(old))?;
    if old.is_some() && !tape.is_training() {
        return Ok(Normalize { scope: Scope::Batch, given: old, ..norm }.run(x, affine)?.0);
    }
    let [samples, _, _, positions] = norm.scope.grouped(shape);
    let count = if is_batch { samples * positions } else { positions };
    ensure!(count != 1, Shape, "a variance needs more than one value for each channel, got the shape {shape}");
    let (y, moments) = norm.run(x, affine)?;
    if let Some((running, old)) = running.zip(old).filter(|_| !moments.is_empty()) {
        running.track(tape, old, (moments, count), momentum, is_batch)?;
    }
    Ok(y)
}
