//! Data-parallel training: each rank runs the same loop on its own copy of the model and its own share of each batch.
//!
//! [`threads`] makes ranks in this process. With the `mpi` feature, `mpi` joins the ranks that `mpirun` started. The
//! guide is `docs/several-machines.md` in the repository.
//!
//! ```
//! use autograd::Layer;
//! use ops_nn::data::{Batches, TensorDataset};
//! use ops_nn::{Linear, Optimizer, Sgd, mse, parallel};
//! use tensor_core::{DType, RandomStream};
//!
//! let x = RandomStream::new(0).normal([100, 4], DType::F32)?;
//! let batches = Batches::new(TensorDataset::new([x.clone(), (x * 2.0)?])?, 32)?;
//! let weights = parallel::threads(2, |rank| {
//!     let model = Linear::new(4, 4, &mut RandomStream::new(rank.index() as u64))?;
//!     let mut replica = rank.broadcast(&model)?;
//!     let mut optimizer = Sgd::new(&model, 0.1);
//!     for (step, batch) in batches.clone().shard(rank.index(), rank.count())?.steps(0..8).enumerate() {
//!         let ([x, y], tape) = (batch?, rank.tape(0, step));
//!         let samples = x.length(0)?;
//!         let loss = mse(model.forward(tape.input(x))?, y)?;
//!         optimizer.step(replica.average(loss.backward()?, samples)?)?;
//!     }
//!     model.weight.value().to_vec::<f32>()
//! })?;
//! assert_eq!(weights[0], weights[1]);
//! # Ok::<(), ops_nn::Error>(())
//! ```

mod buckets;
mod collective;
mod manifest;
#[cfg(feature = "mpi")]
mod processes;
mod rank;
mod replica;
#[cfg(feature = "safetensors")]
mod resume;
mod threads;

#[cfg(feature = "mpi")]
pub use processes::mpi;
pub use rank::Rank;
pub use replica::Replica;
pub use threads::threads;
