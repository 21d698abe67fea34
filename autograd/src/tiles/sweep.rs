//! Running a program tile by tile, forward and backward.
//!
//! Each tile has a tape of its own, on which a statistic is an input. So the gradient of a goal takes one sweep for each
//! statistic before it, from the last to the first, which finds that statistic's cotangent. A last sweep then takes the
//! cotangents of the goal and of all statistics back to the whole tensors together.

use tensor_core::call::Call;
use tensor_core::{RandomStream, Result, Tensor, bail, ensure};

use super::Region;
use super::program::{Goal, Part, Program, Source, Use};
use crate::tape::Modes;
use crate::{Leaf, Tape, Var};

#[derive(Clone)]
pub(super) struct Sweeper {
    pub program: Program,
    pub count: usize,
    pub modes: Modes,
}

/// One tile's results.
struct Tile<'t> {
    /// The wanted regions, in their order.
    goals: Vec<Var<'t>>,
    /// For each watched value, its leaf and the region that this is.
    leaves: Vec<Option<(Leaf, Region)>>,
}

impl Sweeper {
    /// The whole value of a goal, or the results of its fold, whose totals it fills in.
    pub(super) fn forward(&self, goal: &mut Goal) -> Result<Vec<Tensor>> {
        let (shape, mut whole) = (&self.program.0[goal.of.value].signature.shape, None);
        for tile in 0..self.count {
            let (region, mut kept) = (self.program.tile_of(goal, tile, self.count), None);
            if let Some(region) = region {
                let tape = self.tape().recording(false);
                let values = self.run_tile(&tape, &[(goal.of, region.clone())], &[])?.goals.remove(0).value;
                match &mut goal.folding {
                    Some(folding) => kept = folding.fold.add(&mut folding.totals, values, &region)?,
                    None => {
                        let mut target =
                            whole.take().map_or_else(|| values.zeros_in_order(shape, values.dtype()), Ok)?;
                        target.slice_assign(region.items(), values)?;
                        whole = Some(target);
                    }
                }
            }
            if let Some(folding) = &mut goal.folding {
                folding.kept.push(kept);
            }
        }
        goal.folding.as_ref().map_or(Ok(Vec::from_iter(whole)), |folding| folding.fold.results(&folding.totals))
    }

    /// The gradients of the whole values `wanted`.
    pub(super) fn backward(&self, goal: &Goal, cotangent: Tensor, wanted: &[usize]) -> Result<Vec<Option<Tensor>>> {
        let _call = self.program.0[goal.of.value].operation().map(|operation| Call::pin(operation.line));
        let (mut seeds, matters) = (vec![(goal, cotangent)], self.program.dependents(wanted));
        for (op, statistic) in self.program.statistics(goal.of.value) {
            if statistic.of.has_gradient && matters[statistic.of.value] {
                seeds.extend(self.sweep_back(&seeds, &[op])?.remove(0).map(|cotangent| (statistic, cotangent)));
            }
        }
        self.sweep_back(&seeds, wanted)
    }

    /// The gradients of the `watched` values. For an op, it is that of its statistic.
    fn sweep_back(&self, seeds: &[(&Goal, Tensor)], watched: &[usize]) -> Result<Vec<Option<Tensor>>> {
        let (depends, mut totals) = (self.program.dependents(watched), vec![None; watched.len()]);
        for tile in 0..self.count {
            let (seeds, regions): (Vec<_>, Vec<_>) = seeds
                .iter()
                .filter(|(goal, _)| goal.of.has_gradient && depends[goal.of.value])
                .filter_map(|seed| Some((seed, (seed.0.of, self.program.tile_of(seed.0, tile, self.count)?))))
                .unzip();
            let tape = self.tape();
            let Tile { goals, leaves } = self.run_tile(&tape, &regions, watched)?;
            let mut pairs = Vec::new();
            for (((goal, cotangent), (_, region)), values) in seeds.into_iter().zip(&regions).zip(goals) {
                let Var { value, edge, .. } = values;
                // The value is given away, so that the gradient can be written over it.
                let output = Var::new(&tape, value.to_placeholder(), edge);
                pairs.push(match &goal.folding {
                    Some(folding) => {
                        let kept = folding.kept[tile].as_ref();
                        (output, folding.fold.gradient(&folding.totals, cotangent, value, region, kept)?)
                    }
                    None => (output, cotangent.slice(region.items())?),
                });
            }
            let mut gradients = tape.backward_from(pairs)?;
            for ((total, &value), leaf) in totals.iter_mut().zip(watched).zip(leaves) {
                if let Some((gradient, region)) =
                    leaf.and_then(|(leaf, region)| Some((gradients.remove(leaf)?, region)))
                {
                    *total = Some(self.add_gradient(total.take(), value, gradient, &region)?);
                }
            }
        }
        Ok(totals)
    }

    fn add_gradient(&self, total: Option<Tensor>, value: usize, gradient: Tensor, region: &Region) -> Result<Tensor> {
        let mut total = match (total, &self.program.0[value].source) {
            (Some(total), _) => total,
            (None, Source::Whole(whole)) if whole.shape() != gradient.shape() => {
                // Halves take the few terms of overlapping halos, but would lose most of a long sum.
                let has_many_terms = gradient.len() * self.count > 4 * whole.len();
                whole.zeros_in_order(
                    whole.shape(),
                    if has_many_terms { whole.dtype().widened() } else { whole.dtype() },
                )?
            }
            (None, _) => return gradient.widened(),
        };
        total.slice_add(region.items(), gradient).map(|()| total)
    }

    /// An op has drawn its random numbers when it was traced, so the tape's own are not used.
    fn tape(&self) -> Tape {
        Tape::inner(RandomStream::new(0), self.modes)
    }

    fn run_tile<'t>(&self, tape: &'t Tape, wanted: &[(Use, Region)], watched: &[usize]) -> Result<Tile<'t>> {
        let values = &self.program.0;
        let parts = self.program.parts(wanted.iter().map(|(of, region)| (of.value, region)))?;
        let needed = || {
            values
                .iter()
                .zip(&parts)
                .enumerate()
                .filter_map(|(index, (value, part))| Some((index, value, part.as_ref()?)))
        };
        let mut store = Store { parts: &parts, vars: vec![None; values.len()], uses_left: vec![0; values.len()] };
        let uses = needed().flat_map(|(_, value, _)| value.inputs()).chain(wanted.iter().map(|(of, _)| of));
        uses.for_each(|of| store.uses_left[of.value] += 1);

        let mut leaves = vec![None; watched.len()];
        for (index, value, Part { region, reads }) in needed() {
            let mut enter = |tensor: Tensor, region: Region| {
                let Some(place) = watched.iter().position(|&value| value == index) else {
                    return tape.constant(tensor);
                };
                let var = tape.watch(tensor);
                leaves[place] = var.leaf().map(|leaf| (leaf, region));
                var
            };
            let var = match &value.source {
                Source::Whole(whole) => enter(whole.slice(region.items())?, region.clone()),
                Source::Op(operation) => {
                    let _call = Call::pin(operation.line);
                    let inputs = operation.inputs.iter().zip(reads).map(|(&of, read)| store.take(of, read));
                    let mut inputs = inputs.collect::<Result<Vec<_>>>()?;
                    if let Some(folding) = operation.statistic.as_ref().and_then(|goal| goal.folding.as_ref()) {
                        let Some(statistic) = folding.fold.results(&folding.totals)?.into_iter().next() else {
                            bail!(Argument, "a statistic must have a result")
                        };
                        inputs.push(enter(statistic.clone(), Region::whole(statistic.shape())));
                    }
                    let output = (operation.local.run)(inputs, region)?;
                    let (expected, got) = (region.shape(), output.shape());
                    ensure!(expected == *got, Shape, "a tile must have the shape {expected} of its region, got {got}");
                    output
                }
            };
            store.vars[index] = Some(var);
        }
        let goals = wanted.iter().map(|(of, region)| store.take(*of, region)).collect::<Result<_>>()?;
        Ok(Tile { goals, leaves })
    }
}

/// The values of a tile. The last use of each takes it, so that it is freed or overwritten as it would be without tiles.
struct Store<'a, 't> {
    parts: &'a [Option<Part>],
    vars: Vec<Option<Var<'t>>>,
    uses_left: Vec<usize>,
}

impl<'t> Store<'_, 't> {
    fn take(&mut self, Use { value, has_gradient }: Use, read: &Region) -> Result<Var<'t>> {
        self.uses_left[value] -= 1;
        let var = if self.uses_left[value] == 0 { self.vars[value].take() } else { self.vars[value].clone() };
        let (var, part) = var.zip(self.parts[value].as_ref()).expect("a value is computed before its uses");
        let var = if has_gradient { var } else { var.stop_gradient() };
        if *read == part.region { Ok(var) } else { var.slice(read.relative_to(&part.region).items()) }
    }
}
