//! Which faces share which edge.

use tensor_core::memory::Buffer;
use tensor_core::{Result, Tensor};

/// The distinct edges of some faces.
#[derive(Clone, Debug)]
pub(super) struct Edges {
    /// `[E, 2]`, ascending.
    pub ends: Tensor,
    /// Each side of each face as its lower end, its higher end and the corner across from it: `[3F, 3]`, ascending.
    sides: Tensor,
}

impl Edges {
    pub(super) fn of(faces: &[[i64; 3]]) -> Result<Self> {
        let mut sides = Buffer::<i64>::dirty(9 * faces.len())?;
        let rows = sides.as_chunks_mut::<3>().0;
        for (row, [a, b, across]) in
            rows.iter_mut().zip(faces.iter().flat_map(|&[a, b, c]| [[a, b, c], [b, c, a], [c, a, b]]))
        {
            *row = [a.min(b), a.max(b), across];
        }
        rows.sort_unstable();
        let mut ends = fans(rows).flat_map(|fan| [fan[0][0], fan[0][1]]);
        let ends = Tensor::from_fn([fans(rows).count(), 2], move |_| ends.next().unwrap_or_default())?;
        Ok(Self { ends, sides: Tensor::from_buffer(sides, [3 * faces.len(), 3])? })
    }

    /// Each two faces that share an edge, as its two ends and the two corners across from it: `[P, 4]`, ascending.
    pub(super) fn hinges(&self) -> Result<Tensor> {
        let sides = self.sides.as_slice::<i64>()?.as_chunks().0;
        let count = fans(sides).map(|fan| fan.len() * (fan.len() - 1) / 2).sum();
        let pairs = fans(sides).flat_map(|fan| {
            (0..fan.len()).flat_map(move |first| fan[first + 1..].iter().map(move |second| (fan[first], second)))
        });
        let mut corners = pairs.flat_map(|([a, b, first], second)| [a, b, first, second[2]]);
        Tensor::from_fn([count, 4], |_| corners.next().unwrap_or_default())
    }
}

/// The sides that lie on one edge.
fn fans(sides: &[[i64; 3]]) -> impl Iterator<Item = &[[i64; 3]]> {
    sides.chunk_by(|first, second| first[..2] == second[..2])
}
