//! The memory that a block takes, whole and in tiles, worked out from shapes alone.

use tensor_core::Result;
use tensor_core::memory::MIB;

use super::Keeps;
use super::program::{Goal, Program};

const MOST_TILES: usize = 4096;

/// Tiles are made this small if that costs little more work, since they then stay in the cache.
const QUICK_TILE: usize = 16 * MIB;

/// No tile is made smaller, since the bookkeeping would take longer than its work.
const LEAST_TILE: usize = 64 << 10;

/// No tile is made so thin that its halos multiply the work by more than this.
const MOST_OVERLAP: usize = 8;

/// What a rehearsal has learnt of a block.
pub(crate) struct Estimate {
    pub(super) program: Program,
    /// Its outputs and its reductions.
    pub(super) goals: Vec<Goal>,
    pub(super) is_recorded: bool,
}

struct Choice {
    count: usize,
    /// What the largest tile takes at once, and what folds keep of all tiles.
    bytes: usize,
    /// The bytes that all tiles read and write.
    work: usize,
}

impl Estimate {
    /// The most that the block takes without tiles, beyond its inputs.
    pub(crate) fn whole_bytes(&self) -> usize {
        let sizes: Vec<usize> = self.program.0.iter().map(|value| value.signature.bytes()).collect();
        self.peak(&sizes, &self.goals.iter().collect::<Vec<_>>())
    }

    /// The number of tiles with which the block takes at most `room`, or else the least. It is `None` if tiles are not
    /// needed or do not help.
    pub(crate) fn tiles_for(&self, room: usize) -> Result<Option<usize>> {
        let (whole, fixed) = (self.whole_bytes(), self.bytes_beside_tiles());
        let scratch = self.program.0.iter().filter_map(|value| Some(value.operation()?.local.scratch)).max();
        let room = room.saturating_sub(scratch.unwrap_or(0));
        if whole <= room {
            return Ok(None);
        }
        let mut choices = self.counts().map(|count| self.choice(count)).collect::<Result<Vec<_>>>()?;
        let most_work = choices.iter().map(|choice| choice.work.saturating_mul(MOST_OVERLAP)).min().unwrap_or(0);
        choices.retain(|choice| choice.work <= most_work);
        let smallest = choices.iter().map(|choice| choice.bytes).min().unwrap_or(whole).max(LEAST_TILE);
        // Thinner tiles are slower, so the last fiftieth is not worth having.
        let most = room.saturating_sub(fixed).max(smallest + (fixed + smallest) / 50);
        let fitting = choices.iter().filter(|choice| choice.bytes <= most && fixed + choice.bytes < whole);
        let Some(least_work) = fitting.clone().map(|choice| choice.work).min() else { return Ok(None) };
        let quick = fitting.filter(|choice| choice.work <= least_work + least_work / 10);
        Ok(quick.min_by_key(|choice| (choice.bytes.max(QUICK_TILE), choice.count)).map(|choice| choice.count))
    }

    /// 2, 3, 4, 6, 8 and so on, and their multiples by the length of an outermost axis, which cut the next one evenly.
    fn counts(&self) -> impl Iterator<Item = usize> {
        let outermost = |goal: &Goal| Some(self.program.0[goal.of.value].signature.shape[*goal.axes.first()?]);
        let series = || (0..=MOST_TILES.ilog2()).flat_map(|power| [1 << power, 3 << power]);
        let factors = self.goals.iter().filter_map(outermost).chain([1]);
        let mut counts: Vec<usize> = factors.flat_map(|factor| series().map(move |count| count * factor)).collect();
        counts.sort_unstable();
        counts.dedup();
        counts.into_iter().filter(|count| (2..=MOST_TILES).contains(count))
    }

    /// The outputs or their cotangents, and the gradients of what exists whole. Each goal makes those anew.
    fn bytes_beside_tiles(&self) -> usize {
        let outputs =
            self.goals.iter().filter(|goal| goal.folding.is_none()).map(|goal| &self.program.0[goal.of.value]);
        let wanted = self.program.0.iter().filter(|value| value.wants_gradient && value.operation().is_none());
        let gradients: usize = wanted.map(|value| value.signature.bytes()).sum();
        outputs.map(|value| value.signature.bytes()).sum::<usize>() + gradients * self.goals.len().min(2)
    }

    /// Judges by the first, the last and two middle tiles of each goal.
    fn choice(&self, count: usize) -> Result<Choice> {
        let (program, mut bytes, mut kept, mut work) = (&self.program, 0, 0, 0);
        for goal in &self.goals {
            let statistics = program.statistics(goal.of.value).into_iter().map(|(_, statistic)| statistic);
            let (goals, mut largest): (Vec<&Goal>, _) = (statistics.chain([goal]).collect(), 0);
            for tile in [0, count / 2 - 1, count / 2, count - 1] {
                let regions =
                    goals.iter().filter_map(|goal| Some((goal.of.value, program.tile_of(goal, tile, count)?)));
                let regions: Vec<_> = regions.collect();
                let parts = program.parts(regions.iter().map(|(value, region)| (*value, region)))?;
                let sizes = parts.iter().zip(&program.0).map(|(part, value)| {
                    part.as_ref().map_or(0, |part| part.region.element_count() * value.signature.dtype.size())
                });
                let sizes: Vec<usize> = sizes.collect();
                // Cropping a halo and adding up seeds take copies that the program does not show.
                bytes = bytes.max(self.peak(&sizes, &goals) * 3 / 2);
                largest = sizes.iter().sum::<usize>().max(largest);
            }
            work += largest * count;
            if let (Some(folding), Some(region)) = (&goal.folding, program.tile_of(goal, 0, count)) {
                kept += folding.fold.kept_bytes(&region) * count;
            }
        }
        Ok(Choice { count, bytes: bytes + kept, work })
    }

    /// The most that is held at once, in either pass, if each value has this size.
    fn peak(&self, sizes: &[usize], goals: &[&Goal]) -> usize {
        let (values, is_kept) = (&self.program.0, self.kept_values(goals));
        let mut last_use: Vec<usize> = (0..values.len()).collect();
        for (index, value) in values.iter().enumerate() {
            value.inputs().iter().for_each(|input| last_use[input.value] = index);
        }
        goals.iter().for_each(|goal| last_use[goal.of.value] = values.len());
        let goal_bytes: usize = goals.iter().map(|goal| sizes[goal.of.value]).sum();
        let outputs = goals.iter().filter(|goal| goal.folding.is_none() && goal.of.has_gradient);
        // A block may run again while the cotangents of its outputs wait.
        let waiting: usize = outputs.map(|goal| sizes[goal.of.value]).sum();

        // What is saved so far, what is alive and not saved, and the cotangents that are alive in the backward pass.
        let (mut kept, mut alive, mut cotangents, mut peak) = (0, 0, 0, 0);
        for (index, value) in values.iter().enumerate() {
            let size = sizes[index];
            if let Some(operation) = value.operation() {
                let ending = operation.inputs.iter().map(|input| input.value).filter(|&input| last_use[input] == index);
                let mut ending: Vec<usize> = ending.collect();
                ending.sort_unstable();
                ending.dedup();
                let is_computed = |input: usize| values[input].operation().is_some();
                let local = &operation.local;
                let may_overwrite = local.is_pointwise && matches!(local.keeps, Keeps::Nothing | Keeps::Output);
                let is_in_place = may_overwrite
                    && ending.iter().any(|&input| is_computed(input) && !is_kept[input] && sizes[input] == size);
                let forward = kept + alive + waiting + if is_in_place { 0 } else { size };
                let backward =
                    kept + cotangents + size * (1 + usize::from(is_kept[index] && local.keeps != Keeps::Inputs));
                peak = peak.max(forward).max(if value.wants_gradient { backward } else { 0 });
                for input in ending {
                    alive -= if is_computed(input) && !is_kept[input] { sizes[input] } else { 0 };
                    cotangents -= if values[input].wants_gradient { sizes[input] } else { 0 };
                }
                *(if is_kept[index] { &mut kept } else { &mut alive }) += size;
            }
            cotangents += if value.wants_gradient { size } else { 0 };
        }
        peak.max(kept + goal_bytes)
    }

    /// Whether each value is saved as itself. Saving a recomputable one saves its inputs instead.
    fn kept_values(&self, goals: &[&Goal]) -> Vec<bool> {
        let mut is_kept = vec![false; self.program.0.len()];
        goals.iter().for_each(|goal| is_kept[goal.of.value] |= self.is_recorded && goal.folding.is_some());
        for (index, value) in self.program.0.iter().enumerate().rev() {
            let Some(operation) = value.operation() else { continue };
            let (local, saves) = (&operation.local, |keeps| [keeps, Keeps::All].contains(&operation.local.keeps));
            let is_saved = is_kept[index] || (value.wants_gradient && saves(Keeps::Output));
            let is_recomputed = local.is_recomputable && value.wants_gradient;
            is_kept[index] = is_saved && !is_recomputed;
            if (is_saved && is_recomputed) || (value.wants_gradient && saves(Keeps::Inputs)) {
                operation.inputs.iter().for_each(|input| is_kept[input.value] = true);
            }
        }
        is_kept
    }
}
