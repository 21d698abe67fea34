//! The CPU kernel of the fused loss.
//!
//! A job is a block of the matrix of residuals. It takes one tile of columns at a time, prepares what their rows
//! share, and runs down the rows. Blocks depend on the shape alone and their sums are added in order, so no result
//! depends on the number of threads.

use std::ops::Range;

use tensor_core::cpu::parallel;
use tensor_core::cpu::prefetch;
use tensor_core::memory::Buffer;
use tensor_core::{Float, Result, Tensor, with_arithmetic};

use crate::blocks::{Blocks, overwrite};
use crate::family::{Formula, TILE, Tile, Wanted};

/// Rows of a block: enough to repay preparing the columns, and few enough to add in `f32`.
const MOST_ROWS: usize = 128;
/// Elements that make a job.
const JOB: usize = 1 << 14;

const VALUES: Wanted = Wanted { value: true, slopes: false, by_shape: false };

pub(super) struct Kernel<'a, T> {
    formula: Formula,
    blocks: Blocks,
    /// The shape and scale inputs of each column. They repeat if they are shorter than a row.
    columns: [&'a [T]; 2],
    weights: Option<&'a [T]>,
    /// Multiplies every weight.
    factor: T,
}

/// One thread's scratch.
struct Scratch<T> {
    tile: Tile<T>,
    /// The weights of the row, with zeros past its end.
    weights: [T; TILE],
}

impl<T: Float> Scratch<T> {
    fn new() -> Result<Self> {
        Ok(Self { tile: Tile::new(), weights: [T::zero(); TILE] })
    }
}

/// The weighted sums down the columns of a tile.
struct ColumnSums<T> {
    weight: [T; TILE],
    by_shape: [T; TILE],
    by_scale: [T; TILE],
}

impl<'a, T: Float> Kernel<'a, T> {
    pub(super) fn new(
        formula: Formula,
        len: usize,
        [shape, scale]: &'a [Tensor; 2],
        weights: Option<&'a Tensor>,
        factor: f64,
    ) -> Result<Self> {
        // Short rows are joined until they fill a tile.
        let columns = shape.len().max(scale.len()).max(1);
        let row_len = columns * (TILE.min(len) / columns).max(1);
        let height = len.div_ceil(row_len).clamp(1, MOST_ROWS);
        Ok(Self {
            formula,
            blocks: Blocks { len, row_len, height, width: (JOB / height).next_multiple_of(TILE) },
            columns: [shape.as_slice()?, scale.as_slice()?],
            weights: weights.map(Tensor::as_slice).transpose()?,
            factor: T::from_f64(factor),
        })
    }

    /// The loss of each element.
    pub(super) fn values(&self, x: Tensor) -> Result<Tensor> {
        overwrite(x, |source, out| self.run(VALUES, source, Some(out), [None, None]).map(drop))
    }

    /// The weighted sum of the losses.
    pub(super) fn sum(&self, x: &[T]) -> Result<f64> {
        self.run(VALUES, Some(x), None, [None, None])
    }

    /// Those gradients of the weighted sum that are needed, and that sum if `with_sum` is set. A latent's gradient is
    /// some partial sums for each column.
    pub(super) fn gradients(&self, x: Tensor, needs: [bool; 3], with_sum: bool) -> Result<([Option<Tensor>; 3], f64)> {
        let wanted = Wanted { value: with_sum, slopes: true, by_shape: needs[1] };
        let len = self.partial_sums().len;
        let sums = |input: usize| needs[input].then(|| Buffer::dirty(len)).transpose();
        let (mut by_shape, mut by_scale, mut total) = (sums(1)?, sums(2)?, 0.0);
        let sums = [by_shape.as_deref_mut(), by_scale.as_deref_mut()];
        let by_x = if needs[0] {
            Some(overwrite(x, |source, out| self.run(wanted, source, Some(out), sums).map(|sum| total = sum))?)
        } else {
            total = self.run(wanted, Some(x.as_slice()?), None, sums)?;
            None
        };
        let tensor = |sums: Option<Buffer<T>>| sums.map(|sums| Tensor::from_buffer(sums, [len])).transpose();
        Ok(([by_x, tensor(by_shape)?, tensor(by_scale)?], total))
    }

    /// The layout of a latent's partial sums: one row for each band of blocks.
    fn partial_sums(&self) -> Blocks {
        Blocks { len: self.blocks.down() * self.blocks.row_len, height: 1, ..self.blocks }
    }

    /// Gives the weighted sum of the losses, if their values are wanted. `out` gets the gradient of the residuals if
    /// slopes are wanted, and else the losses. Without a `source`, the residuals are in `out`.
    fn run(
        &self,
        wanted: Wanted,
        source: Option<&[T]>,
        out: Option<&mut [T]>,
        sums: [Option<&mut [T]>; 2],
    ) -> Result<f64> {
        let mut totals = vec![0.0; self.blocks.count()];
        let [by_shape, by_scale] = sums.map(|sums| self.partial_sums().split(sums));
        let outputs = self.blocks.split(out).zip(by_shape.zip(by_scale));
        let jobs = outputs.zip(&mut totals).enumerate();
        parallel::try_for_each_with(jobs, Scratch::new, |scratch, (block, ((mut out, sums), total))| {
            *total = self.run_block(wanted, block, source, &mut out, sums.into(), scratch);
            Ok(())
        })?;
        Ok(totals.iter().sum())
    }

    fn run_block(
        &self,
        wanted: Wanted,
        block: usize,
        source: Option<&[T]>,
        out: &mut [&mut [T]],
        [mut by_shape, mut by_scale]: [Vec<&mut [T]>; 2],
        scratch: &mut Scratch<T>,
    ) -> f64 {
        let (mut totals, zeros) = ([0.0; TILE], [T::zero(); TILE]);
        for (within, rows) in self.tiles(block) {
            self.load_columns(&mut scratch.tile, block, &within, wanted);
            let next = within.end..within.end + TILE;
            for row in [out.first(), by_shape.first(), by_scale.first()].into_iter().flatten() {
                row.get(next.clone()).into_iter().for_each(prefetch);
            }
            let mut sums = ColumnSums { weight: zeros, by_shape: zeros, by_scale: zeros };
            for (row, range) in rows.enumerate() {
                self.prefetch(source, &range, self.blocks.row_len);
                if row == 0 && self.blocks.width > TILE {
                    self.prefetch(source, &range, TILE);
                }
                let out = piece(out, row, &within);
                self.evaluate(scratch, source.map_or(out, |x| &x[range.clone()]), range, wanted);
                if wanted.value {
                    with_arithmetic!(_ => add_values(&mut totals, scratch, if wanted.slopes { &mut [] } else { out }));
                }
                if wanted.slopes {
                    with_arithmetic!(_ => add_slopes(&mut sums, scratch, out));
                }
            }
            if wanted.slopes {
                with_arithmetic!(_ => apply_chain_rule(&mut sums, &scratch.tile, self.formula.is_likelihood));
            }
            for (out, sums) in [(&mut by_shape, &sums.by_shape), (&mut by_scale, &sums.by_scale)] {
                out.iter_mut().for_each(|out| out[within.clone()].copy_from_slice(&sums[..within.len()]));
            }
        }
        totals.iter().sum()
    }

    /// Each tile of a block: its columns within the block, and where the elements of each of its rows are.
    fn tiles(&self, block: usize) -> impl Iterator<Item = (Range<usize>, impl Iterator<Item = Range<usize>>)> {
        let (Blocks { len, row_len, .. }, (rows, columns)) = (self.blocks, self.blocks.extent(block));
        columns.clone().step_by(TILE).map(move |left| {
            let right = columns.end.min(left + TILE);
            let ranges = rows.clone().map(move |row| row * row_len + left..len.min(row * row_len + right));
            (left - columns.start..right - columns.start, ranges)
        })
    }

    fn load_columns(&self, tile: &mut Tile<T>, block: usize, within: &Range<usize>, wanted: Wanted) {
        tile.set_width(within.len());
        let (first, lanes) = (self.blocks.extent(block).1.start + within.start, tile.lanes());
        for (to, from) in [&mut tile.shape, &mut tile.scale].into_iter().zip(self.columns) {
            let to = &mut to[lanes.clone()];
            from.get(first + TILE..first + 2 * TILE).into_iter().for_each(prefetch);
            match (from, from.get(first..first + to.len())) {
                (&[only], _) => to.fill(only),
                (_, Some(from)) => to.copy_from_slice(from),
                _ => to.iter_mut().zip(from.iter().cycle().skip(first % from.len())).for_each(|(to, &from)| *to = from),
            }
        }
        self.formula.prepare_columns(tile, wanted);
    }

    /// Fetches the inputs that lie so far after `range`.
    fn prefetch(&self, source: Option<&[T]>, range: &Range<usize>, ahead: usize) {
        let next = range.start + ahead..range.end + ahead;
        [source, self.weights].into_iter().filter_map(|all| all?.get(next.clone())).for_each(prefetch);
    }

    /// Runs the formula on `x`, which is the elements in `range`.
    fn evaluate(&self, Scratch { tile, weights }: &mut Scratch<T>, x: &[T], range: Range<usize>, wanted: Wanted) {
        let (count, padding, factor) = (x.len(), x.len()..tile.lanes().end, self.factor);
        with_arithmetic!(_ => match self.weights {
            None => {
                tile.x[..count].copy_from_slice(x);
                weights[..count].fill(factor);
            }
            // What has no weight is not looked at, so padding may hold anything.
            Some(given) => {
                for (((to, weight), &x), &given) in tile.x.iter_mut().zip(&mut *weights).zip(x).zip(&given[range]) {
                    (*to, *weight) = (if given == T::zero() { T::zero() } else { x }, given * factor);
                }
            }
        });
        tile.x[padding.clone()].fill(T::zero());
        weights[padding].fill(T::zero());
        self.formula.evaluate_row(tile, wanted);
    }
}

/// A tile's part of one row of a block's output, which is empty if there is no output. It prefetches the next row's.
fn piece<'a, T>(rows: &'a mut [&mut [T]], row: usize, within: &Range<usize>) -> &'a mut [T] {
    rows.get(row + 1).and_then(|next| next.get(within.clone())).into_iter().for_each(prefetch);
    let Some(row) = rows.get_mut(row) else { return &mut [] };
    let end = within.end.min(row.len());
    &mut row[within.start..end]
}

#[inline(always)]
fn add_values<T: Float>(sums: &mut [f64; TILE], Scratch { tile, weights }: &Scratch<T>, losses: &mut [T]) {
    for i in tile.lanes() {
        sums[i] += (weights[i] * (tile.value[i] + tile.normaliser[0][i])).as_f64();
    }
    for ((loss, &value), &normaliser) in losses.iter_mut().zip(&tile.value).zip(&tile.normaliser[0]) {
        *loss = value + normaliser;
    }
}

#[inline(always)]
fn add_slopes<T: Float>(sums: &mut ColumnSums<T>, Scratch { tile, weights }: &Scratch<T>, by_x: &mut [T]) {
    for i in tile.lanes() {
        sums.weight[i] += weights[i];
        sums.by_shape[i] += weights[i] * tile.by_shape[i];
        sums.by_scale[i] += weights[i] * tile.by_scale[i];
    }
    for ((by_x, &slope), &weight) in by_x.iter_mut().zip(&tile.by_x).zip(weights) {
        *by_x = weight * slope;
    }
}

/// Adds the normaliser's share, which is the same in every row, and goes from the shape and scale to their inputs.
#[inline(always)]
fn apply_chain_rule<T: Float>(sums: &mut ColumnSums<T>, tile: &Tile<T>, is_likelihood: bool) {
    for i in tile.lanes() {
        let of_log_scale = if is_likelihood { sums.weight[i] * tile.inverse_scale[i] } else { T::zero() };
        sums.by_shape[i] = (sums.by_shape[i] + sums.weight[i] * tile.normaliser[1][i]) * tile.shape_slope[i];
        sums.by_scale[i] = (sums.by_scale[i] + of_log_scale) * tile.scale_slope[i];
    }
}
