//! The workloads and the leak scenarios' model in candle, which has no 3-D convolution.

use std::f64::consts::E;

use candle_core::{DType, Device, IndexOp, Module, Shape, Tensor, Var};
use candle_nn::{AdamW, Conv2dConfig, Linear, Optimizer, ParamsAdamW, SGD, VarBuilder, VarMap};
use candle_nn::{linear, ops::sigmoid};

use crate::Result;
use crate::bench::{Step, step};
use crate::leaks::{Library, WIDTH};

const CPU: &Device = &Device::Cpu;

fn normal(shape: impl Into<Shape>) -> Result<Tensor> {
    Ok(Tensor::randn(0f32, 1.0, shape, CPU)?)
}

fn layers(sizes: [(usize, usize); 3]) -> Result<([Linear; 3], Vec<Var>)> {
    let params = VarMap::new();
    let builder = VarBuilder::from_varmap(&params, DType::F32, CPU);
    let layer = |i: usize| linear(sizes[i].0, sizes[i].1, builder.pp(i));
    Ok(([layer(0)?, layer(1)?, layer(2)?], params.all_vars()))
}

pub fn matmul() -> Result<Step> {
    let (a, b) = (normal((1024, 1024))?, normal((1024, 1024))?);
    step(move || Ok(a.matmul(&b)?))
}

pub fn mlp() -> Result<Step> {
    let ([first, second, third], params) = layers([(784, 1024), (1024, 1024), (1024, 10)])?;
    let no_decay = ParamsAdamW { weight_decay: 0.0, ..Default::default() };
    let mut adam = AdamW::new(params, no_decay)?;
    let x = normal((256, 784))?;
    step(move || {
        let y = x.apply(&first)?.relu()?.apply(&second)?.relu()?.apply(&third)?;
        Ok(adam.backward_step(&y.sqr()?.mean_all()?)?)
    })
}

/// `backward` takes no cotangent, so a product and a sum bring it in.
pub fn conv2d() -> Result<Step> {
    let params = VarMap::new();
    let builder = VarBuilder::from_varmap(&params, DType::F32, CPU);
    let same = Conv2dConfig { padding: 1, ..Default::default() };
    let conv = candle_nn::conv2d(64, 64, 3, same, builder)?;
    let x = Var::from_tensor(&normal((16, 64, 56, 56))?)?;
    let cotangent = normal(x.shape())?;
    step(move || Ok((conv.forward(&x)? * &cotangent)?.sum_all()?.backward()?))
}

pub fn small_ops() -> Result<Step> {
    let w = Var::rand(0f32, 1.0, 16, CPU)?.into_inner();
    step(move || {
        let y = (0..1000).try_fold(w.clone(), |y, _| (y * &w)?.add(&w)?.tanh())?;
        Ok(y.sum_all()?.backward()?)
    })
}

/// `robust_nll` of `bench.py`.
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

pub fn adaptive() -> Result<Step> {
    let x = Var::from_tensor(&normal((64, 65536))?)?;
    let alpha = Var::zeros(65536, DType::F32, CPU)?;
    let scale = Var::zeros(65536, DType::F32, CPU)?;
    step(move || Ok(robust_nll(&x, &alpha, &scale)?.backward()?))
}

pub struct Candle {
    layers: [Linear; 3],
    sgd: SGD,
}

impl Library for Candle {
    type Tensor = Tensor;

    fn new() -> Result<Self> {
        let (layers, params) = layers([(WIDTH, WIDTH); 3])?;
        let sgd = SGD::new(params, 1e-4)?;
        Ok(Self { layers, sgd })
    }

    fn untracked(mut self) -> Self {
        let detach = |layer: Linear| Linear::new(layer.weight().detach(), layer.bias().map(Tensor::detach));
        self.layers = self.layers.map(detach);
        self
    }

    fn loss(&self, both: bool) -> Result<Tensor> {
        let [trunk, head, other_head] = &self.layers;
        let hidden = normal((WIDTH, WIDTH))?.apply(trunk)?.relu()?;
        let _unused = both.then(|| hidden.apply(other_head)).transpose()?;
        Ok(hidden.apply(head)?.sqr()?.mean_all()?)
    }

    fn step(mut self, loss: &Tensor) -> Result<Self> {
        self.sgd.backward_step(loss)?;
        Ok(self)
    }

    fn leaf(len: usize) -> Result<Tensor> {
        Ok(Var::randn(0f64, 1.0, len, CPU)?.into_inner())
    }

    fn add(a: Tensor, b: Tensor) -> Result<Tensor> {
        Ok((a + b)?)
    }

    fn sum(x: &Tensor) -> Result<Tensor> {
        Ok(x.sum_all()?)
    }

    fn tanh(x: Tensor) -> Result<Tensor> {
        Ok(x.tanh()?)
    }

    fn detach(x: Tensor) -> Tensor {
        x.detach()
    }

    fn corner_of_outer_sum(x: &Tensor) -> Result<Tensor> {
        let a = Tensor::randn(0f64, 1.0, (x.elem_count(), 1), CPU)?;
        Ok(a.broadcast_add(&x.unsqueeze(0)?)?.i((0, 0))?)
    }

    fn backward(root: &Tensor) -> Result<()> {
        root.backward()?;
        Ok(())
    }
}
