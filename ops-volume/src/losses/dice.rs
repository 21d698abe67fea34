//! The soft Dice loss with a cross-entropy.

use autograd::{Operand, Var};
use tensor_core::{Context, Result, ensure, located};

use super::class_weights;
use super::tally::{Formula, Sums};

/// MONAI's `DiceCELoss`, with `softmax` and `to_onehot_y`, and otherwise its defaults.
///
/// The Dice term is the mean over samples and classes of 1 − (2Σpt + s)/(Σp + Σt + s), for the probabilities p and the truth t. Neither
/// is ever held: the loss saves the logits, and writes their gradient over them.
///
/// ```
/// use autograd::{Tape, Tensor};
/// use ops_volume::DiceCrossEntropy;
///
/// let tape = Tape::new();
/// let logits = tape.watch(Tensor::from_vec(vec![9.0f32, -9.0, -9.0, 9.0], [1, 2, 2])?);
/// let labels = Tensor::from_vec(vec![0u8, 1], [1, 2])?;
/// assert!(DiceCrossEntropy::new().without_background().forward(logits, labels)?.item::<f32>()? < 1e-6);
/// # Ok::<(), autograd::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct DiceCrossEntropy {
    formula: Formula,
    has_background: bool,
    is_jaccard: bool,
    pools_batch: bool,
    sums: bool,
    smoothing: [f64; 2],
    label_smoothing: f64,
    factors: [f64; 2],
    class_weights: Option<Vec<f64>>,
}

impl Default for DiceCrossEntropy {
    fn default() -> Self {
        Self::new()
    }
}

#[located]
impl DiceCrossEntropy {
    /// Both terms count alike, and each channel is a class of a softmax. A single channel is the sigmoid of the label 1.
    pub fn new() -> Self {
        let (formula, smoothing, factors) = (Formula::default(), [1e-5; 2], [1.0; 2]);
        Self {
            formula,
            has_background: true,
            is_jaccard: false,
            pools_batch: false,
            sums: false,
            smoothing,
            label_smoothing: 0.0,
            factors,
            class_weights: None,
        }
    }

    /// Gives each channel a sigmoid of its own, and a binary cross-entropy.
    pub fn sigmoid(self) -> Self {
        Self { formula: Formula { is_sigmoid: true, ..self.formula }, ..self }
    }

    /// Makes each channel the sigmoid of a set of labels. The sets may overlap, as the tumour regions of BraTS do.
    pub fn regions(self, regions: &[&[u16]]) -> Self {
        Self { formula: self.formula.with_regions(regions), ..self }
    }

    /// Leaves channel 0 out of the Dice term, unless it is the only one: MONAI's `include_background=False`.
    pub fn without_background(self) -> Self {
        Self { has_background: false, ..self }
    }

    /// Takes Σp² in place of Σp: MONAI's `squared_pred`.
    pub fn squared(self) -> Self {
        Self { formula: Formula { is_squared: true, ..self.formula }, ..self }
    }

    /// Takes the intersection over the union in place of Dice.
    pub fn jaccard(self) -> Self {
        Self { is_jaccard: true, ..self }
    }

    /// Sums over the whole batch before it divides, which steadies classes that many patches lack: MONAI's `batch`.
    pub fn over_batch(self) -> Self {
        Self { pools_batch: true, ..self }
    }

    /// Adds up both terms' parts in place of averaging them: MONAI's `reduction="sum"`.
    pub fn sum(self) -> Self {
        Self { sums: true, ..self }
    }

    /// Sets s in the numerator and in the denominator. Both are 10⁻⁵ at first.
    pub fn smoothing(self, numerator: f64, denominator: f64) -> Self {
        Self { smoothing: [numerator, denominator], ..self }
    }

    /// Spreads this share of the truth over all classes, in the cross-entropy of a softmax.
    pub fn label_smoothing(self, share: f64) -> Self {
        Self { label_smoothing: share, formula: Formula { is_smoothed: share > 0.0, ..self.formula }, ..self }
    }

    /// Sets what each term is multiplied by: MONAI's `lambda_dice` and `lambda_ce`. A term whose factor is 0 is left out.
    pub fn factors(self, dice: f64, cross_entropy: f64) -> Self {
        Self { factors: [dice, cross_entropy], ..self }
    }

    /// Weighs each channel in both terms. In a binary cross-entropy the weight is that of the positive voxels.
    pub fn class_weights(self, weights: impl Into<Vec<f64>>) -> Self {
        Self { class_weights: Some(weights.into()), ..self }
    }

    /// The loss of `logits`, `[N, C, sides…]`, for integer `labels`, `[N, sides…]` or `[N, 1, sides…]`.
    pub fn forward<'t>(&self, logits: Var<'t>, labels: impl Operand<'t>) -> Result<Var<'t>> {
        let run = || {
            let (numbers, share, dtype) =
                ([self.smoothing, self.factors].concat(), self.label_smoothing, logits.dtype());
            ensure!(
                numbers.iter().all(|number| (0.0..f64::INFINITY).contains(number)),
                Argument,
                "the smoothing and the factors must be finite and not negative, got {numbers:?}"
            );
            ensure!(self.factors != [0.0; 2], Argument, "one of the factors must be positive, got 0 and 0");
            ensure!((0.0..=1.0).contains(&share), Argument, "the label smoothing must be from 0 to 1, got {share}");
            let sums = self.formula.tally(logits, labels)?;
            ensure!(
                share == 0.0 || !sums.is_sigmoid,
                Argument,
                "label smoothing needs a softmax, got {share} for a sigmoid"
            );
            let loss = match self.factors {
                [dice, 0.0] => self.dice(&sums)? * dice,
                [0.0, cross_entropy] => self.cross_entropy(&sums)? * cross_entropy,
                [dice, cross_entropy] => (self.dice(&sums)? * dice)? + (self.cross_entropy(&sums)? * cross_entropy)?,
            };
            loss?.to_dtype(dtype)
        };
        run().context("dice_cross_entropy")
    }

    fn dice<'t>(&self, sums: &Sums<'t>) -> Result<Var<'t>> {
        let classes = sums.overlap.length(1)?;
        let first = usize::from(!self.has_background && classes > 1);
        let chosen = |sums: Var<'t>| if self.pools_batch { sums.sum_over(0) } else { Ok(sums) }?.narrow(-1, first..);
        let (overlap, sizes) = ((chosen(sums.overlap.clone())? * 2.0)?, chosen((&sums.size + &sums.count)?)?);
        let sizes = if self.is_jaccard { ((sizes * 2.0)? - &overlap)? } else { sizes };
        let mut terms = (1.0 - ((overlap + self.smoothing[0])? / (sizes + self.smoothing[1])?)?)?;
        if classes - first > 1 {
            terms = (terms * class_weights(self.class_weights.as_deref(), &sums.overlap)?.narrow(0, first..)?)?;
        }
        if self.sums { terms.sum() } else { terms.mean() }
    }

    fn cross_entropy<'t>(&self, sums: &Sums<'t>) -> Result<Var<'t>> {
        let (weights, share) = (class_weights(self.class_weights.as_deref(), &sums.hits)?, self.label_smoothing);
        if sums.is_sigmoid {
            let terms = ((&sums.hits * weights)? + &sums.others)?;
            return if self.sums { terms.sum() } else { terms.mean()? / sums.voxels as f64 };
        }
        let smoothed = ((&sums.hits * (1.0 - share))? + (&sums.others * (share / weights.len() as f64))?)?;
        let total = (smoothed * &weights)?.sum()?;
        if self.sums { Ok(total) } else { total / (&sums.count * weights)?.sum()? }
    }
}
