//! What the kernels of both devices take and give.

use autograd::Saved;
use tensor_core::{Result, Tensor, ensure};

use super::visibility::Visibility;

/// Checked and contiguous inputs.
#[derive(Clone, Saved)]
pub(super) struct Problem {
    pub queries: Tensor,
    pub keys: Tensor,
    pub values: Tensor,
    pub scale: f64,
    pub visibility: Visibility,
}

#[derive(Clone, Saved)]
pub(super) struct Solution {
    pub output: Tensor,
    /// ln Σ exp(score) for each query, or ∞ for one that sees no key. It is empty if the output is.
    pub log_sums: Tensor,
}

impl Problem {
    pub(super) fn new(
        [queries, keys, values]: [Tensor; 3],
        scale: Option<f64>,
        is_causal: bool,
        mask: Option<&Tensor>,
    ) -> Result<Self> {
        queries.ensure_like(&keys)?;
        queries.ensure_like(&values)?;
        let (q, k, v, rank) = (queries.shape(), keys.shape(), values.shape(), queries.rank());
        ensure!(
            rank >= 2
                && k.len() == rank
                && v.len() == rank
                && q[..rank - 2] == k[..rank - 2]
                && q[rank - 1] == k[rank - 1]
                && k[..rank - 1] == v[..rank - 1],
            Shape,
            "the queries, keys and values must be […, L, E], […, S, E] and […, S, V], got {q}, {k} and {v}"
        );
        let scale = scale.unwrap_or((q[rank - 1].max(1) as f64).sqrt().recip());
        ensure!(scale.is_finite(), Argument, "the scale must be finite, got {scale}");
        let scores = q.replace_axis(rank - 1, &[k[rank - 2]]);
        mask.iter().try_for_each(|mask| queries.ensure_same_device(mask))?;
        let visibility = Visibility::new(is_causal, mask, &scores)?;
        Ok(Self {
            queries: queries.contiguous()?,
            keys: keys.contiguous()?,
            values: values.contiguous()?,
            scale,
            visibility,
        })
    }
}
