//! A traced block: its values in the order in which they were made, and the regions that a tile needs of them.

use std::sync::Arc;

use tensor_core::call::Line;
use tensor_core::{Result, Tensor};

use super::tiling::Local;
use super::{Fold, Region};
use crate::tape::Signature;

/// Values refer to earlier ones by their index.
#[derive(Clone, Default)]
pub(super) struct Program(pub Vec<Arc<Value>>);

pub(super) struct Value {
    pub signature: Signature,
    pub wants_gradient: bool,
    pub source: Source,
}

pub(super) enum Source {
    /// An input of the block, a param, or anything else that exists whole.
    Whole(Tensor),
    Op(Box<Operation>),
}

pub(super) struct Operation {
    pub local: Local,
    pub inputs: Vec<Use>,
    /// The goal on the first input whose result the op needs.
    pub statistic: Option<Goal>,
    pub line: Line,
}

#[derive(Clone, Copy)]
pub(super) struct Use {
    pub value: usize,
    /// Whether a gradient flows back through this use.
    pub has_gradient: bool,
}

/// A value that is swept tile by tile, to be put together or to be folded.
#[derive(Clone)]
pub(super) struct Goal {
    pub of: Use,
    /// The axes that are cut, the outermost first.
    pub axes: Vec<usize>,
    pub folding: Option<Folding>,
}

#[derive(Clone)]
pub(super) struct Folding {
    pub fold: Arc<dyn Fold>,
    pub totals: Vec<Tensor>,
    /// What the fold has kept of each tile.
    pub kept: Vec<Option<Tensor>>,
}

/// What one tile computes of a value, and what it reads of each input for that.
#[derive(Clone)]
pub(super) struct Part {
    pub region: Region,
    pub reads: Vec<Region>,
}

impl Value {
    pub(super) fn operation(&self) -> Option<&Operation> {
        if let Source::Op(operation) = &self.source { Some(operation) } else { None }
    }

    pub(super) fn inputs(&self) -> &[Use] {
        self.operation().map_or(&[], |operation| &operation.inputs)
    }
}

impl Program {
    /// The part of each value that it takes to compute the `wanted` regions. It is `None` for a value that is not needed.
    pub(super) fn parts<'a>(&self, wanted: impl IntoIterator<Item = (usize, &'a Region)>) -> Result<Vec<Option<Part>>> {
        let mut parts: Vec<Option<Part>> = vec![None; self.0.len()];
        let want = |part: &mut Option<Part>, region: &Region| {
            part.get_or_insert_with(|| Part { region: region.clone(), reads: Vec::new() }).region.include(region);
        };
        wanted.into_iter().for_each(|(value, region)| want(&mut parts[value], region));
        for (index, value) in self.0.iter().enumerate().rev() {
            let (earlier, rest) = parts.split_at_mut(index);
            let (Some(part), Some(Operation { local, inputs, .. })) = (&mut rest[0], value.operation()) else {
                continue;
            };
            let shapes = inputs.iter().map(|input| &self.0[input.value].signature.shape);
            part.reads = local.checked_reach(&mut part.region, shapes)?;
            inputs.iter().zip(&part.reads).for_each(|(input, read)| want(&mut earlier[input.value], read));
        }
        Ok(parts)
    }

    /// The indices of a value and of all that it is computed from, the newest first.
    pub(super) fn ancestors(&self, value: usize) -> Vec<usize> {
        let mut is_needed = vec![false; value + 1];
        is_needed[value] = true;
        for index in (0..=value).rev() {
            if is_needed[index] {
                self.0[index].inputs().iter().for_each(|input| is_needed[input.value] = true);
            }
        }
        (0..=value).rev().filter(|&index| is_needed[index]).collect()
    }

    /// The ops among a value's ancestors that have a statistic, the newest first.
    pub(super) fn statistics(&self, value: usize) -> Vec<(usize, &Goal)> {
        let statistic = |index: usize| Some((index, self.0[index].operation()?.statistic.as_ref()?));
        self.ancestors(value).into_iter().filter_map(statistic).collect()
    }

    /// For each value, whether a gradient flows from it to one of `sources`.
    pub(super) fn dependents(&self, sources: &[usize]) -> Vec<bool> {
        let mut depends = vec![false; self.0.len()];
        sources.iter().for_each(|&source| depends[source] = true);
        for (index, value) in self.0.iter().enumerate() {
            depends[index] |= value.inputs().iter().any(|input| input.has_gradient && depends[input.value]);
        }
        depends
    }
}
