//! The workloads and the leak scenarios' model in candle, which has no 3-D convolution.

use std::f64::consts::E;

use candle_core::backprop::GradStore;
use candle_core::{DType, Device, Module, Tensor, Var};
use candle_nn::{AdamW, Conv2d, Conv2dConfig, Linear, Optimizer, ParamsAdamW, SGD, VarBuilder, VarMap};
use candle_nn::{linear, ops::sigmoid};

use crate::Result;
use crate::bench::{Step, step};
use crate::leaks::{Library, WIDTH};

const CPU: &Device = &Device::Cpu;

pub fn values(x: Tensor) -> Result<Vec<f32>> {
    Ok(x.flatten_all()?.to_vec1()?)
}

fn variables(tensors: &[Tensor]) -> Result<Vec<Var>> {
    tensors.iter().map(|tensor| Ok(Var::from_tensor(&tensor.copy()?)?)).collect()
}

fn gradient(gradients: &GradStore, x: &Tensor) -> Result<Tensor> {
    Ok(gradients.get(x).ok_or("no gradient")?.clone())
}

pub fn matmul(inputs: &[Tensor]) -> Result<Step> {
    let (a, b) = (inputs[0].clone(), inputs[1].clone());
    step(move || Ok(a.matmul(&b)?), values)
}

pub fn mlp(inputs: &[Tensor]) -> Result<Step> {
    let (x, params) = (inputs[0].clone(), variables(&inputs[1..])?);
    let [first, second, third] =
        [0, 2, 4].map(|at| Linear::new(params[at].as_tensor().clone(), Some(params[at + 1].as_tensor().clone())));
    let mut adam = AdamW::new(params, ParamsAdamW { weight_decay: 0.0, ..Default::default() })?;
    let work = move || {
        let gradients =
            x.apply(&first)?.relu()?.apply(&second)?.relu()?.apply(&third)?.sqr()?.mean_all()?.backward()?;
        adam.step(&gradients)?;
        gradient(&gradients, first.weight())
    };
    step(work, values)
}

/// `backward` takes no cotangent, so a product and a sum bring it in.
pub fn conv2d(inputs: &[Tensor]) -> Result<Step> {
    let (x, cotangent, params) = (Var::from_tensor(&inputs[0])?, inputs[1].clone(), variables(&inputs[2..])?);
    let same = Conv2dConfig { padding: 1, ..Default::default() };
    let conv = Conv2d::new(params[0].as_tensor().clone(), Some(params[1].as_tensor().clone()), same);
    step(move || gradient(&(conv.forward(&x)? * &cotangent)?.sum_all()?.backward()?, &x), values)
}

pub fn small_ops(inputs: &[Tensor]) -> Result<Step> {
    let w = Var::from_tensor(&inputs[0])?.into_inner();
    let work = move || {
        let y = (0..1000).try_fold(w.clone(), |y, _| (y * &w)?.add(&w)?.tanh())?;
        gradient(&y.sum_all()?.backward()?, &w)
    };
    step(work, values)
}

/// `robust_nll` of `robust.py`.
fn robust_nll(x: &Tensor, latent_alpha: &Tensor, latent_scale: &Tensor) -> Result<Tensor> {
    let alpha = sigmoid(latent_alpha)?.affine(1.998, 0.001)?;
    let softplus = ((latent_scale + (E - 1.0).ln())?.exp()? + 1.0)?.log()?;
    let scale = (softplus + 1e-5)?;
    let b = (2.0 - &alpha)?;
    let base = (x.broadcast_div(&scale)?.sqr()?.broadcast_div(&b)? + 1.0)?;
    let rho = (base.broadcast_pow(&(&alpha / 2.0)?)? - 1.0)?.broadcast_mul(&(b / &alpha)?)?;
    let nll = (rho.broadcast_add(&scale.log()?)? + 1.49)?;
    Ok(nll.broadcast_add(&(alpha.affine(0.02, -0.33)? * alpha)?)?.mean_all()?)
}

pub fn adaptive(inputs: &[Tensor]) -> Result<Step> {
    let x = Var::from_tensor(&inputs[0])?;
    let (alpha, scale) = (Var::zeros(x.dim(1)?, DType::F32, CPU)?, Var::zeros(x.dim(1)?, DType::F32, CPU)?);
    step(move || gradient(&robust_nll(&x, &alpha, &scale)?.backward()?, &x), values)
}

pub struct Candle {
    layers: [Linear; 3],
    sgd: SGD,
}

impl Library for Candle {
    type Tensor = Tensor;

    fn new() -> Result<Self> {
        let params = VarMap::new();
        let builder = VarBuilder::from_varmap(&params, DType::F32, CPU);
        let layer = |index: usize| linear(WIDTH, WIDTH, builder.pp(index));
        Ok(Self { layers: [layer(0)?, layer(1)?, layer(2)?], sgd: SGD::new(params.all_vars(), 1e-4)? })
    }

    fn untracked(mut self) -> Self {
        let detach = |layer: Linear| Linear::new(layer.weight().detach(), layer.bias().map(Tensor::detach));
        self.layers = self.layers.map(detach);
        self
    }

    fn loss(&self) -> Result<Tensor> {
        let [trunk, head, _] = &self.layers;
        let hidden = Tensor::randn(0f32, 1.0, (WIDTH, WIDTH), CPU)?.apply(trunk)?.relu()?;
        Ok(hidden.apply(head)?.sqr()?.mean_all()?)
    }

    fn step(mut self, loss: &Tensor) -> Result<Self> {
        self.sgd.backward_step(loss)?;
        Ok(self)
    }

    fn add(a: Tensor, b: Tensor) -> Result<Tensor> {
        Ok((a + b)?)
    }

    fn detach(x: Tensor) -> Tensor {
        x.detach()
    }
}
