//! What the kernels of both devices take and give.

use std::ops::Range;

use autograd::Saved;
use tensor_core::{Result, Shape, Tensor, ensure};

use super::pairs::Pairs;

/// The most elements of halves that are widened at once, unless one item has more.
const SLAB: usize = 1 << 18;
const GPU_SLAB: usize = 1 << 24;

/// Checked and contiguous inputs, as items × length × width.
#[derive(Clone, Saved)]
pub(super) struct Problem {
    pub queries: Tensor,
    pub keys: Tensor,
    pub values: Tensor,
    pub scale: f64,
    /// How many neighbouring items of the queries share one of the keys and values.
    pub group: usize,
    /// The number that [`Pairs`] has for the first item of the queries.
    pub first_item: usize,
    pub pairs: Pairs,
}

#[derive(Clone, Saved)]
pub(super) struct Solution {
    pub output: Tensor,
    /// For each query, its largest score and ln Σ exp(score − largest), which is ∞ if it sees no key. Added up, the
    /// first could round the second away.
    pub log_sums: Tensor,
}

/// The shape of the scores, and how many heads of the queries share one of the keys.
pub(super) fn check_shapes([q, k, v]: [&Shape; 3]) -> Result<(Shape, usize)> {
    let rank = q.len();
    let (heads, key_heads) = if rank > 2 && k.len() == rank { (q[rank - 3], k[rank - 3]) } else { (1, 1) };
    ensure!(
        rank >= 2
            && k.len() == rank
            && v.len() == rank
            && q[..rank.saturating_sub(3)] == k[..rank.saturating_sub(3)]
            && (heads == key_heads || (heads > 0 && heads.is_multiple_of(key_heads)))
            && q[rank - 1] == k[rank - 1]
            && k[..rank - 1] == v[..rank - 1],
        Shape,
        "the queries, keys and values must be […, H, L, E], […, G, S, E] and […, G, S, V], where G divides H, got {q}, {k} and {v}"
    );
    Ok((q.replace_axis(rank - 1, &[k[rank - 2]]), heads.checked_div(key_heads).unwrap_or(1)))
}

/// The batch axes as one.
pub(super) fn as_items(x: &Tensor) -> Result<Tensor> {
    let (batch, sides) = x.shape().split_at(x.rank() - 2);
    x.contiguous()?.reshape([batch.iter().product(), sides[0], sides[1]])
}

impl Problem {
    /// The runs of the keys' items that are solved at once.
    pub(super) fn slabs(&self, has_halves: bool) -> impl Iterator<Item = Range<usize>> + use<> {
        let (items, len) = (self.keys.shape()[0], self.queries.len() + self.keys.len() + self.values.len());
        let most = if self.keys.is_cuda() { GPU_SLAB } else { SLAB };
        let step = if has_halves { (items / len.div_ceil(most).max(1)).max(1) } else { items };
        (0..items).step_by(step).map(move |start| start..items.min(start + step))
    }

    /// The part of a tensor with the queries' items that goes with these of the keys, widened.
    pub(super) fn of_queries(&self, tensor: &Tensor, items: &Range<usize>) -> Result<Tensor> {
        tensor.narrow(0, self.group * items.start..self.group * items.end)?.widened()
    }

    /// The problem of these of the keys' items, widened.
    pub(super) fn part(&self, items: &Range<usize>) -> Result<Self> {
        Ok(Self {
            queries: self.of_queries(&self.queries, items)?,
            keys: self.keys.narrow(0, items.clone())?.widened()?,
            values: self.values.narrow(0, items.clone())?.widened()?,
            first_item: self.group * items.start,
            ..self.clone()
        })
    }
}
