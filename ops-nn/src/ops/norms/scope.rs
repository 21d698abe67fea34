//! The one thing in which the norms differ.

use autograd::Saved;
use tensor_core::Tensor;

/// Which elements share a mean and a variance.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Saved)]
pub(super) enum Scope {
    /// One channel of all samples.
    Batch,
    /// This many neighbouring channels of one sample.
    Group(usize),
    /// This many trailing axes, in which each element has a weight of its own.
    Trailing(usize, Centre),
}

/// What is taken for the mean.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Saved)]
pub(super) enum Centre {
    Mean,
    Zero,
}

impl Scope {
    pub(super) fn is_centred(self) -> bool {
        !matches!(self, Self::Trailing(_, Centre::Zero))
    }

    /// The shape of the weight and of the bias.
    pub(super) fn param_shape(self, shape: &[usize]) -> &[usize] {
        match self {
            Self::Trailing(axes, _) => &shape[shape.len() - axes..],
            Self::Batch | Self::Group(_) => &shape[1..2],
        }
    }

    /// An input with channels as blocks × rows × columns in memory, where each column of a block belongs to one channel
    /// and one set of moments. The flag tells whether that puts the channels last.
    pub(super) fn cells(self, x: &Tensor) -> ([usize; 3], bool) {
        let [samples, groups, size, positions] = self.grouped(x.shape());
        let (channels, stride) = (groups * size, |axis: usize| x.strides()[axis].unsigned_abs());
        let has_channels_last = (2..x.rank()).all(|axis| x.shape()[axis] == 1 || stride(axis) > stride(1));
        let grid = match self {
            _ if !has_channels_last => [samples * channels, positions, 1],
            Self::Batch => [1, samples * positions, channels],
            _ => [samples, positions, channels],
        };
        (grid, has_channels_last)
    }

    /// Any input as samples × groups × channels of a group × positions.
    pub(super) fn grouped(self, shape: &[usize]) -> [usize; 4] {
        let count = |lengths: &[usize]| lengths.iter().product();
        match self {
            Self::Batch => [shape[0], shape[1], 1, count(&shape[2..])],
            Self::Group(size) => [shape[0], shape[1] / size, size, count(&shape[2..])],
            Self::Trailing(axes, _) => {
                let (leading, trailing) = shape.split_at(shape.len() - axes);
                [count(leading), 1, count(trailing), 1]
            }
        }
    }
}
