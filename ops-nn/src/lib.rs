#![doc = include_str!("../README.md")]

mod ops;
mod training;

pub use autograd::{Error, Result};
pub use ops::activations::{
    Activate, Activation, PRelu, elu, gelu, gelu_tanh, glu, leaky_relu, log_softmax, prelu, relu, silu, softmax,
    softplus, softplus_with,
};
pub use ops::attention::{Attention, MultiHeadAttention};
pub use ops::init::Init;
pub use ops::layers::{Dropout, Embedding, Linear, Lora, LstmCell, Rotary, Sequential, linear};
pub use ops::losses::{
    BceWithLogits, CrossEntropy, Dice, KlDiv, L1, Mse, Reduction, SmoothL1, bce_with_logits, cross_entropy, kl_div, l1,
    mse, nll, smooth_l1,
};
pub use ops::norms::{BatchNorm, GroupNorm, InstanceNorm, LayerNorm, RmsNorm, RunningStatistics};
pub use ops::spatial::{
    AvgPool, Conv, ConvOptions, Interpolation, MaxPool, Sides, Upsample, adaptive_avg_pool, adaptive_max_pool, conv,
    conv_transpose, global_avg_pool, global_max_pool, pixel_shuffle, pixel_unshuffle,
};
pub use training::metrics::{MetricLog, accuracy, hard_dice};
pub use training::optimizers::{Adagrad, Adam, AdamW, Lbfgs, Optimizer, OptimizerState, ParamGroup, Resumable, Sgd};
#[cfg(feature = "safetensors")]
pub use training::storage::{Checkpoint, Mismatch, Weights};
pub use training::{data, parallel, schedule};
