//! A rank's copy of the model, and the average that keeps all copies equal.

use std::collections::HashSet;

use autograd::{Gradients, Module, Param};
use tensor_core::{DType, MAX_ELEMENTS, Result, Tensor, bail, ensure, located};

use super::buckets::{self, Exchange};
use super::collective::{Collective, Combination};
use super::rank::Call;
use super::{Rank, manifest};

/// A model that is the same on all ranks, from [`Rank::broadcast`]. It keeps the model's params alive.
#[derive(Debug)]
#[must_use = "the ranks drift apart unless their gradients go through `average`"]
pub struct Replica<'r> {
    rank: &'r Rank,
    /// Tells it from the job's other replicas.
    number: u64,
    /// Each param and buffer once, in the module's order.
    params: Vec<(String, Param)>,
    /// For each buffer, the value on which the ranks last agreed. While this is held, a write needs new storage.
    agreed: Vec<Option<Tensor>>,
}

#[located]
impl Rank {
    /// Gives `module` the params and buffers that it has on rank 0. It may be a tuple, such as a model and its loss.
    ///
    /// If the ranks' modules differ in more than their values and devices, the error names the param.
    pub fn broadcast(&self, module: impl Module) -> Result<Replica<'_>> {
        let mut params = module.named_params();
        self.together(Call::Broadcast, (), |collective, _| {
            manifest::compare(self, collective, &params)?;
            let mut seen = HashSet::new();
            params.retain(|(_, param)| seen.insert(param.id()));
            // One at a time, so that the model is never held twice.
            for (_, param) in &params {
                param.set(buckets::exchange(collective, Exchange::FromFirstRank, vec![param.value()])?.remove(0))?;
            }
            let agreed = params.iter().map(|(_, param)| param.is_buffer().then(|| param.value())).collect();
            Ok(Replica { rank: self, number: self.calls(), params, agreed })
        })
    }
}

#[located]
impl Replica<'_> {
    /// The gradients of the mean over all ranks' samples, from those of the mean over this rank's `samples`.
    ///
    /// - A gradient that some ranks lack counts as zero there. One that all lack stays absent.
    /// - A rank without samples contributes nothing, not even a NaN.
    /// - A buffer that has changed becomes the weighted mean over the ranks that changed it. One of integers takes the
    ///   value of the lowest such rank.
    /// - Gradients on a device are staged through the host. Those of watched `Var`s stay as they are.
    /// - A gradient for a param that was not broadcast is an error, and so are more than 2⁴⁰ samples.
    pub fn average(&mut self, mut gradients: Gradients, samples: usize) -> Result<Gradients> {
        let values = self.params.iter().map(|(_, param)| param.value());
        let sizes: Vec<(usize, DType)> = values.map(|value| (value.len(), value.dtype())).collect();
        self.rank.together(Call::Average, (self.number, sizes), |collective, are_alike| {
            if !are_alike {
                manifest::compare(self.rank, collective, &self.params)?;
                bail!(Argument, "the ranks are averaging different replicas; all must take them in the same order")
            }
            ensure!(samples <= MAX_ELEMENTS, Limit, "a rank has {MAX_ELEMENTS} samples at most, got {samples}");
            let offers = self.offers(&mut gradients, samples)?;
            for (place, value) in self.combine(collective, offers, samples)? {
                match (&self.params[place].1, &mut self.agreed[place]) {
                    (param, None) => gradients.insert(param, value)?,
                    (_, Some(agreed)) => *agreed = value,
                }
            }
            // This also undoes what a rank without samples did to a buffer.
            for ((_, buffer), agreed) in self.params.iter().zip(&mut self.agreed) {
                if let Some(agreed) = agreed {
                    buffer.set(agreed.clone())?;
                    *agreed = buffer.value();
                }
            }
            Ok(gradients)
        })
    }

    /// What this rank has for each place: a param's gradient, or a buffer's new value.
    fn offers(&self, gradients: &mut Gradients, samples: usize) -> Result<Vec<Option<Tensor>>> {
        let offer = |((_, param), agreed): (&(String, Param), &Option<Tensor>)| {
            let offer = match agreed {
                None => gradients.remove(param),
                Some(agreed) => Some(param.value()).filter(|value| !is_same_view(value, agreed)),
            };
            offer.filter(|_| samples > 0)
        };
        let offers = self.params.iter().zip(&self.agreed).map(offer).collect();
        if let Some((stranger, _)) = gradients.params().next() {
            bail!(
                Gradient,
                "there is a gradient for the param made at {}, which was not broadcast. Include its module, as in \
                 `rank.broadcast((&model, &loss))`; or pass a subset of the gradients, from `split_off(&model)`",
                stranger.origin()
            )
        }
        Ok(offers)
    }

    /// The places for which any rank has an offer, each with the weighted sum of the offers.
    fn combine(
        &self,
        collective: &mut dyn Collective,
        offers: Vec<Option<Tensor>>,
        samples: usize,
    ) -> Result<Vec<(usize, Tensor)>> {
        // The samples behind each place's offers, and last those of all ranks.
        let mut backing: Vec<i64> = offers.iter().map(|offer| offer.as_ref().map_or(0, |_| samples as i64)).collect();
        backing.push(samples as i64);
        collective.all_reduce(bytemuck::cast_slice_mut(&mut backing), Combination::SumI64)?;
        let mut claims: Vec<i64> = offers.iter().map(|offer| self.rank.claim(offer.is_some())).collect();
        if self.agreed.iter().flatten().any(|buffer| !buffer.dtype().is_float()) {
            collective.all_reduce(bytemuck::cast_slice_mut(&mut claims), Combination::MaxI64)?;
        }

        let (total, mut places, mut terms) = (backing[offers.len()], Vec::new(), Vec::new());
        for (place, offer) in offers.into_iter().enumerate().filter(|&(place, _)| backing[place] > 0) {
            let (param, is_claimant) =
                (&self.params[place].1, self.rank.claimant(claims[place]) == Some(self.rank.index()));
            let own = param.value();
            let dtype = if param.is_buffer() && own.dtype().is_float() { DType::F64 } else { own.dtype() };
            let share = samples as f64 / if param.is_buffer() { backing[place] } else { total } as f64;
            terms.push(match offer {
                Some(offer) if dtype.is_float() => (into_dtype(offer, dtype)? * share)?,
                Some(offer) if is_claimant => offer,
                _ => Tensor::zeros(own.shape(), dtype)?,
            });
            places.push(place);
        }
        let sums = buckets::exchange(collective, Exchange::Sum, terms)?;
        let restore = |(place, sum): (usize, Tensor)| {
            let own = self.params[place].1.value();
            Ok((place, sum.to_dtype(own.dtype())?.to_device(own.device())?))
        };
        places.into_iter().zip(sums).map(restore).collect()
    }
}

/// For tensors of one shape, of which `agreed` fills its storage.
fn is_same_view(value: &Tensor, agreed: &Tensor) -> bool {
    value.storage_id() == agreed.storage_id() && value.strides() == agreed.strides()
}

/// Lets go of `tensor`, so that the next op can write over the result.
fn into_dtype(tensor: Tensor, dtype: DType) -> Result<Tensor> {
    tensor.to_dtype(dtype)
}
