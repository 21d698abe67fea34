//! One value for each point of a leaf, and what vectorises over those.

/// The points of a leaf: one vector of the widest kind.
pub(crate) const LEAF: usize = 16;

/// One coordinate, or the tag, of each point of a leaf.
pub(crate) type Row<T> = [T; LEAF];

/// The minimum of two numbers, in one instruction since neither is NaN.
#[inline(always)]
pub(crate) fn lesser<T: PartialOrd>(a: T, b: T) -> T {
    if a < b { a } else { b }
}

/// See [`lesser`].
#[inline(always)]
pub(crate) fn greater<T: PartialOrd>(a: T, b: T) -> T {
    if a > b { a } else { b }
}

/// Combines a row by halves, which vectorises.
#[inline(always)]
pub(crate) fn fold<T: Copy>(mut row: Row<T>, combine: impl Fn(T, T) -> T) -> T {
    for half in [8, 4, 2, 1] {
        for lane in 0..half {
            row[lane] = combine(row[lane], row[half + lane]);
        }
    }
    row[0]
}

/// A set of lanes, as bits.
pub(crate) struct Lanes(u32);

impl Lanes {
    /// Runs a test on all lanes at once.
    #[inline(always)]
    pub(crate) fn where_true(test: impl Fn(usize) -> bool) -> Self {
        let mut bits = 0;
        for lane in 0..LEAF {
            bits |= u32::from(test(lane)) << lane;
        }
        Self(bits)
    }

    #[inline(always)]
    pub(crate) fn below(self, end: usize) -> Self {
        Self(self.0 & ((1 << end) - 1))
    }
}

impl Iterator for Lanes {
    type Item = usize;

    #[inline(always)]
    fn next(&mut self) -> Option<usize> {
        let lane = (self.0 != 0).then_some(self.0.trailing_zeros() as usize % LEAF)?;
        self.0 &= self.0 - 1;
        Some(lane)
    }
}
