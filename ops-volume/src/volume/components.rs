//! Connected components, found by joining the runs of neighbouring rows.

use std::collections::HashMap;

use tensor_core::memory::Buffer;
use tensor_core::{Result, ensure, located, with_number};

use super::Labels;

/// Which voxels count as touching.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Connectivity {
    /// The 6 that share a face.
    Faces,
    /// The 18 that share at least an edge.
    Edges,
    /// The 26 that share at least a corner, as MONAI has it by default.
    #[default]
    Corners,
}

#[located]
impl Labels {
    /// Keeps only the largest connected part of each label, or the first of equal ones. All else becomes 0.
    pub fn largest_components(mut self, connectivity: Connectivity) -> Result<Self> {
        let ([depth, height, width], mut count) = (self.grid.sides(), 0usize);
        self.for_each_run(|_, _, _| count += 1)?;
        ensure!(
            u32::try_from(count).is_ok(),
            Limit,
            "largest_components: there must be under 2³² runs of labels, got {count}"
        );
        // The label, the start and the end of each run, and how many lie before each row.
        let (mut runs, mut firsts, mut next) =
            (Buffer::<[u32; 3]>::zeroed(count)?, Buffer::<u32>::zeroed(depth * height + 1)?, 0);
        self.for_each_run(|label, [x, y], columns| {
            (runs[next], next) = ([label, columns.start as u32, columns.end as u32], next + 1);
            firsts[x * height + y + 1] += 1;
        })?;
        (1..firsts.len()).for_each(|row| firsts[row] += firsts[row - 1]);
        let in_row = |row: usize| firsts[row] as usize..firsts[row + 1] as usize;

        let mut forest = Forest::new(count)?;
        let most_steps = connectivity as u32 + 1;
        for row in 0..depth * height {
            for (back, sideways) in [(0, -1), (1, -1), (1, 0), (1, 1isize)] {
                let (x, y) = (
                    (row / height).checked_sub(back),
                    (row % height).checked_add_signed(sideways).filter(|&y| y < height),
                );
                let Some(((x, y), slack)) =
                    x.zip(y).zip(most_steps.checked_sub(back as u32 + sideways.unsigned_abs() as u32))
                else {
                    continue;
                };
                let (mut others, slack) = (in_row(x * height + y), slack.min(1));
                for run in in_row(row) {
                    let [label, start, end] = runs[run];
                    others.start += others.clone().take_while(|&other| runs[other][2] + slack <= start).count();
                    let touching = others.clone().take_while(|&other| runs[other][1] < end + slack);
                    touching.filter(|&other| runs[other][0] == label).for_each(|other| forest.join(run, other));
                }
            }
        }

        let (mut sizes, mut largest) = (Buffer::<usize>::zeroed(count)?, HashMap::new());
        (0..count).for_each(|run| sizes[forest.root(run)] += (runs[run][2] - runs[run][1]) as usize);
        for root in (0..count).filter(|&run| sizes[run] > 0) {
            largest
                .entry(runs[root][0])
                .and_modify(|best: &mut usize| *best = if sizes[root] > sizes[*best] { root } else { *best })
                .or_insert(root);
        }
        with_number!(self.data.dtype(), L => self.data.as_slice_mut::<L>().map(|voxels| {
            for (row, voxels) in voxels.chunks_mut(width).enumerate() {
                for run in in_row(row).filter(|&run| largest[&runs[run][0]] != forest.root(run)) {
                    voxels[runs[run][1] as usize..runs[run][2] as usize].fill(L::default());
                }
            }
        }))?;
        Ok(self)
    }
}

/// Disjoint sets, each of which is named by its first member.
struct Forest(Buffer<u32>);

impl Forest {
    fn new(count: usize) -> Result<Self> {
        let mut parents = Buffer::dirty(count)?;
        parents.iter_mut().zip(0..).for_each(|(parent, own)| *parent = own);
        Ok(Self(parents))
    }

    fn root(&mut self, mut member: usize) -> usize {
        while self.0[member] as usize != member {
            self.0[member] = self.0[self.0[member] as usize];
            member = self.0[member] as usize;
        }
        member
    }

    fn join(&mut self, first: usize, second: usize) {
        let (first, second) = (self.root(first), self.root(second));
        self.0[first.max(second)] = first.min(second) as u32;
    }
}
