//! What a model is made of: layers, activations and losses. Nothing here imports from `training`.

pub(crate) mod activations;
pub(crate) mod attention;
pub(crate) mod init;
mod lanes;
mod launch;
pub(crate) mod layers;
pub(crate) mod losses;
pub(crate) mod norms;
pub(crate) mod spatial;
