//! Moving, repeating and blanking elements. Each of these is linear, and saves no value.

use tensor_core::{Axis, Context, Result, SliceItem, Tensor, located};

use crate::{AnyOrderOp, Backward, Fixed, Forward, One, Saved, Var, apply};

#[located]
impl Var<'_> {
    /// Moves each element `shift` places along `axis`. Those that pass one end come back at the other.
    pub fn roll(self, axis: impl Axis, shift: isize) -> Result<Self> {
        let length = self.length(axis).context("roll")?;
        let cut = length - shift.rem_euclid(length.max(1) as isize) as usize;
        if cut == length {
            Ok(self)
        } else {
            Var::cat([self.clone().narrow(axis, cut..)?, self.narrow(axis, ..cut)?], axis)
        }
    }

    /// The matrices with zeros above a diagonal, as [`Tensor::tril`].
    pub fn tril(self, diagonal: isize) -> Result<Self> {
        apply(Triangle { diagonal, is_lower: true }, self)
    }

    /// The matrices with zeros below a diagonal, as [`Tensor::triu`].
    pub fn triu(self, diagonal: isize) -> Result<Self> {
        apply(Triangle { diagonal, is_lower: false }, self)
    }

    /// The part at each index of `axis`, without that axis: the reverse of [`Var::stack`].
    pub fn unbind(self, axis: impl Axis) -> Result<Vec<Self>> {
        (0..self.value().unbind(axis)?.len()).map(|index| self.clone().select(axis, index)).collect()
    }

    /// Sliding windows along `axis`, as [`Tensor::unfold`].
    pub fn unfold(self, axis: impl Axis, size: usize, step: usize) -> Result<Self> {
        apply(Unfold { axis: axis.resolve(self.rank()).context("unfold")?, size, step }, [self])
    }

    /// Repeats each slice along `axis` right after itself, as [`Tensor::repeat_interleave`].
    pub fn repeat_interleave(self, axis: impl Axis, counts: &Tensor) -> Result<Self> {
        let indices = counts.repeated_indices(self.length(axis).context("repeat_interleave")?)?;
        self.index_select(axis, &indices)
    }

    /// Indexes several axes at once, as [`Tensor::index_by`]. Repeats add their gradients.
    pub fn index_by(self, first: impl Axis, indices: &[&Tensor]) -> Result<Self> {
        let ((shape, flat), first) = (self.value().flat_indices(first, indices)?, first.resolve(self.rank())?);
        self.reshape(shape)?.index_select(first, &flat)
    }
}

/// It is its own adjoint.
#[derive(Clone, Copy, Saved)]
struct Triangle {
    diagonal: isize,
    is_lower: bool,
}

impl AnyOrderOp for Triangle {
    const NAME: &str = "triangle";
    const TAKES_HALVES: bool = true;
    type In = One;
    type Out = One;
    type Saved = Self;

    fn forward(self, x: Tensor, _: &mut Forward) -> Result<(Tensor, Self)> {
        Ok((if self.is_lower { x.tril(self.diagonal) } else { x.triu(self.diagonal) }?, self))
    }

    fn backward<'t>(triangle: Self, dy: Var<'t>, _: &mut Backward<'t>) -> Result<Var<'t>> {
        apply(triangle, dy)
    }
}

#[derive(Clone, Copy, Saved)]
struct Unfold {
    axis: usize,
    size: usize,
    step: usize,
}

impl AnyOrderOp for Unfold {
    const NAME: &str = "unfold";
    const TAKES_HALVES: bool = true;
    type In = Fixed<1>;
    type Out = One;
    type Saved = Self;

    fn forward(self, [x]: [Tensor; 1], _: &mut Forward) -> Result<(Tensor, Self)> {
        Ok((x.unfold(self.axis, self.size, self.step)?, self))
    }

    /// No place occurs twice in one window, nor at one tap of all windows. So it adds whichever of those are fewer.
    fn backward<'t>(
        Self { axis, size, step }: Self,
        dy: Var<'t>,
        cx: &mut Backward<'t>,
    ) -> Result<[Option<Var<'t>>; 1]> {
        let count = dy.length(axis)?;
        let (dy, [parts, apart], [len, spacing]) = if size <= count {
            (dy, [size, 1], [count, step])
        } else {
            (dy.transpose(axis, -1)?, [count, step], [size, 1])
        };
        let (dtype, spacing) = (dy.dtype(), if len > 1 { spacing } else { 1 });
        cx.accumulate(0, |total| {
            let total = (0..parts).try_fold(total.widened()?, |total, part| {
                let (start, mut items) = (part * apart, vec![SliceItem::from(..); axis]);
                let end = Some((start + (len - 1) * spacing + 1) as isize);
                items.push(SliceItem::Slice { start: start as isize, end, step: spacing as isize });
                total.slice_add(items, dy.clone().select(-1, part))
            });
            total?.to_dtype(dtype)
        })?;
        Ok([None])
    }
}
