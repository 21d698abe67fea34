//! The searches on a CUDA device. None waits for the device: spoiled pairs are found there, and stay there.

mod tree;

use autograd::{Backward, Fixed, Forward, One, Op, Saved, Var, apply};
use tensor_core::cuda::{self, Grid};
use tensor_core::{DType, Result, Shape, Tensor};

use self::tree::Tree;
use super::Neighbours;
use super::pairs::PairDistances;
use crate::Distance;
use crate::batch::Clouds;
use crate::device::{DevicePairs, POINTS, SCAN_THREADS, SCAN_WARPS, SPACES, WARP};
use crate::search::best::Wanted;

cuda::program! {
    static SEARCH: cuda::FLOATS = [POINTS, include_str!("search.cu")], variants = SPACES;
}

/// The queries of one block of the kernel `nearest`.
const BLOCK_QUERIES: usize = 4 * WARP;

pub(super) fn nearest<'t>(
    inputs: [Var<'t>; 2],
    clouds: &[Clouds; 2],
    distance: Distance,
    is_two_way: bool,
) -> Result<Vec<Neighbours<'t>>> {
    let pairs = DevicePairs::new(clouds.each_ref(), distance)?;
    let (flaws, trees) = (pairs.flaws(2)?, Tree::both(&pairs)?);
    let search = |side: usize| {
        let size = clouds[side].size;
        let mut found = Found::new(&pairs, &flaws, side, clouds[side].shape_of(&[size]), 1)?;
        if let Some(trees) = &trees {
            Tree::search(trees, &pairs, &flaws, side, &mut found)?;
            return found.record(inputs.clone());
        }
        let (per_pair, work) = (size.div_ceil(BLOCK_QUERIES), BLOCK_QUERIES * clouds[1 - side].size);
        for (part, blocks) in pairs.parts(pairs.count * per_pair, work, inputs[0].dtype())? {
            let arguments = (&mut found.distances, &mut found.chosen.indices, &flaws, side, per_pair);
            part.launch(pairs.kernel(&SEARCH, "nearest")?, Grid::new(blocks, SCAN_THREADS), arguments)?;
        }
        found.record(inputs.clone())
    };
    (0..=usize::from(is_two_way)).map(search).collect()
}

pub(super) fn several<'t>(
    inputs: [Var<'t>; 2],
    clouds: &[Clouds; 2],
    wanted: Wanted,
    k: usize,
) -> Result<Neighbours<'t>> {
    let pairs = DevicePairs::new(clouds.each_ref(), wanted.distance())?;
    let (flaws, rows) = (pairs.flaws(2)?, pairs.count * clouds[0].size);
    let mut found = Found::new(&pairs, &flaws, 0, clouds[0].shape_of(&[clouds[0].size, k]), k)?;
    // A pass over the targets fills one slot for each lane.
    let passes = if let Wanted::Nearest(_) = wanted { k.min(clouds[1].size).div_ceil(WARP) } else { 1 };
    for (part, blocks) in
        pairs.parts(rows.div_ceil(SCAN_WARPS), SCAN_WARPS * passes * clouds[1].size, inputs[0].dtype())?
    {
        let (grid, distances, indices) =
            (Grid::new(blocks, SCAN_THREADS), &mut found.distances, &mut found.chosen.indices);
        match wanted {
            Wanted::Nearest(_) => {
                part.launch(pairs.kernel(&SEARCH, "k_nearest")?, grid, (distances, indices, &flaws, k, rows))
            }
            Wanted::Within(radius) => {
                part.launch(pairs.kernel(&SEARCH, "within_ball")?, grid, (distances, indices, radius, k, rows))
            }
        }?;
    }
    found.record(inputs)
}

/// What a search fills in. As an op it is the twin of [`PairDistances`], but its inputs are always x and then y.
struct Found {
    distances: Tensor,
    chosen: Chosen,
}

#[derive(Clone, Saved)]
struct Chosen {
    pairs: DevicePairs,
    flaws: Tensor,
    indices: Tensor,
    /// The batch that holds the queries.
    side: usize,
    per_query: usize,
}

impl Found {
    fn new(pairs: &DevicePairs, flaws: &Tensor, side: usize, shape: Shape, per_query: usize) -> Result<Self> {
        let (distances, indices) = (pairs.dirty(&shape, pairs.values[0].dtype())?, pairs.dirty(shape, DType::I64)?);
        Ok(Self { distances, chosen: Chosen { pairs: pairs.clone(), flaws: flaws.clone(), indices, side, per_query } })
    }

    fn record(self, inputs: [Var; 2]) -> Result<Neighbours> {
        let indices = self.chosen.indices.clone();
        Ok(Neighbours { distances: apply(self, inputs)?, indices })
    }
}

impl Op for Found {
    const NAME: &str = PairDistances::NAME;
    const SECOND_DERIVATIVE_ADVICE: &str = PairDistances::SECOND_DERIVATIVE_ADVICE;
    type In = Fixed<2>;
    type Out = One;
    type Saved = Chosen;

    fn forward(self, _: [Tensor; 2], _: &mut Forward) -> Result<(Tensor, Chosen)> {
        Ok((self.distances, self.chosen))
    }

    fn backward(chosen: Chosen, cotangent: Tensor, cx: &mut Backward) -> Result<[Option<Tensor>; 2]> {
        let Chosen { pairs, flaws, indices, side, per_query } = chosen;
        let ([mut x, mut y], count) = ([pairs.totals(0, cx.needs(0))?, pairs.totals(1, cx.needs(1))?], indices.len());
        let arguments = (x.as_mut(), y.as_mut(), &indices, &cotangent, side, per_query, pairs.sizes[side], count);
        pairs.launch(pairs.kernel(&SEARCH, "distances_backward")?, Grid::cover(count), arguments)?;
        pairs.gradients([x, y], &flaws)
    }
}
