//! The DCT on CUDA: a product with the basis, by cuBLAS. That costs n multiply-adds an element, which suits the sides of
//! volumes. The basis is made anew in each call, and in slabs if it is large.

use tensor_core::cpu::Store;
use tensor_core::cuda::{self, Grid};
use tensor_core::{INFER, Result, Tensor};

use super::direction::Direction;

cuda::program! {
    static BASIS: cuda::FLOATS = [include_str!("basis.cu")];
}

/// A slab of the basis has this many elements, or as many as the input if that is more.
const SLAB: usize = 1 << 18;
/// With fewer elements after the axis, the products would be too narrow, so the axis is moved to the end.
const NARROWEST: usize = 16;

/// `x` is not empty.
pub(super) fn transform(x: Tensor, axis: usize, direction: Direction) -> Result<Tensor> {
    let (length, inner) = (x.shape()[axis], x.shape()[axis + 1..].iter().product::<usize>());
    let place = if inner < NARROWEST { x.rank() - 1 } else { axis };
    let shape = x.move_axis(axis, place)?.shape().clone();
    let lines = match inner {
        ..NARROWEST => x.move_axis(axis, place)?.reshape([INFER, length])?,
        _ => x.reshape([INFER, length, inner])?,
    };
    drop(x);
    let (kernel, mut out) =
        (BASIS.kernel("dct_basis", &lines)?, cuda::dirty(lines.shape(), lines.dtype(), lines.device())?);
    let step = SLAB.max(lines.len()) / length;
    for first in (0..length).step_by(step) {
        let inputs = lines.narrow(1, first..length.min(first + step))?;
        let mut basis = cuda::dirty([inputs.shape()[1], length], lines.dtype(), lines.device())?;
        let count = basis.len();
        kernel.launch(Grid::cover(count), (&mut basis, count, length, first, direction == Direction::Inverse))?;
        let store = if first == 0 { Store::Replace } else { Store::Add };
        match inner {
            ..NARROWEST => cuda::gemm(&mut out, &inputs, &basis, store)?,
            _ => cuda::gemm(&mut out, &basis.transpose(0, 1)?, &inputs, store)?,
        }
    }
    out.reshape(shape)?.move_axis(place, axis)
}
