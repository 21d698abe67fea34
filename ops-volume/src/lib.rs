#![doc = include_str!("../README.md")]

mod augment;
mod filter;
mod layout;
mod losses;
mod registration;
mod sampling;
mod scores;
mod volume;
mod windows;

pub use augment::{Augmentation, Subject};
pub use autograd::{Error, Result};
pub use losses::{DiceCrossEntropy, Focal};
pub use registration::{bending_energy, diffusion, jacobian_determinant, local_cross_correlation};
pub use sampling::{Interpolation, Outside, Sampler, affine_grid, grid_sample, integrate_velocity, warp};
pub use scores::{Score, score, scores};
pub use volume::{Classes, Connectivity, Grid, Intensities, Kind, Labels, Scan, Volume};
pub use windows::SlidingWindow;
