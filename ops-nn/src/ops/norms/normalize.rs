//! The op behind every norm: y = x̂·weight + bias, with x̂ = (x − mean)/σ and σ = √(variance + epsilon).
//!
//! With g = dy·weight and ⟨·⟩ the mean over the elements that share their moments,
//! dx = (g − ⟨g⟩ − x̂·⟨g·x̂⟩)/σ. If the moments are given, they are constants and dx = g/σ.
//! An RMS norm takes the mean for 0, and so lacks ⟨g⟩.

use std::sync::{Arc, OnceLock};

use autograd::{Backward, Fixed, Forward, Keeps, Many, Op, Param, Region, Tiling, Var, apply};
use tensor_core::{DType, Keep, Result, Tensor, ensure, with_float};

use super::cpu::{channels, rows};
use super::cuda;
use super::kernels::normalize;
use super::moments::Moments;
use super::saved::NormalizeSaved;
use super::scope::Scope;

#[derive(Clone)]
pub(super) struct Normalize {
    pub scope: Scope,
    pub epsilon: f64,
    /// Moments to use in place of the input's. A row of this `f64` matrix is a mean and a biased variance.
    pub given: Option<Tensor>,
}

impl Normalize {
    /// Gives y and the moments that were used. The caller has checked the shape of `x` against the scope.
    pub(super) fn run<'t>(self, x: Var<'t>, affine: [&Option<Param>; 2]) -> Result<(Var<'t>, Tensor)> {
        let [weight, bias] = affine.map(|param| param.as_ref().map(|param| x.tape().param(param)).transpose());
        let (mut weight, bias) = (weight?, bias?);
        if let (None, Some(bias)) = (&weight, &bias) {
            weight = Some(x.tape().input(bias.value().full_like(1.0)?));
        }
        let [y, moments] = apply(self, [x].into_iter().chain(weight).chain(bias).collect())?;
        Ok((y, moments.value().clone()))
    }

    /// Normalises a tile by the moments of the whole, which are the last of `inputs`.
    ///
    /// The kernels take given moments μ₀ and σ₀ as constants. So the gradient by the moments goes through the params:
    /// w·(x − μ)/σ + b = w·(σ₀/σ)·(x − μ₀)/σ₀ + b + w·(μ₀ − μ)/σ, which has the same value at μ = μ₀ and σ = σ₀.
    fn run_on_tile<'t>(&self, sets: &Moments, mut inputs: Vec<Var<'t>>, region: &Region) -> Result<Var<'t>> {
        let (x, moments) = (inputs.remove(0), sets.by_channel(inputs.remove(inputs.len() - 1), region)?);
        let (shape, dtype, samples) = (x.shape().clone(), x.dtype().widened(), moments.length(0)? / x.length(1)?);
        let mut affine =
            inputs.into_iter().map(|param| if samples == 1 { param } else { param.repeat([samples])? }.widened());
        let mut next = |absent: f64| {
            let fill = || Ok(x.tape().input(Tensor::full_on([moments.length(0)?], absent, dtype, x.device())?));
            affine.next().unwrap_or_else(fill)
        };
        let (mut weight, mut bias, given) = (next(1.0)?, next(0.0)?, Some(moments.value().clone()));
        if moments.wants_gradient() {
            let (mean, sigma) = (moments.clone().select(1, 0)?, (moments.select(1, 1)? + self.epsilon)?.sqrt()?);
            let shift = ((mean.clone().stop_gradient() - mean)? / &sigma)?.to_dtype(dtype)?;
            bias = (bias + &weight * shift)?;
            weight = (weight * (sigma.clone().stop_gradient() / sigma)?.to_dtype(dtype))?;
        }
        let norm = Self { scope: Scope::Batch, epsilon: self.epsilon, given };
        let x = if samples == 1 { x } else { x.reshape(sets.with_own_channels(&shape))? };
        let [y, _] = apply(norm, vec![x, weight, bias])?;
        if samples == 1 { Ok(y) } else { y.reshape(shape) }
    }
}

impl Op for Normalize {
    const NAME: &str = "normalize";
    const TAKES_HALVES: bool = true;
    /// x, then the weight and the bias if there are any.
    type In = Many;
    /// y and the moments, which have no gradient.
    type Out = Fixed<2>;
    type Saved = NormalizeSaved;

    fn forward(self, mut inputs: Vec<Tensor>, cx: &mut Forward) -> Result<([Tensor; 2], NormalizeSaved)> {
        let Self { scope, epsilon, given } = self;
        let (input_count, x) = (inputs.len(), inputs.remove(0));
        ensure!(
            epsilon >= 0.0 && epsilon.is_finite(),
            Argument,
            "epsilon must be finite and not negative, got {epsilon}"
        );
        ensure!(x.dtype().is_float(), DType, "the input must be bf16, f16, f32 or f64, got {}", x.dtype());
        for param in &inputs {
            Tensor::common_dtype([&x, param])?;
            let (expected, got) = (scope.param_shape(x.shape()), param.shape());
            ensure!(got[..] == *expected, Shape, "the params must have the shape {expected:?}, got {got}");
        }
        let are_moments_given = given.is_some();
        let saved_x = (cx.needs(1) || (cx.needs(0) && !are_moments_given)).then(|| x.clone());
        // The first call measures the moments, and any later one is given them.
        let (moments, affine) = (Arc::new(given.map_or_else(OnceLock::new, OnceLock::from)), inputs.clone());
        let known = Arc::clone(&moments);
        let y = cx.recomputable(x, move |x| {
            let (y, moments) = normalize(x, scope, [affine.first(), affine.get(1)], known.get().cloned(), epsilon)?;
            _ = known.set(moments);
            Ok(y)
        })?;
        let moments = moments.get().expect("the first call has run").clone();
        let weight = inputs.into_iter().next().filter(|_| cx.needs(0));
        let saved = NormalizeSaved {
            scope,
            epsilon,
            x: saved_x,
            weight,
            moments: moments.clone(),
            are_moments_given,
            input_count,
        };
        Ok(([y, moments], saved))
    }

    fn backward(saved: NormalizeSaved, [dy, _]: [Option<Tensor>; 2], cx: &mut Backward) -> Result<Vec<Option<Tensor>>> {
        let (dy, input_count) = (cx.saved(dy)?, saved.input_count);
        let (dtype, needs) = (dy.dtype().widened(), [cx.needs(0), cx.needs(1) || cx.needs(2)]);
        let (dx, of_params) = match saved.scope {
            scope if dy.is_empty() => {
                let [_, groups, size, _] = scope.grouped(dy.shape());
                let of_params = Tensor::zeros_on([groups * size, 2], DType::F64, dy.device())?;
                (Some(dy), of_params)
            }
            Scope::Trailing(..) if dy.is_cuda() => cuda::rows::backward(saved, dy, needs)?,
            _ if dy.is_cuda() => cuda::channels::backward(saved, dy, needs)?,
            Scope::Trailing(..) => with_float!(dtype, T => rows::backward::<T>(saved, dy, needs))?,
            _ => with_float!(dtype, T => channels::backward::<T>(saved, dy, needs))?,
        };
        let of_param = |input: usize| {
            let gradient = || of_params.select(1, input - 1)?.copy()?.to_dtype(dtype)?.reshape(cx.input_shape(input)?);
            cx.needs(input).then(gradient).transpose()
        };
        [Ok(dx)].into_iter().chain((1..input_count).map(of_param)).collect()
    }

    fn backward_recorded<'t>(
        saved: NormalizeSaved,
        [dy, _]: [Option<Var<'t>>; 2],
        cx: &mut Backward<'t>,
    ) -> Result<Vec<Option<Var<'t>>>> {
        let dy = cx.saved(dy)?.widened()?;
        let (tape, dtype, grouped) = (dy.tape(), dy.dtype(), saved.scope.grouped(dy.shape()));
        let (dy, [_, groups, size, _]) = (dy.reshape(grouped)?, grouped);
        let shared_axes: &[usize] = if saved.scope == Scope::Batch { &[0, 2, 3] } else { &[2, 3] };
        let mean = |values: Var<'t>| values.mean_over(Keep(shared_axes));
        let x = saved.x.map(|x| cx.input(0, x)?.widened()?.reshape(grouped)).transpose()?;

        let (mut gradients, is_centred) = (vec![None; saved.input_count], saved.scope.is_centred());
        // Only the bias has a gradient that needs no moments.
        if cx.needs(0) || cx.needs(1) {
            let (centred, variance) = if dy.value().is_empty() {
                (x, tape.input(dy.value().scalar_like(1.0)?))
            } else if saved.are_moments_given {
                let column = |index| saved.moments.select(1, index)?.to_dtype(dtype)?.reshape([groups, 1, 1]);
                (x.map(|x| x - column(0)?).transpose()?, tape.input(column(1)?))
            } else {
                let x = cx.saved(x)?;
                let centred = if is_centred { (x.clone() - mean(x)?)? } else { x };
                (Some(centred.clone()), mean(centred.square()?)?)
            };
            let sigma = (variance + saved.epsilon)?.sqrt()?;
            let normal = centred.map(|centred| centred / &sigma).transpose()?;
            if cx.needs(0) {
                let mut g = dy.clone();
                if let Some(weight) = saved.weight {
                    g = (g * cx.input(1, weight)?.reshape([groups, size, 1])?)?;
                }
                if !saved.are_moments_given {
                    let normal = cx.saved(normal.clone())?;
                    let along_normal = (mean((&g * &normal)?)? * normal)?;
                    g = (if is_centred { (g.clone() - mean(g)?)? } else { g } - along_normal)?;
                }
                gradients[0] = Some((g / sigma)?);
            }
            if cx.needs(1) {
                gradients[1] = Some((&dy * cx.saved(normal)?)?.sum_over([0, 3])?);
            }
        }
        if cx.needs(2) {
            gradients[2] = Some(dy.sum_over([0, 3])?);
        }
        let reshaped = |(input, gradient): (usize, Option<Var<'t>>)| {
            gradient.map(|gradient| gradient.reshape(cx.input_shape(input)?)).transpose()
        };
        gradients.into_iter().enumerate().map(reshaped).collect()
    }

    fn tiling(&self, inputs: &[Tensor]) -> Result<Option<Tiling>> {
        let (norm, x) = (self.clone(), &inputs[0]);
        let (shape, params): (_, Vec<_>) =
            (x.shape(), inputs[1..].iter().map(|param| Region::whole(param.shape())).collect());
        let whole_axes = if let Scope::Trailing(axes, _) = norm.scope { shape.len() - axes..shape.len() } else { 1..2 };
        let reach = move |region: &mut Region| [region.clone()].into_iter().chain(params.clone()).collect();
        let tiling = if norm.given.is_some() || matches!(norm.scope, Scope::Trailing(..)) {
            Tiling::local(shape, reach, move |inputs, _| apply(norm.clone(), inputs).map(|[y, _]| y))
        } else {
            let moments = Moments::new(norm.scope, x);
            let statistic = moments.clone();
            Tiling::local(shape, reach, move |inputs, region| norm.run_on_tile(&moments, inputs, region))
                .with_statistic(statistic)
        };
        Ok(Some(tiling.whole_along(whole_axes).keeping(Keeps::Inputs).recomputable()))
    }
}
