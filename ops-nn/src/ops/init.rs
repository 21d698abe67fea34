//! First values for params.

use std::cell::Cell;

use autograd::Param;
use tensor_core::{Context, DType, Device, RandomStream, Result, Shape, Tensor, bail, ensure, located};

thread_local! {
    static IS_DEFERRED: Cell<bool> = const { Cell::new(false) };
}

/// A rule for a param's first values.
///
/// As in PyTorch, a weight's fan-in is the product of its axes after the first, and its fan-out the product of all but
/// the second. The gain that suits ReLU is √2.
///
/// ```
/// use autograd::{Param, Tensor};
/// use ops_nn::Init;
/// use tensor_core::RandomStream;
///
/// let mut random = RandomStream::new(0);
/// let weight = Param::new(Init::KaimingNormal { gain: 2f64.sqrt() }.tensor([16, 8], &mut random)?);
/// Init::Constant(0.0).apply(&weight, &mut random)?;
/// # Ok::<(), ops_nn::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Init {
    /// This value everywhere.
    Constant(f64),
    /// Uniform between two bounds.
    Uniform {
        /// The lower bound.
        low: f64,
        /// The upper bound.
        high: f64,
    },
    /// Normally distributed.
    Normal {
        /// The mean.
        mean: f64,
        /// The standard deviation.
        deviation: f64,
    },
    /// Uniform, with the deviation gain·√(2/(fan-in + fan-out)).
    XavierUniform {
        /// The factor on the deviation.
        gain: f64,
    },
    /// Normal, with the deviation gain·√(2/(fan-in + fan-out)).
    XavierNormal {
        /// The factor on the deviation.
        gain: f64,
    },
    /// Uniform, with the deviation gain/√fan-in.
    KaimingUniform {
        /// The factor on the deviation.
        gain: f64,
    },
    /// Normal, with the deviation gain/√fan-in.
    KaimingNormal {
        /// The factor on the deviation.
        gain: f64,
    },
}

#[located]
impl Init {
    /// Uniform within ±1/√fan-in of a weight of this shape: what linear and convolution layers give their weight and
    /// their bias.
    pub fn by_fan_in(weight_shape: &[usize]) -> Self {
        let fan_in = product(weight_shape.iter().skip(1));
        let bound = if fan_in > 0.0 { fan_in.sqrt().recip() } else { 0.0 };
        Self::Uniform { low: -bound, high: bound }
    }

    /// Builds a model whose weights are about to be loaded. Its random params get no values, and so take neither time
    /// nor memory. Using one before it is loaded, or [initialised](Init::apply), is an error.
    ///
    /// ```
    /// use autograd::Module;
    /// use ops_nn::{Init, Linear};
    ///
    /// let layer = Init::deferred(|random| Linear::new(50_000, 50_000, random))?;
    /// assert_eq!((layer.param_count(), layer.weight.value().storage_bytes()), (2_500_050_000, 0));
    /// # Ok::<(), ops_nn::Error>(())
    /// ```
    pub fn deferred<M>(build: impl FnOnce(&mut RandomStream) -> Result<M>) -> Result<M> {
        struct Restore(bool);

        impl Drop for Restore {
            fn drop(&mut self) {
                IS_DEFERRED.set(self.0);
            }
        }

        let _restore = Restore(IS_DEFERRED.replace(true));
        build(&mut RandomStream::new(0))
    }

    /// A new `f32` tensor. Within [`Init::deferred`], a random one is a placeholder.
    pub fn tensor(self, shape: impl Into<Shape>, random: &mut RandomStream) -> Result<Tensor> {
        if IS_DEFERRED.get() && !matches!(self, Self::Constant(_)) {
            return Tensor::placeholder(shape, DType::F32, Device::CPU);
        }
        self.draw(&shape.into(), DType::F32, random).context(format_args!("{self:?}"))
    }

    /// Gives a param new values of its own shape, dtype and device.
    pub fn apply(self, param: &Param, random: &mut RandomStream) -> Result<()> {
        let old = param.value();
        let new = self.draw(old.shape(), old.dtype().widened(), random).context(format_args!("{self:?}"))?;
        param.set(new.to_dtype(old.dtype())?.to_device(old.device())?)
    }

    fn draw(self, shape: &Shape, dtype: DType, random: &mut RandomStream) -> Result<Tensor> {
        let uniform = |deviation: f64| {
            let bound = 3f64.sqrt() * deviation;
            Self::Uniform { low: -bound, high: bound }
        };
        let normal = |deviation| Self::Normal { mean: 0.0, deviation };
        let xavier = |gain: f64| fans(shape).map(|(fan_in, fan_out)| gain * (2.0 / (fan_in + fan_out)).sqrt());
        let kaiming = |gain: f64| fans(shape).map(|(fan_in, _)| gain / fan_in.sqrt());
        match self {
            Self::Constant(value) => Tensor::full(shape, value, dtype),
            Self::Uniform { low, high } => {
                ensure!(
                    low <= high && (high - low).is_finite(),
                    Argument,
                    "the bounds must be finite and in order, got {low} and {high}"
                );
                (random.uniform(shape, dtype)? * (high - low))? + low
            }
            Self::Normal { mean, deviation } => {
                ensure!(
                    mean.is_finite() && deviation.is_finite() && deviation >= 0.0,
                    Argument,
                    "the mean and the deviation must be finite and the latter not negative, got {mean} and {deviation}"
                );
                (random.normal(shape, dtype)? * deviation)? + mean
            }
            Self::XavierUniform { gain } => uniform(xavier(gain)?).draw(shape, dtype, random),
            Self::XavierNormal { gain } => normal(xavier(gain)?).draw(shape, dtype, random),
            Self::KaimingUniform { gain } => uniform(kaiming(gain)?).draw(shape, dtype, random),
            Self::KaimingNormal { gain } => normal(kaiming(gain)?).draw(shape, dtype, random),
        }
    }
}

/// The fan-in and the fan-out. Those of an empty weight count as 1.
fn fans(shape: &Shape) -> Result<(f64, f64)> {
    let [outputs, inputs, kernel @ ..] = &shape[..] else {
        bail!(Shape, "a fan-in needs a weight with at least two axes, got the shape {shape}")
    };
    let fan = |channels| product(kernel.iter().chain([channels])).max(1.0);
    Ok((fan(inputs), fan(outputs)))
}

fn product<'a>(lengths: impl Iterator<Item = &'a usize>) -> f64 {
    lengths.map(|&length| length as f64).product()
}
