//! The convolution as a layer.

use autograd::{Layer, Module, Param, Var};
use tensor_core::{Context, RandomStream, Result, Shape, ensure, located};

use super::{ConvOptions, conv, conv_transpose};
use crate::Init;

/// A convolution with its own params. The number of the kernel's sides makes it PyTorch's `Conv1d`, `Conv2d` or
/// `Conv3d`, and [`Conv::transposed`] gives their transposes.
///
/// ```
/// use autograd::tensor_core::{DType, RandomStream};
/// use autograd::{Layer, Tape};
/// use ops_nn::{Conv, ConvOptions};
///
/// let mut random = RandomStream::new(0);
/// let down = Conv::new(4, 8, [3, 3, 3], ConvOptions::new().stride(2).padding(1), &mut random)?;
/// let tape = Tape::new();
/// let volume = tape.input(random.normal([1, 4, 16, 16, 16], DType::F32)?);
/// assert_eq!(down.forward(volume)?.shape(), [1, 8, 8, 8, 8]);
/// # Ok::<(), autograd::Error>(())
/// ```
#[derive(Debug, Module)]
pub struct Conv {
    /// Outputs × inputs/groups × kernel, or inputs × outputs/groups × kernel if it is transposed.
    pub weight: Param,
    /// One value for each output channel.
    pub bias: Option<Param>,
    #[module(skip)]
    options: ConvOptions,
    #[module(skip)]
    is_transposed: bool,
}

#[located]
impl Conv {
    /// A layer that applies [`conv`]. Its `f32` weight and bias are uniform within ±1/√fan-in, where the fan-in is the
    /// product of the weight's axes after the first.
    pub fn new(
        inputs: usize,
        outputs: usize,
        kernel: impl AsRef<[usize]>,
        options: ConvOptions,
        random: &mut RandomStream,
    ) -> Result<Self> {
        Self::make(inputs, outputs, kernel.as_ref(), options, false, random).context("conv")
    }

    /// A layer that applies [`conv_transpose`], initialised like [`Conv::new`].
    pub fn transposed(
        inputs: usize,
        outputs: usize,
        kernel: impl AsRef<[usize]>,
        options: ConvOptions,
        random: &mut RandomStream,
    ) -> Result<Self> {
        Self::make(inputs, outputs, kernel.as_ref(), options, true, random).context("conv_transpose")
    }

    /// Drops the bias, which a norm that follows would cancel.
    #[must_use]
    pub fn without_bias(self) -> Self {
        Self { bias: None, ..self }
    }

    #[track_caller]
    fn make(
        inputs: usize,
        outputs: usize,
        kernel: &[usize],
        options: ConvOptions,
        is_transposed: bool,
        random: &mut RandomStream,
    ) -> Result<Self> {
        let groups = options.groups;
        ensure!(
            groups > 0 && inputs.is_multiple_of(groups) && outputs.is_multiple_of(groups),
            Argument,
            "the groups must divide the {inputs} inputs and the {outputs} outputs, got {groups}"
        );
        let channels = if is_transposed { [inputs, outputs / groups] } else { [outputs, inputs / groups] };
        let shape: Shape = channels.iter().chain(kernel).copied().collect();
        shape.element_count()?;
        options.resolve(&shape, is_transposed)?;
        let init = Init::by_fan_in(&shape);
        let (weight, bias) = (Param::new(init.tensor(shape, random)?), Param::new(init.tensor([outputs], random)?));
        Ok(Self { weight, bias: Some(bias), options, is_transposed })
    }
}

#[located]
impl Layer for Conv {
    fn forward<'t>(&self, x: Var<'t>) -> Result<Var<'t>> {
        let tape = x.tape();
        let (weight, bias) = (tape.param(&self.weight)?, self.bias.as_ref().map(|bias| tape.param(bias)));
        let function = if self.is_transposed { conv_transpose } else { conv };
        function(x, weight, bias.transpose()?, self.options)
    }
}
