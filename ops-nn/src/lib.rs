#![doc = include_str!("../README.md")]

mod ops;
mod training;

pub use autograd::{Error, Result};
pub use ops::activations::{
    Activation, elu, gelu, gelu_tanh, leaky_relu, log_softmax, relu, silu, softmax, softplus, softplus_with,
};
pub use ops::attention::{Attention, MultiHeadAttention};
pub use ops::init::Init;
pub use ops::layers::{Dropout, Embedding, Linear, Lora, LstmCell, Rotary, Sequential, linear};
pub use ops::losses::{
    BceWithLogits, CrossEntropy, Dice, L1, Mse, Reduction, bce_with_logits, cross_entropy, l1, mse, nll,
};
pub use ops::norms::{BatchNorm, GroupNorm, InstanceNorm, LayerNorm, RmsNorm, RunningStatistics};
pub use ops::spatial::{
    AvgPool, Conv, ConvOptions, Interpolation, MaxPool, Sides, Upsample, conv, conv_transpose, global_avg_pool,
    global_max_pool, pixel_shuffle, pixel_unshuffle,
};
pub use training::metrics::{MetricLog, accuracy, hard_dice};
pub use training::optimizers::{Adagrad, Adam, AdamW, Lbfgs, Optimizer, OptimizerState, ParamGroup, Resumable, Sgd};
#[cfg(feature = "safetensors")]
pub use training::storage::{Checkpoint, Mismatch, Weights};
pub use training::{data, parallel, schedule};
