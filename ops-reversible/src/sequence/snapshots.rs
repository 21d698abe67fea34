//! Exact inputs of a few stages, from which any later input can be recomputed.
//!
//! This is binomial checkpointing (Griewank, 1992): s snapshots suffice to visit C(s + r, s) stages from last to first
//! while none is run more than r times. Memory is constant, and r grows as the s-th root of the depth.

use autograd::{Backward, Saved};
use tensor_core::{Context, Result, Tensor, bail};

use super::record::{Arguments, Record};
use crate::state::State;

/// How many snapshots the backward pass may add to those of the forward pass.
const SPARE: usize = 2;

/// By ascending stage.
#[derive(Clone, Default, Saved)]
pub(super) struct Snapshots(Vec<Snapshot>);

#[derive(Clone, Saved)]
struct Snapshot {
    stage: usize,
    input: State<Tensor>,
    is_spare: bool,
}

impl Snapshots {
    pub(super) fn keep(&mut self, stage: usize, input: State<Tensor>) {
        self.0.push(Snapshot { stage, input, is_spare: false });
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Removes the input of `stage`, if it is here. Later stages must be done.
    pub(super) fn take(&mut self, stage: usize) -> Option<State<Tensor>> {
        self.0.pop_if(|snapshot| snapshot.stage == stage).map(|snapshot| snapshot.input)
    }

    /// The exact input of the stage that follows `before`, from the latest snapshot.
    pub(super) fn recompute(
        &mut self,
        before: &[Record],
        arguments: &Arguments,
        cx: &mut Backward,
    ) -> Result<State<Tensor>> {
        let Some(Snapshot { mut stage, mut input, .. }) = self.0.last().cloned() else {
            bail!(
                Numerical,
                "its rebuilt input has drifted, so the gradients would be wrong; let the sequence keep its input, with \
                 `keep_every` and any period"
            )
        };
        while stage < before.len() {
            let spare = SPARE - self.0.iter().rev().take_while(|snapshot| snapshot.is_spare).count();
            // One exact state serves both halves of a coupling, so stages are counted in pairs.
            let next = before.len() - 2 * pairs_after_next_snapshot((before.len() - stage).div_ceil(2), spare);
            for record in &before[stage..next] {
                input = record.repeat(input, arguments, cx).context(&record.stage)?;
            }
            stage = next;
            if stage < before.len() {
                self.0.push(Snapshot { stage, input: input.clone(), is_spare: true });
            }
        }
        Ok(input)
    }
}

/// How far before the goal the next snapshot goes, if the goal is `distance` steps past the latest one.
fn pairs_after_next_snapshot(distance: usize, spare: usize) -> usize {
    // C(s + r, s) = C(s + r − 1, s) + C(s + r − 1, s − 1), and the second term is the share s/(s + r) of the whole.
    let (snapshots, mut runs, mut reach) = (spare + 1, 0, 1);
    while reach <= distance {
        runs += 1;
        reach = reach * (snapshots + runs) / runs;
    }
    let balanced = ((distance + 1) * snapshots / (snapshots + runs)).saturating_sub(1);
    // A short way still uses every spare snapshot.
    if spare == 0 { 0 } else { balanced.max(spare).min(distance - 1) }
}
