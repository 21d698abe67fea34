//! Shapes, axes and strided layouts.

mod axes;
mod layout;

use std::fmt;
use std::hash::{Hash, Hasher};
use std::num::NonZeroUsize;
use std::ops::{Deref, DerefMut};

use smallvec::SmallVec;

pub use axes::{Axes, Axis, Keep, Reduction};
pub(crate) use layout::{Layout, merge_axes};

use crate::{Result, bail, ensure, located};

/// The most axes that a tensor may have.
pub const MAX_RANK: usize = 32;

/// The most elements that a tensor may have, broadcast ones included: 2⁴⁰ on 64-bit machines.
pub const MAX_ELEMENTS: usize = 1 << if usize::BITS >= 64 { 40 } else { 28 };

/// A batch of volumes has five axes, and needs no allocation for them.
const INLINE_RANK: usize = 5;

/// One value for each axis.
pub(crate) type PerAxis<T> = SmallVec<[T; INLINE_RANK]>;

/// The lengths of a tensor's axes. It reads as a `[usize]`.
#[derive(Clone, Eq)]
pub struct Shape(Lengths);

/// Unlike a `SmallVec`, this is cloned by a copy of fixed size, and not by a call.
#[derive(Clone, PartialEq, Eq)]
enum Lengths {
    /// The rank plus one, and the lengths with zeros after them. Copies are quickest if all are whole words.
    Few(NonZeroUsize, [usize; INLINE_RANK]),
    Many(Box<[usize]>),
}

#[located]
impl Shape {
    /// The number of elements, or an error past [`MAX_RANK`] or [`MAX_ELEMENTS`].
    #[inline]
    pub fn element_count(&self) -> Result<usize> {
        ensure!(self.len() <= MAX_RANK, Limit, "a tensor has at most {MAX_RANK} axes, got {}", self.len());
        // Empty axes count as 1, so that no stride and no product of some of the lengths overflows either.
        let extent = self.iter().fold(1usize, |extent, &length| extent.saturating_mul(length.max(1)));
        ensure!(extent <= MAX_ELEMENTS, Limit, "the shape {self} is too large: the limit is {MAX_ELEMENTS} elements");
        Ok(if self.contains(&0) { 0 } else { extent })
    }

    /// The shape that both broadcast to, by NumPy's rule.
    pub fn broadcast(&self, other: &[usize]) -> Result<Shape> {
        let (long, short) = if self.len() >= other.len() { (&self[..], other) } else { (other, &self[..]) };
        let mut result = Shape::from(long);
        for (length, &rival) in result.iter_mut().rev().zip(short.iter().rev()) {
            if *length == 1 {
                *length = rival;
            } else if rival != 1 && rival != *length {
                bail!(
                    Shape,
                    "the shapes {self} and {other:?} do not broadcast: from the last axis, lengths must be equal or 1"
                );
            }
        }
        Ok(result)
    }

    /// The lengths as an array, or an error if there are not exactly `N`.
    pub fn to_array<const N: usize>(&self) -> Result<[usize; N]> {
        match self[..].try_into() {
            Ok(lengths) => Ok(lengths),
            Err(_) => bail!(Shape, "the tensor must have {N} axes, got the shape {self}"),
        }
    }

    /// This shape with the length of `axis` replaced by any number of others.
    ///
    /// # Panics
    /// If `axis` does not exist. [`Axis::resolve`] gives one that does.
    #[must_use]
    pub fn replace_axis(&self, axis: usize, lengths: &[usize]) -> Shape {
        self[..axis].iter().chain(lengths).chain(&self[axis + 1..]).copied().collect()
    }
}

impl Default for Shape {
    /// The shape of a scalar.
    fn default() -> Self {
        Self(Lengths::Few(NonZeroUsize::MIN, [0; INLINE_RANK]))
    }
}

impl PartialEq for Shape {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        match (&self.0, &other.0) {
            // A fixed number of words, with no loop and no call.
            (Lengths::Few(rank, own), Lengths::Few(other_rank, other)) => {
                rank == other_rank && (0..INLINE_RANK).fold(0, |bits, axis| bits | own[axis] ^ other[axis]) == 0
            }
            (own, other) => own == other,
        }
    }
}

impl Hash for Shape {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self[..].hash(state);
    }
}

impl Deref for Shape {
    type Target = [usize];

    #[inline]
    fn deref(&self) -> &[usize] {
        match &self.0 {
            Lengths::Few(end, lengths) => &lengths[..end.get() - 1],
            Lengths::Many(lengths) => lengths,
        }
    }
}

impl DerefMut for Shape {
    fn deref_mut(&mut self) -> &mut [usize] {
        match &mut self.0 {
            Lengths::Few(end, lengths) => &mut lengths[..end.get() - 1],
            Lengths::Many(lengths) => lengths,
        }
    }
}

impl From<&[usize]> for Shape {
    #[inline]
    fn from(lengths: &[usize]) -> Self {
        Self(match lengths.len() {
            rank @ ..=INLINE_RANK => Lengths::Few(
                NonZeroUsize::MIN.saturating_add(rank),
                std::array::from_fn(|axis| *lengths.get(axis).unwrap_or(&0)),
            ),
            _ => Lengths::Many(lengths.into()),
        })
    }
}

impl<const N: usize> From<[usize; N]> for Shape {
    fn from(lengths: [usize; N]) -> Self {
        Self::from(&lengths[..])
    }
}

impl From<Vec<usize>> for Shape {
    fn from(lengths: Vec<usize>) -> Self {
        Self::from(&lengths[..])
    }
}

impl From<&Shape> for Shape {
    #[inline]
    fn from(shape: &Shape) -> Self {
        shape.clone()
    }
}

impl FromIterator<usize> for Shape {
    fn from_iter<I: IntoIterator<Item = usize>>(lengths: I) -> Self {
        Self::from(&PerAxis::from_iter(lengths)[..])
    }
}

impl<const N: usize> PartialEq<[usize; N]> for Shape {
    fn eq(&self, other: &[usize; N]) -> bool {
        self[..] == other[..]
    }
}

impl<const N: usize> PartialEq<[usize; N]> for &Shape {
    fn eq(&self, other: &[usize; N]) -> bool {
        self[..] == other[..]
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", &self[..])
    }
}

impl fmt::Debug for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
