//! A labelled scan, and drawing a voxel of some class from it.

use std::collections::BTreeMap;
use std::sync::Arc;

use tensor_core::{Context, RandomStream, Result, located};

use crate::volume::with_labels;
use crate::{Labels, Scan};

/// A scan and its labels on one grid. It knows how many voxels of each class each plane has, so a draw reads only one plane.
#[derive(Clone, Debug)]
pub struct Subject {
    scan: Scan,
    labels: Labels,
    /// For each label, each plane that has it, and the number of its voxels up to the end of that plane.
    planes: Arc<BTreeMap<u32, Vec<(usize, usize)>>>,
}

#[located]
impl Subject {
    /// The two must lie on one grid, which [`onto`](crate::Volume::onto) sees to.
    pub fn new(scan: Scan, labels: Labels) -> Result<Self> {
        scan.grid().ensure_matches(labels.grid(), "a scan and its labels").context("subject")?;
        let ([depth, height, width], mut planes) = (labels.grid().sides(), BTreeMap::<u32, Vec<(usize, usize)>>::new());
        let mut note = |label: u32, plane: usize, count: usize| {
            let counts = planes.entry(label).or_default();
            let before = counts.last().map_or(0, |last| last.1);
            counts.pop_if(|last| last.0 == plane);
            counts.push((plane, before + count));
        };
        let mut backgrounds = vec![height * width; depth];
        labels.for_each_run(|label, [plane, _], columns| {
            note(label, plane, columns.len());
            backgrounds[plane] -= columns.len();
        })?;
        backgrounds
            .into_iter()
            .enumerate()
            .filter(|&(_, count)| count > 0)
            .for_each(|(plane, count)| note(0, plane, count));
        Ok(Self { scan, labels, planes: Arc::new(planes) })
    }

    /// The scan.
    pub fn scan(&self) -> &Scan {
        &self.scan
    }

    /// The labels.
    pub fn labels(&self) -> &Labels {
        &self.labels
    }

    /// Any voxel of a label that is drawn by `ratios`, among those that are there. It is `None` if none is.
    pub(super) fn draw_voxel(&self, ratios: &[f64], random: &mut RandomStream) -> Result<Option<[usize; 3]>> {
        let ratio = |label: u32| ratios.get(label as usize).copied().unwrap_or(0.0);
        let present = || self.planes.iter().filter(|&(&label, _)| ratio(label) > 0.0);
        let mut rest = random.next_f64() * present().map(|(&label, _)| ratio(label)).sum::<f64>();
        let is_drawn = |&(&label, _): &(&u32, _)| {
            rest -= ratio(label);
            rest < 0.0
        };
        let Some((&label, planes)) = present().find(is_drawn).or(present().next_back()) else { return Ok(None) };
        let rank = (random.next_f64() * planes[planes.len() - 1].1 as f64) as usize;
        let (place, [_, height, width]) = (planes.partition_point(|&(_, end)| end <= rank), self.labels.grid().sides());
        let (plane, skipped) = (planes[place].0, rank - planes[..place].last().map_or(0, |before| before.1));
        let index = with_labels!(self.labels, voxels => nth(&voxels[plane * height * width..], label, skipped));
        Ok(index.map(|index| [plane, index / width, index % width]))
    }
}

fn nth<L: Copy + Into<u32>>(voxels: &[L], label: u32, skipped: usize) -> Option<usize> {
    (0..voxels.len()).filter(|&index| voxels[index].into() == label).nth(skipped)
}
