//! Finding the param in which the ranks' models differ.

use std::collections::HashMap;

use autograd::Param;
use serde::{Deserialize, Serialize};
use tensor_core::{Result, bail};

use super::Rank;
use super::buckets::text_of;
use super::collective::Collective;

#[derive(Serialize, Deserialize)]
struct Line {
    name: String,
    /// All that must be equal on all ranks, in words. The device may differ.
    description: String,
    /// Tells params apart within one process.
    identity: String,
}

/// An error on every rank unless all have params of the same names, kinds, shapes and dtypes, in the same order.
pub(super) fn compare(rank: &Rank, collective: &mut dyn Collective, params: &[(String, Param)]) -> Result<()> {
    let own = describe(params);
    let text = serde_json::to_string(&own).map_err(std::io::Error::from)?;
    let first: Vec<Line> = serde_json::from_str(&text_of(collective, 0, &text)?).map_err(std::io::Error::from)?;
    let finding = if rank.is_first() { None } else { difference(&first, &own, rank) };
    match rank.first_finding(collective, finding)? {
        Some(finding) => bail!(Argument, "{finding}"),
        None => Ok(()),
    }
}

fn describe(params: &[(String, Param)]) -> Vec<Line> {
    let mut first_names = HashMap::new();
    let mut lines = Vec::new();
    for (name, param) in params {
        let (value, first_name) = (param.value(), *first_names.entry(param.id()).or_insert(name));
        let kind = match (param.is_buffer(), param.is_trainable()) {
            (true, _) => "buffer",
            (_, true) => "param",
            (_, false) => "frozen param",
        };
        let description = match std::ptr::eq(first_name, name) {
            true => format!("a {kind} of {} {}", value.dtype(), value.shape()),
            false => format!("tied to `{first_name}`"),
        };
        lines.push(Line { name: name.clone(), description, identity: format!("{:?}", param.id()) });
    }
    lines
}

fn difference(first: &[Line], own: &[Line], rank: &Rank) -> Option<String> {
    let index = rank.index();
    let is_in = |lines: &[Line], name: &str| lines.iter().any(|line| line.name == name);
    let finding = (0..first.len().max(own.len())).find_map(|place| match (first.get(place), own.get(place)) {
        (Some(theirs), Some(ours)) if theirs.name == ours.name => (theirs.description != ours.description).then(|| {
            format!("`{}` is {} on rank 0 and {} on rank {index}", ours.name, theirs.description, ours.description)
        }),
        (Some(theirs), _) if !is_in(own, &theirs.name) => Some(format!("rank {index} lacks `{}`", theirs.name)),
        (_, Some(ours)) if !is_in(first, &ours.name) => Some(format!("rank 0 lacks `{}` of rank {index}", ours.name)),
        (theirs, ours) => Some(format!("`{}` has another place in the order on rank {index}", ours.or(theirs)?.name)),
    });
    if let Some(finding) = finding {
        return Some(format!("the ranks' models differ: {finding}"));
    }
    // Each rank's optimiser would update the one param, so it would move several times in a step.
    let (_, shared) = first.iter().zip(own).find(|(a, b)| rank.shares_process && a.identity == b.identity)?;
    Some(format!("ranks 0 and {index} share `{}`; build the model inside the closure, once for each rank", shared.name))
}
