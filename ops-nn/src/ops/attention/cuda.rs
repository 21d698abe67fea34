//! Attention on a GPU, one tile of scores at a time.

use tensor_core::cuda::{self, ByValue, Grid};
use tensor_core::{Result, Tensor};

use super::problem::{Problem, Solution};

cuda::program! {
    static ATTENTION: cuda::FLOATS = [include_str!("tiles.cu"), include_str!("kernels.cu")];
}

/// The side of a tile, and the threads that share it.
const SIDE: usize = 64;
const THREADS: usize = 256;

pub(super) fn forward(problem: &Problem) -> Result<Solution> {
    let Problem { queries, keys, values, scale, .. } = problem;
    let dirty =
        |width| cuda::dirty(queries.shape().replace_axis(queries.rank() - 1, &[width]), keys.dtype(), keys.device());
    let (mut output, mut log_sums, (mask, sizes)) = (dirty(values.length(-1)?)?, dirty(1)?, describe(problem)?);
    let grid = tiles(&output)?;
    let arguments = (&mut output, &mut log_sums, queries, keys, values, mask.as_ref(), ByValue(&sizes[..]), *scale);
    ATTENTION.kernel("forward", queries)?.launch(grid, arguments)?;
    Ok(Solution { output, log_sums })
}

pub(super) fn backward(
    problem: &Problem,
    Solution { output, log_sums }: &Solution,
    dy: &Tensor,
    needs: [bool; 3],
) -> Result<[Option<Tensor>; 3]> {
    let (Problem { queries, keys, values, scale, .. }, (mask, sizes)) = (problem, describe(problem)?);
    let (kernel, offsets) = (ATTENTION.kernel("backward", dy)?, (dy * output)?.sum_over(-1)?.contiguous()?);
    let is_used = dy.not_equal(0.0)?.any_over(-1)?.contiguous()?;
    let gradient = |input: usize, like: &Tensor| {
        let (mut gradient, sizes) = (cuda::dirty(like.shape(), like.dtype(), like.device())?, ByValue(&sizes[..]));
        let arguments = (
            &mut gradient,
            input,
            queries,
            keys,
            values,
            dy,
            log_sums,
            &offsets,
            &is_used,
            mask.as_ref(),
            sizes,
            *scale,
        );
        kernel.launch(tiles(like)?, arguments).map(|()| gradient)
    };
    let if_needed = |input: usize, like| needs[input].then(|| gradient(input, like)).transpose();
    Ok([if_needed(0, queries)?, if_needed(1, keys)?, if_needed(2, values)?])
}

/// The mask with the shape of the scores, and the words of `Sizes`.
fn describe(Problem { queries, keys, values, visibility, .. }: &Problem) -> Result<(Option<Tensor>, [i64; 7])> {
    let (mask, [query_step, key_step]) = visibility.expanded_mask()?;
    let (is_causal, rows, width) = (visibility.is_causal.into(), keys.length(-2)?, keys.length(-1)?);
    let sizes = [queries.length(-2)?, rows, width, values.length(-1)?, is_causal, query_step, key_step];
    Ok((mask, sizes.map(|size| size as i64)))
}

/// A block for each tile of a result.
fn tiles(result: &Tensor) -> Result<Grid> {
    let (rows, width) = (result.length(-2)?, result.length(-1)?);
    Ok(Grid::new(result.len() / (rows * width).max(1) * rows.div_ceil(SIDE) * width.div_ceil(SIDE), THREADS))
}
