//! Scores that have no gradient. Each takes logits or probabilities with the classes on axis 1, and class indices.

use tensor_core::{Context, DType, Result, Tensor, ensure, located};

/// The share of positions whose likeliest class is their label. It is NaN if there are none.
///
/// A position with a NaN among its logits counts as a miss.
#[located]
pub fn accuracy(logits: &Tensor, labels: &Tensor) -> Result<f64> {
    let hits: f64 = count(logits, labels).context("accuracy")?.iter().map(|class| class.hits).sum();
    Ok(hits / labels.len() as f64)
}

/// 2|P ∩ T|/(|P| + |T|) for each class over the whole batch, where P is predicted and T labelled as that class. It is
/// NaN for a class that is in neither. A position with a NaN among its logits is predicted as no class.
#[located]
pub fn hard_dice(logits: &Tensor, labels: &Tensor) -> Result<Vec<f64>> {
    Ok(count(logits, labels).context("hard_dice")?.iter().map(|class| 2.0 * class.hits / class.mentions).collect())
}

struct Tally {
    hits: f64,
    /// As a prediction and as a label.
    mentions: f64,
}

fn count(logits: &Tensor, labels: &Tensor) -> Result<Vec<Tally>> {
    let (shape, classes) = (logits.shape(), logits.length(1)?);
    ensure!(!labels.dtype().is_float(), DType, "the labels must be integers, got {}", labels.dtype());
    ensure!(
        *labels.shape() == shape.replace_axis(1, &[]),
        Shape,
        "the labels must have the shape {shape} without its class axis, got {}",
        labels.shape()
    );
    let (predictions, labels) = (logits.argmax(1)?.reshape([labels.len()])?, labels.reshape([labels.len()])?);
    let labels = labels.checked_indices(classes).context("the labels")?.to_device(logits.device())?;
    // Only the tallies leave a GPU.
    let tally = |indices: &Tensor, counts: &Tensor| {
        Tensor::zeros_on([classes], DType::I64, logits.device())?.index_add(0, indices, counts)?.to_vec::<i64>()
    };
    let ones = labels.full_like(1.0)?;
    // The maximum is NaN if any logit is.
    let are_predicted = match logits.dtype().is_float() {
        true => ones.masked_fill(&logits.max_over(1)?.is_nan()?.reshape([labels.len()])?, 0.0)?,
        false => ones.clone(),
    };
    let hits = tally(&labels, &are_predicted.keep_where(&predictions.equal(&labels)?, 0.0)?)?;
    let (predicted, labelled) = (tally(&predictions, &are_predicted)?, tally(&labels, &ones)?);
    let of_class =
        |class: usize| Tally { hits: hits[class] as f64, mentions: (predicted[class] + labelled[class]) as f64 };
    Ok((0..classes).map(of_class).collect())
}
