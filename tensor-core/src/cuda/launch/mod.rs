//! Launching a kernel with checked arguments.

mod argument;
mod encode;
pub(super) mod signature;
mod tokens;
mod walk;

use std::fmt;
use std::sync::Arc;

pub use argument::{Argument, Arguments, ByValue, Strided};
pub(super) use walk::Walk;

use super::driver::Function;
use crate::{Context, Device, Result, ensure, located};

/// The threads of a block in [`Grid::cover`]. A block of this size can be launched whatever registers it uses.
pub(super) const BLOCK: usize = 256;
pub(super) const WARP: usize = 32;

/// The blocks and threads of a launch. A grid without blocks launches nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Grid {
    blocks: [usize; 3],
    threads: [usize; 3],
    shared_bytes: usize,
}

impl Grid {
    /// `blocks` blocks of `threads` threads, both along x. A block has up to 1,024 threads, but with more than 256 it
    /// may run out of registers unless the kernel declares `__launch_bounds__`.
    pub fn new(blocks: usize, threads: usize) -> Self {
        Self::new_3d([blocks, 1, 1], [threads, 1, 1])
    }

    /// Blocks and threads along x, y and z. CUDA allows 2³¹ − 1 blocks along x, but only 65,535 along y and z.
    pub fn new_3d(blocks: [usize; 3], threads: [usize; 3]) -> Self {
        Self { blocks, threads, shared_bytes: 0 }
    }

    /// Whole warps with at least one thread for each of `count` items. The kernel must leave out a `thread_index()`
    /// of `count` or more.
    pub fn cover(count: usize) -> Self {
        Self::new(count.div_ceil(BLOCK), count.clamp(1, BLOCK).next_multiple_of(WARP))
    }

    /// Sets the size of each block's `extern __shared__` array. Together with the kernel's other `__shared__`
    /// variables it must fit in 48 KiB.
    pub fn shared_bytes(self, shared_bytes: usize) -> Self {
        Self { shared_bytes, ..self }
    }

    fn check(&self) -> Result<()> {
        let Self { blocks: [x, y, z], threads, shared_bytes } = *self;
        let thread_count = threads.iter().fold(1usize, |count, &side| count.saturating_mul(side));
        ensure!(
            x <= i32::MAX as usize && y.max(z) <= 65_535,
            Limit,
            "a grid has under 2³¹ blocks along x and under 2¹⁶ along y and z, got {:?}",
            self.blocks
        );
        ensure!(
            (1..=1024).contains(&thread_count) && threads[2] <= 64,
            Limit,
            "a block has from 1 to 1024 threads and at most 64 along z, got {threads:?}"
        );
        ensure!(
            shared_bytes <= 48 << 10,
            Limit,
            "a block has at most 48 KiB of shared memory, got {shared_bytes} bytes"
        );
        Ok(())
    }
}

/// A compiled kernel on a device, from [`Program::kernel`](super::Program::kernel).
#[derive(Clone)]
pub struct Kernel(pub(super) Arc<Entry>);

pub(super) struct Entry {
    pub name: &'static str,
    pub device: Device,
    pub parameters: Vec<signature::Parameter>,
    pub function: Function,
}

#[located]
impl Kernel {
    /// Queues the kernel and returns. `arguments` is a tuple with one [`Argument`] for each parameter.
    ///
    /// The arguments' number, sizes, types, devices and write access are checked. That the kernel stays within its
    /// tensors is up to its text, and a fault there shows as an error of a later call.
    pub fn launch<'a>(&self, grid: Grid, arguments: impl Arguments<'a>) -> Result<()> {
        self.launch_list(grid, &mut arguments.into_arguments()).context(format_args!("kernel {}", self.0.name))
    }

    fn launch_list(&self, grid: Grid, arguments: &mut dyn ExactSizeIterator<Item = Argument>) -> Result<()> {
        let Entry { device, parameters, function, .. } = &*self.0;
        let (expected, got) = (parameters.len(), arguments.len());
        ensure!(expected == got, Argument, "it takes {expected} arguments, got {got}");
        let mut encoder = encode::Encoder::new(*device);
        for (parameter, argument) in parameters.iter().zip(arguments) {
            encoder.push(parameter.kind, argument).context(format_args!("`{}`", parameter.declaration))?;
        }
        if grid.blocks.contains(&0) {
            return Ok(());
        }
        grid.check()?;
        let sides = [grid.blocks, grid.threads].map(|sides| sides.map(|side| side as u32));
        function.launch(sides, grid.shared_bytes as u32, encoder.arguments())
    }
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Kernel({} on {})", self.0.name, self.0.device)
    }
}
