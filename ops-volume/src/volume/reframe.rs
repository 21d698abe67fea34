//! Moving a volume to another grid. Each method names the grid, and one [resampling](super::resample) does the rest.

use std::array;
use std::ops::Range;

use tensor_core::{Context, Result, bail, ensure, located};

use super::resample::Map;
use super::{Grid, Kind, Labels, Volume, with_labels};

#[located]
impl<K: Kind> Volume<K> {
    /// The values at the places of another grid's voxels, and 0 where this volume does not reach.
    ///
    /// A voxel reaches half-way to the next, also at the border. Where the grids share their voxels, the values are copied. Nothing is
    /// smoothed, so [blur](crate::Scan::blur) a scan before you take it to much larger voxels.
    pub fn onto(&self, grid: &Grid) -> Result<Self> {
        self.resampled(grid.clone(), &Map::new(grid.map_to(&self.grid), grid.sides())).context("resample")
    }

    /// Goes back to the grid on which this volume was read or made, with that file's header. A prediction has the one of its scan.
    pub fn restore_grid(&self) -> Result<Self> {
        self.onto(&self.original_grid)
    }

    /// Swaps and reverses the axes, so that they run most nearly as a code such as `"RAS"` says. No value changes.
    pub fn reorient(&self, code: &str) -> Result<Self> {
        self.onto(&self.grid.reoriented(code).context("reorient")?)
    }

    /// Resamples to voxels of these sizes in millimetres, on [`Grid::with_spacing`]. The last ones may take the border's values.
    pub fn to_spacing(&self, spacing: [f64; 3]) -> Result<Self> {
        let grid = self.grid.with_spacing(spacing).context("to_spacing")?;
        let map = Map { extends_border: true, ..Map::new(grid.map_to(&self.grid), grid.sides()) };
        self.resampled(grid, &map).context("to_spacing")
    }

    /// The smallest box around the voxels at which `mask` is not 0, with `margin` more on each side as far as the volume goes.
    pub fn crop_to(&self, mask: &Labels, margin: usize) -> Result<Self> {
        self.grid.ensure_matches(&mask.grid, "a volume and its mask").context("crop_to")?;
        let (sides, mut bounds) = (self.grid.sides(), None);
        mask.for_each_run(|_, row, columns| include(&mut bounds, row, columns))?;
        let Some(bounds) = bounds else {
            bail!(Argument, "crop_to: the mask must have a voxel that is not 0, got none")
        };
        let widened = |axis: usize| {
            bounds[axis].start.saturating_sub(margin) as isize
                ..bounds[axis].end.saturating_add(margin).min(sides[axis]) as isize
        };
        self.onto(&self.grid.window(array::from_fn(widened))?)
    }

    /// Adds zeros evenly around each axis that is shorter than `sides` has it, with the odd one at the end.
    pub fn pad_to(&self, sides: [usize; 3]) -> Result<Self> {
        ensure!(
            sides.iter().all(|&side| i32::try_from(side).is_ok()),
            Limit,
            "pad_to: a side must be below 2³¹, got {sides:?}"
        );
        let range = |axis: usize| {
            let (own, added) =
                (self.grid.sides()[axis] as isize, sides[axis].saturating_sub(self.grid.sides()[axis]) as isize);
            -(added / 2)..own + added - added / 2
        };
        self.onto(&self.grid.window(array::from_fn(range)).context("pad_to")?)
    }

    /// The volume on `grid` whose voxels come from where `map` says.
    pub(crate) fn resampled(&self, grid: Grid, map: &Map) -> Result<Self> {
        Ok(Self { grid, ..self.with(map.apply(&self.data, K::INTERPOLATES)?) })
    }
}

impl Labels {
    /// Calls `visit` in order with the label, the row and the columns of each run of one label that is not 0.
    pub(crate) fn for_each_run(&self, mut visit: impl FnMut(u32, [usize; 2], Range<usize>)) -> Result<()> {
        let [_, height, width] = self.grid.sides();
        with_labels!(self, voxels => for (index, row) in voxels.chunks(width).enumerate() {
            runs_of(row, |label, columns| visit(label, [index / height, index % height], columns));
        });
        Ok(())
    }
}

fn runs_of<L: Copy + PartialEq + Into<u32>>(row: &[L], mut visit: impl FnMut(u32, Range<usize>)) {
    // Most rows are empty, and a test without an early exit is vectorised.
    if row.iter().fold(0, |any, &label| any | label.into()) == 0 {
        return;
    }
    let mut start = 0;
    for run in row.chunk_by(|a, b| a == b) {
        if run[0].into() != 0 {
            visit(run[0].into(), start..start + run.len());
        }
        start += run.len();
    }
}

/// Widens a box to hold a run.
pub(crate) fn include(bounds: &mut Option<[Range<usize>; 3]>, [x, y]: [usize; 2], columns: Range<usize>) {
    let run = [x..x + 1, y..y + 1, columns];
    for (bound, run) in bounds.get_or_insert_with(|| run.clone()).iter_mut().zip(&run) {
        *bound = bound.start.min(run.start)..bound.end.max(run.end);
    }
}
