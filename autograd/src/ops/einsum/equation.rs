//! Reading an equation such as `bij,bjk->bik`.

use tensor_core::{Result, bail, ensure};

/// A letter, or the axis of an ellipsis that stands so far from its end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Label {
    Unnamed(usize),
    Letter(char),
}

/// The labels of the axes of operands with these ranks, and those of the result.
pub(super) fn parse(equation: &str, ranks: &[usize]) -> Result<(Vec<Vec<Label>>, Vec<Label>)> {
    let equation: String = equation.split_whitespace().collect();
    let (left, right) = equation.split_once("->").map_or((&equation[..], None), |(left, right)| (left, Some(right)));
    let (terms, count) = (left.split(',').count(), ranks.len());
    ensure!(terms == count, Argument, "the equation has {terms} terms, got {count} operands");
    let (mut inputs, mut most_unnamed) = (Vec::new(), 0);
    for (term, &rank) in left.split(',').zip(ranks) {
        let unnamed = rank.saturating_sub(labels(term, 0)?.len());
        let own = labels(term, unnamed)?;
        ensure!(own.len() == rank, Shape, "the term `{term}` does not fit an operand with {rank} axes");
        most_unnamed = most_unnamed.max(unnamed);
        inputs.push(own);
    }
    let all = inputs.concat();
    let uses = |label: &Label, among: &[Label]| among.iter().filter(|&other| other == label).count();
    let Some(right) = right else {
        let mut letters: Vec<Label> =
            all.iter().filter(|label| matches!(label, Label::Letter(_)) && uses(label, &all) == 1).copied().collect();
        letters.sort();
        return Ok((inputs, [labels("...", most_unnamed)?, letters].concat()));
    };
    let output = labels(right, most_unnamed)?;
    let is_sound = output.iter().all(|label| all.contains(label) && uses(label, &output) == 1);
    ensure!(
        is_sound,
        Argument,
        "each letter of the result must occur once there and also in an operand, got `{right}`"
    );
    Ok((inputs, output))
}

/// An ellipsis stands for `unnamed` axes.
fn labels(term: &str, unnamed: usize) -> Result<Vec<Label>> {
    let (before, middle, after) =
        term.split_once("...").map_or((term, 0, ""), |(before, after)| (before, unnamed, after));
    if let Some(other) = before.chars().chain(after.chars()).find(|letter| !letter.is_ascii_alphabetic()) {
        bail!(Argument, "a term has only the letters a to z in either case, and one `...`, got {other:?}")
    }
    let letters = |text: &str| text.chars().map(Label::Letter).collect::<Vec<_>>();
    Ok([letters(before), (0..middle).rev().map(Label::Unnamed).collect(), letters(after)].concat())
}
