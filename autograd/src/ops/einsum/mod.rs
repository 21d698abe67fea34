//! Einstein sums, as matrix products of two operands at a time.

mod equation;

use std::collections::BTreeMap;

use tensor_core::{Context, Result, Shape, bail, ensure, located};

use crate::Var;
use equation::Label;

/// Choosing the order takes time that is cubic in their number.
const MOST_OPERANDS: usize = 64;

/// The sum of products that an equation names, in NumPy's notation: with or without `->`, with `...`, and with repeated letters
/// for a diagonal. An axis of length 1 broadcasts.
///
/// It always multiplies the two operands with the smallest result next, and follows
/// [mixed precision](crate::Tape::mixed_precision).
///
/// ```
/// use autograd::{Tape, Tensor, einsum};
///
/// let tape = Tape::new();
/// let a = tape.input(Tensor::from_vec(vec![1.0f32, 2.0, 3.0, 4.0], [2, 2])?);
/// assert_eq!(einsum("ij,jk,ki->", [a.clone(), a.clone(), a])?.item::<f32>()?, 155.0);
/// # Ok::<(), autograd::Error>(())
/// ```
#[located]
pub fn einsum<'t>(equation: &str, operands: impl IntoIterator<Item = Var<'t>>) -> Result<Var<'t>> {
    contract_all(equation, operands.into_iter().collect()).context("einsum")
}

struct Term<'t> {
    x: Var<'t>,
    labels: Vec<Label>,
}

type Lengths = BTreeMap<Label, usize>;

fn contract_all<'t>(equation: &str, operands: Vec<Var<'t>>) -> Result<Var<'t>> {
    ensure!(
        operands.len() <= MOST_OPERANDS,
        Limit,
        "there are at most {MOST_OPERANDS} operands, got {}",
        operands.len()
    );
    let (inputs, output) = equation::parse(equation, &operands.iter().map(Var::rank).collect::<Vec<_>>())?;
    let terms = operands.into_iter().zip(inputs).map(|(x, labels)| Term { x, labels }.with_diagonals());
    let terms = terms.collect::<Result<Vec<_>>>()?;
    let lengths = lengths(&terms)?;
    let mut terms = terms.into_iter().map(|term| term.without_broadcasts(&lengths)).collect::<Result<Vec<_>>>()?;
    while terms.len() > 1 {
        // The labels of a pair that the result or another operand still needs.
        let kept = |pair: [usize; 2]| -> Vec<Label> {
            let has = |label, is_in_pair| {
                (0..terms.len()).any(|term| pair.contains(&term) == is_in_pair && terms[term].labels.contains(label))
            };
            lengths
                .keys()
                .filter(|&label| has(label, true) && (output.contains(label) || has(label, false)))
                .copied()
                .collect()
        };
        let pairs = (1..terms.len()).flat_map(|second| (0..second).map(move |first| [first, second]));
        let is_apart = |[a, b]: [usize; 2]| !terms[a].labels.iter().any(|label| terms[b].labels.contains(label));
        let pair = pairs.min_by_key(|&pair| (is_apart(pair), size(&kept(pair), &lengths))).unwrap_or([0, 1]);
        let (kept, second, first) = (kept(pair), terms.remove(pair[1]), terms.remove(pair[0]));
        terms.insert(pair[0], first.times(second, &kept, &lengths)?);
    }
    terms.remove(0).summed_to(|label| output.contains(label))?.ordered(&output)
}

fn lengths(terms: &[Term]) -> Result<Lengths> {
    let mut lengths = Lengths::new();
    for (&label, &length) in terms.iter().flat_map(|term| term.labels.iter().zip(term.x.shape().iter())) {
        match (*lengths.entry(label).or_insert(length), label) {
            (1, _) => _ = lengths.insert(label, length),
            (known, _) if length == 1 || length == known => {}
            (known, Label::Letter(letter)) => bail!(Shape, "`{letter}` has the lengths {known} and {length}"),
            (known, Label::Unnamed(_)) => bail!(Shape, "an axis of `...` has the lengths {known} and {length}"),
        }
    }
    Ok(lengths)
}

fn size(labels: &[Label], lengths: &Lengths) -> usize {
    labels.iter().fold(1, |size, label| size.saturating_mul(lengths[label]))
}

impl<'t> Term<'t> {
    /// Each label once.
    fn with_diagonals(mut self) -> Result<Self> {
        let twins = |labels: &[Label]| {
            (0..labels.len()).find_map(|b| Some([labels[..b].iter().position(|&a| a == labels[b])?, b]))
        };
        while let Some([a, b]) = twins(&self.labels) {
            let shape = self.x.shape();
            ensure!(
                shape[a] == shape[b],
                Shape,
                "axes {a} and {b} of the shape {shape} have one letter, and so need one length"
            );
            self.x = self.x.move_axis(b, -1)?.move_axis(a, -1)?.diagonal()?;
            self.labels.remove(b);
            self.labels[a..].rotate_left(1);
        }
        Ok(self)
    }

    /// Without the axes that broadcast, along which it is constant.
    fn without_broadcasts(self, lengths: &Lengths) -> Result<Self> {
        let axes = self.labels.iter().zip(self.x.shape().iter()).filter(|&(label, &length)| lengths[label] == length);
        let (labels, shape): (Vec<Label>, Vec<usize>) = axes.map(|(&label, &length)| (label, length)).unzip();
        Ok(Self { x: self.x.reshape(shape)?, labels })
    }

    fn summed_to(self, is_kept: impl Fn(&Label) -> bool) -> Result<Self> {
        let axes: Vec<usize> = (0..self.labels.len()).filter(|&axis| !is_kept(&self.labels[axis])).collect();
        let x = if axes.is_empty() { self.x } else { self.x.sum_over(axes)? };
        Ok(Self { x, labels: self.labels.into_iter().filter(is_kept).collect() })
    }

    fn ordered(self, labels: &[Label]) -> Result<Var<'t>> {
        self.x.permute(labels.iter().filter_map(|label| self.labels.iter().position(|own| own == label)))
    }

    /// The product, summed over all but the `kept` labels.
    fn times(self, other: Self, kept: &[Label], lengths: &Lengths) -> Result<Self> {
        let a = self.summed_to(|label| kept.contains(label) || other.labels.contains(label))?;
        let b = other.summed_to(|label| kept.contains(label) || a.labels.contains(label))?;
        let (shared, rows): (Vec<Label>, Vec<Label>) = a.labels.iter().partition(|label| b.labels.contains(label));
        let (batch, depth): (Vec<Label>, Vec<Label>) = shared.iter().partition(|label| kept.contains(label));
        let columns: Vec<Label> = b.labels.iter().filter(|label| !shared.contains(label)).copied().collect();
        let shape = |labels: &[Label]| labels.iter().map(|label| lengths[label]).collect::<Vec<_>>();
        // The batch axes stay apart, which spares a copy wherever the others can be joined without one.
        let matrices = |term: Self, sides: [&[Label]; 2]| {
            let joined = [shape(&batch), sides.map(|labels| size(labels, lengths)).into()].concat();
            term.ordered(&[&batch, sides[0], sides[1]].concat())?.reshape(joined)
        };
        let (a, b) = (matrices(a, [&rows, &depth])?, matrices(b, [&depth, &columns])?);
        let labels = [&batch[..], &rows, &columns].concat();
        let product = if depth.is_empty() { a * b } else { a.matmul(b) }?;
        Ok(Self { x: product.reshape(Shape::from(shape(&labels)))?, labels })
    }
}
