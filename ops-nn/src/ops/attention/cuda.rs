//! Attention on a GPU, one tile of scores at a time.

use tensor_core::cuda::{self, Argument, ByValue, Grid};
use tensor_core::{RandomStream, Result, Tensor};

use super::pairs::Table;
use super::problem::{Problem, Solution};
use crate::ops::layers::drops::{DROPS_TEXT, Drops};

cuda::program! {
    static ATTENTION: cuda::FLOATS = [DROPS_TEXT, include_str!("tiles.cu"), include_str!("kernels.cu")];
}

/// The side of a tile, and the threads that share it.
const SIDE: usize = 64;
const THREADS: usize = 256;

pub(super) fn forward(problem: &Problem) -> Result<Solution> {
    let (queries, shared) = (&problem.queries, Shared::of(problem)?);
    let dirty = |width| cuda::dirty(queries.shape().replace_axis(2, &[width]), queries.dtype(), queries.device());
    let (mut output, mut log_sums) = (dirty(problem.values.length(-1)?)?, dirty(2)?);
    let (grid, mut arguments) = (tiles(&output)?, shared.arguments());
    arguments.extend([&mut output, &mut log_sums].map(Argument::from));
    ATTENTION.kernel("forward", queries)?.launch(grid, arguments)?;
    Ok(Solution { output, log_sums })
}

pub(super) fn backward(
    problem: &Problem,
    Solution { output, log_sums }: &Solution,
    dy: &Tensor,
    needs: [bool; 3],
    by_bias: Option<&mut Tensor>,
) -> Result<[Option<Tensor>; 3]> {
    let (kernel, offsets) = (ATTENTION.kernel("backward", dy)?, (dy * output)?.sum_over(-1)?.contiguous()?);
    let (is_used, shared) = (dy.not_equal(0.0)?.any_over(-1)?.contiguous()?, Shared::of(problem)?);
    let Problem { queries, keys, values, .. } = problem;
    let dirty = |like: &Tensor| cuda::dirty(like.shape(), like.dtype(), like.device());
    let mut gradients = [
        needs[0].then(|| Tensor::zeros_on(queries.shape(), queries.dtype(), queries.device())).transpose()?,
        needs[1].then(|| dirty(keys)).transpose()?,
        needs[2].then(|| dirty(values)).transpose()?,
    ];
    let mut arguments = shared.arguments();
    arguments.extend(gradients.iter_mut().map(Option::as_mut).chain([by_bias]).map(Argument::from));
    arguments.extend([dy, log_sums, &offsets, &is_used].map(Argument::from));
    kernel.launch(tiles(if keys.length(-1)? > values.length(-1)? { keys } else { values })?, arguments)?;
    Ok(gradients)
}

/// The arguments that both kernels begin with.
struct Shared<'a> {
    problem: &'a Problem,
    /// The mask and the bias, with the shape of the scores.
    tables: [Option<Tensor>; 2],
    /// The words of `Sizes`.
    sizes: [i64; 11],
    drops: Drops,
}

impl<'a> Shared<'a> {
    fn of(problem: &'a Problem) -> Result<Self> {
        let Problem { queries, keys, values, group, first_item, pairs, .. } = problem;
        let expand = |table: &Option<Table>| table.as_ref().map(|table| table.values.expand(&pairs.shape)).transpose();
        let [[a, b], [c, d]] = [&pairs.mask, &pairs.bias].map(|table| table.as_ref().map_or([0; 2], Table::steps));
        let (lengths, widths) = ([queries, keys].map(|x| x.shape()[1]), [keys, values].map(|x| x.shape()[2]));
        let sizes =
            [lengths[0], lengths[1], widths[0], widths[1], *group, *first_item, pairs.is_causal.into(), a, b, c, d];
        let drops = pairs.drops.clone().unwrap_or_else(|| Drops::new(0.0, RandomStream::new(0)));
        Ok(Self {
            problem,
            tables: [expand(&pairs.mask)?, expand(&pairs.bias)?],
            sizes: sizes.map(|size| size as i64),
            drops,
        })
    }

    fn arguments(&self) -> Vec<Argument<'_>> {
        let (Problem { queries, keys, values, scale, .. }, Drops { random, threshold, scale: gain }) =
            (self.problem, &self.drops);
        let tensors = [Some(queries), Some(keys), Some(values), self.tables[0].as_ref(), self.tables[1].as_ref()];
        let numbers =
            [ByValue(&self.sizes[..]).into(), (*scale).into(), random.into(), (*threshold).into(), (*gain).into()];
        tensors.into_iter().map(Argument::from).chain(numbers).collect()
    }
}

/// A block for each tile of a result.
fn tiles(result: &Tensor) -> Result<Grid> {
    let (rows, width) = (result.length(-2)?, result.length(-1)?);
    Ok(Grid::new(result.len() / (rows * width).max(1) * rows.div_ceil(SIDE) * width.div_ceil(SIDE), THREADS))
}
