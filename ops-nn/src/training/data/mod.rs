//! Datasets, batches and augmentations. The loop stays yours.
//!
//! A batch is a function of the seed and the step alone, augmentations included. So the place in the data is the step's
//! number, and a resumed run sees what an unbroken one would.
//!
//! ```
//! use ops_nn::data::{Batches, Dataset, TensorDataset, augment, prefetch};
//! use tensor_core::{DType, Tensor};
//!
//! let (images, labels) = (Tensor::zeros([10, 1, 8, 8], DType::F32)?, Tensor::zeros([10], DType::I64)?);
//! let dataset = TensorDataset::new([images, labels])?.map(|[image, label], random| {
//!     let [image] = augment::flip([image], -1, random)?;
//!     Ok([image, label])
//! });
//! let batches = Batches::new(dataset, 4)?.shuffled(7);
//! for batch in prefetch(batches.steps(0..2 * batches.per_epoch()), 2)? {
//!     let [images, labels] = batch?;
//!     assert_eq!(images.length(0)?, labels.len());
//! }
//! # Ok::<(), ops_nn::Error>(())
//! ```

pub mod augment;
mod batches;
mod dataset;
mod prefetch;

pub use batches::Batches;
pub use dataset::{Dataset, Subset, TensorDataset};
pub use prefetch::{Prefetch, prefetch};
