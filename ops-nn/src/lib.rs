#![doc = include_str!("../README.md")]

mod activations;
mod attention;
pub mod data;
mod init;
mod lanes;
mod launch;
mod layers;
mod losses;
mod metrics;
mod norms;
mod optimizers;
pub mod parallel;
pub mod schedule;
mod spatial;
#[cfg(feature = "safetensors")]
mod storage;

pub use activations::{
    Activation, elu, gelu, gelu_tanh, leaky_relu, log_softmax, relu, silu, softmax, softplus, softplus_with,
};
pub use attention::{Attention, MultiHeadAttention};
pub use autograd::{Error, Result};
pub use init::Init;
pub use layers::{Dropout, Embedding, Linear, LstmCell, Sequential, linear};
pub use losses::{BceWithLogits, CrossEntropy, Dice, L1, Mse, Reduction, bce_with_logits, cross_entropy, l1, mse, nll};
pub use metrics::{MetricLog, accuracy, hard_dice};
pub use norms::{BatchNorm, GroupNorm, InstanceNorm, LayerNorm, RunningStatistics};
pub use optimizers::{Adagrad, Adam, AdamW, Lbfgs, Optimizer, OptimizerState, ParamGroup, Resumable, Sgd};
pub use spatial::{
    AvgPool, Conv, ConvOptions, Interpolation, MaxPool, Sides, Upsample, conv, conv_transpose, global_avg_pool,
    global_max_pool, pixel_shuffle, pixel_unshuffle,
};
#[cfg(feature = "safetensors")]
pub use storage::{Checkpoint, Mismatch, Weights};
