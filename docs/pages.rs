//! Each page that holds code, so that `cargo test` runs it.

#![cfg(doctest)]

#[doc = include_str!("../README.md")]
mod readme {}

#[doc = include_str!("coming-from-pytorch.md")]
mod coming_from_pytorch {}

#[doc = include_str!("convolutions.md")]
mod convolutions {}

#[doc = include_str!("cuda.md")]
mod cuda {}

#[doc = include_str!("files.md")]
mod files {}

#[doc = include_str!("finding-a-leak.md")]
mod finding_a_leak {}

#[doc = include_str!("fine-tuning.md")]
mod fine_tuning {}

#[doc = include_str!("meshes.md")]
mod meshes {}

#[doc = include_str!("fitting-in-memory.md")]
mod fitting_in_memory {}

#[doc = include_str!("layers.md")]
mod layers {}

#[doc = include_str!("memory.md")]
mod memory {}

#[doc = include_str!("point-clouds.md")]
mod point_clouds {}

#[doc = include_str!("reversible.md")]
mod reversible {}

#[doc = include_str!("robust-losses.md")]
mod robust_losses {}

#[doc = include_str!("several-machines.md")]
mod several_machines {}

#[doc = include_str!("tensors-and-gradients.md")]
mod tensors_and_gradients {}

#[doc = include_str!("training.md")]
mod training {}

#[doc = include_str!("volumes.md")]
mod volumes {}

#[doc = include_str!("writing-an-op.md")]
mod writing_an_op {}
