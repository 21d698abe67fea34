//! A convolution's options, and the sizes that follow from them.

use autograd::{Region, Var};
use tensor_core::{Padding, Result, Shape, ensure};

use crate::ops::spatial::images::{batch_shape, spatial_rank};
use crate::ops::spatial::window::{AXES, Sides, Window, as_volume, windows_of_tile};

const ZEROS: Padding = Padding::Constant(0.0);

/// How a convolution's kernel moves, with PyTorch's meanings and defaults.
///
/// ```
/// let options = ops_nn::ConvOptions::new().stride([1, 2, 2]).padding(1);
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct ConvOptions {
    stride: Sides,
    /// `None` keeps the sides.
    padding: Option<Sides>,
    padding_mode: Padding,
    dilation: Sides,
    output_padding: Sides,
    pub(super) groups: usize,
}

impl Default for ConvOptions {
    fn default() -> Self {
        Self {
            stride: 1.into(),
            padding: Some(0.into()),
            padding_mode: ZEROS,
            dilation: 1.into(),
            output_padding: 0.into(),
            groups: 1,
        }
    }
}

impl ConvOptions {
    /// A stride and a dilation of 1, no padding and one group.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the distance between neighbouring windows.
    pub fn stride(self, stride: impl Into<Sides>) -> Self {
        Self { stride: stride.into(), ..self }
    }

    /// Sets how many zeros surround the input at each end. A transposed convolution crops its output by as much.
    pub fn padding(self, padding: impl Into<Sides>) -> Self {
        Self { padding: Some(padding.into()), ..self }
    }

    /// Pads so that the output has the input's sides, with any odd cell at the far end. The stride must be 1.
    pub fn same_padding(self) -> Self {
        Self { padding: None, ..self }
    }

    /// Sets what the padding holds. For anything but zeros, a padded copy of the input is made.
    pub fn padding_mode(self, padding_mode: Padding) -> Self {
        Self { padding_mode, ..self }
    }

    /// Makes any padding other than zeros a part of `x`, and gives the options that are then left.
    pub(super) fn pad<'t>(self, x: Var<'t>, weight: &Shape) -> Result<(Var<'t>, Self)> {
        if self.padding_mode == ZEROS {
            return Ok((x, self));
        }
        let Geometry { windows, rank, .. } = Geometry::plain(x.shape(), weight, self)?;
        let sides = windows.map(|window| [window.padding, window.padding + self.overhang(&window)]);
        Ok((x.pad(&sides[AXES - rank..], self.padding_mode)?, self.padding(0).padding_mode(ZEROS)))
    }

    /// How much more padding there is at the far end.
    fn overhang(&self, window: &Window) -> usize {
        usize::from(self.padding.is_none() && window.span().is_multiple_of(2))
    }

    /// Sets the distance between a window's taps.
    pub fn dilation(self, dilation: impl Into<Sides>) -> Self {
        Self { dilation: dilation.into(), ..self }
    }

    /// Splits the inputs and the outputs into this many groups, each a convolution of its own.
    pub fn groups(self, groups: usize) -> Self {
        Self { groups, ..self }
    }

    /// Lengthens the output of a transposed convolution at its far end, by less than the stride or the dilation.
    pub fn output_padding(self, output_padding: impl Into<Sides>) -> Self {
        Self { output_padding: output_padding.into(), ..self }
    }

    /// Checks the options against a weight. It gives the windows, without their lengths, and the output padding.
    pub(super) fn resolve(&self, weight: &Shape, is_transposed: bool) -> Result<([Window; AXES], [usize; AXES])> {
        ensure!(
            (3..=2 + AXES).contains(&weight.len()) && !weight[2..].contains(&0),
            Shape,
            "the kernel must have one to three sides of at least 1, got a weight of shape {weight}"
        );
        let (rank, groups, kernel) = (weight.len() - 2, self.groups, as_volume(&weight[2..], 1));
        ensure!(
            groups > 0 && weight[0].is_multiple_of(groups),
            Argument,
            "the groups must divide the first axis of the weight, got {groups} groups and the shape {weight}"
        );
        let stride = self.stride.resolve("stride", rank, 1)?;
        let dilation = self.dilation.resolve("dilation", rank, 1)?;
        let half_span = |axis: usize| (kernel[axis] - 1).saturating_mul(dilation[axis]) / 2;
        let same = Sides::from(&std::array::from_fn::<_, AXES, _>(half_span)[AXES - rank..]);
        let padding = self.padding.unwrap_or(same).resolve("padding", rank, 0)?;
        ensure!(
            self.padding.is_some() || stride == [1; AXES],
            Argument,
            "the same padding needs a stride of 1, got {:?}",
            self.stride
        );
        ensure!(
            !is_transposed || (self.padding.is_some() && self.padding_mode == ZEROS),
            Argument,
            "a transposed convolution takes neither the same padding nor a padding mode"
        );
        let extra = self.output_padding.resolve("output padding", rank, 0)?;
        ensure!(
            is_transposed || extra == [0; AXES],
            Argument,
            "only a transposed convolution takes an output padding, got {:?}",
            self.output_padding
        );
        ensure!(
            (0..AXES).all(|axis| extra[axis] < stride[axis].max(dilation[axis])),
            Argument,
            "the output padding must be below the stride {:?} or the dilation {:?}, got {:?}",
            self.stride,
            self.dilation,
            self.output_padding
        );
        let window = |axis: usize| Window {
            kernel: kernel[axis],
            stride: stride[axis],
            padding: padding[axis],
            dilation: dilation[axis],
            ..Window::identity(0)
        };
        Ok((std::array::from_fn(window), extra))
    }
}

/// One of the three tensors of a plain convolution. A transposed one computes the input from the output.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    Input,
    Weight,
    Output,
}

impl Role {
    /// The two that this one is computed from.
    pub(super) fn operands(self) -> [Role; 2] {
        match self {
            Role::Output => [Role::Input, Role::Weight],
            Role::Input => [Role::Output, Role::Weight],
            Role::Weight => [Role::Input, Role::Output],
        }
    }
}

/// The checked sizes of a plain convolution.
#[derive(Clone, Copy, Debug)]
pub(super) struct Geometry {
    pub samples: usize,
    pub groups: usize,
    /// Input channels in each group.
    pub inputs: usize,
    /// Output channels in each group.
    pub outputs: usize,
    pub windows: [Window; AXES],
    rank: usize,
}

impl Geometry {
    pub(super) fn plain(x: &Shape, weight: &Shape, options: ConvOptions) -> Result<Self> {
        let (mut geometry, _) = Self::without_lengths(x, weight, options, false)?;
        for (window, side) in geometry.windows.iter_mut().zip(as_volume(&x[2..], 1)) {
            window.input = side;
            window.output = window.room(options.overhang(window))? / window.stride + 1;
        }
        Ok(geometry)
    }

    /// The convolution whose output has the shape `x`.
    pub(super) fn transposed(x: &Shape, weight: &Shape, options: ConvOptions) -> Result<Self> {
        let (mut geometry, extra) = Self::without_lengths(x, weight, options, true)?;
        for ((window, side), extra) in geometry.windows.iter_mut().zip(as_volume(&x[2..], 1)).zip(extra) {
            ensure!(side > 0, Shape, "every side must be at least 1, got the shape {x}");
            let padded = (side - 1).saturating_mul(window.stride).saturating_add(window.span() + extra);
            let padding = window.padding;
            ensure!(padded > 2 * padding, Shape, "a padding of {padding} leaves nothing of an output side of {padded}");
            (window.input, window.output) = (padded - 2 * padding, side);
        }
        Ok(geometry)
    }

    fn without_lengths(
        x: &Shape,
        weight: &Shape,
        options: ConvOptions,
        is_transposed: bool,
    ) -> Result<(Self, [usize; AXES])> {
        let (rank, groups) = (spatial_rank(x)?, options.groups);
        ensure!(
            weight.len() == x.len(),
            Shape,
            "the input, which starts with samples and channels, must have as many axes as the weight, got {x} and {weight}"
        );
        let (windows, extra) = options.resolve(weight, is_transposed)?;
        let channels = if is_transposed { weight[0] } else { weight[1].saturating_mul(groups) };
        ensure!(
            x[1] == channels,
            Shape,
            "a weight of shape {weight} with groups = {groups} takes {channels} channels on axis 1, got the shape {x}"
        );
        Ok((Self { samples: x[0], groups, inputs: weight[1], outputs: weight[0] / groups, windows, rank }, extra))
    }

    /// The convolution that computes only this region of the input or the output, and what it reads of the other.
    pub(super) fn part(&self, result: Role, region: &Region) -> (Self, Region) {
        let (windows, source) = match result {
            Role::Input => windows_of_tile(self.windows, region, self.groups * self.outputs, Window::reading),
            _ => windows_of_tile(self.windows, region, self.groups * self.inputs, Window::giving),
        };
        (Self { samples: region[0].len(), windows, ..*self }, source)
    }

    /// Whether a [part](Self::part) may have only some of an axis. One whose outputs read only padding would have no input.
    pub(super) fn can_cut(&self, result: Role, axis: usize) -> bool {
        result == Role::Input || self.windows[axis].padding < self.windows[axis].span()
    }

    /// The shape of one of the tensors, or an error if it is too large.
    pub(super) fn shape(&self, role: Role) -> Result<Shape> {
        let (leading, side): (_, fn(Window) -> usize) = match role {
            Role::Input => ([self.samples, self.groups.saturating_mul(self.inputs)], |window| window.input),
            Role::Weight => ([self.groups * self.outputs, self.inputs], |window| window.kernel),
            Role::Output => ([self.samples, self.groups * self.outputs], |window| window.output),
        };
        batch_shape(leading, self.windows.map(side), self.rank)
    }
}
