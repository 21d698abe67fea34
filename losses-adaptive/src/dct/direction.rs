//! Which of the two transforms is meant.

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Direction {
    /// The DCT-II.
    Forward,
    /// The DCT-III.
    Inverse,
}
