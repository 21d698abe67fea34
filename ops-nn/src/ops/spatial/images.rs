//! How CPU kernels read batches of images with any strides, and hand back their results.

use tensor_core::cpu::simd::prelude::*;
use tensor_core::memory::Buffer;
use tensor_core::ndarray::{ArrayView2, ArrayView5, Axis};
use tensor_core::{Element, Error, ErrorKind, Float, Result, Shape, Tensor, ensure};

use super::window::{AXES, as_volume};

/// Samples × depth × height × width × channels.
pub(super) type Images<'a, T> = ArrayView5<'a, T>;

/// The number of spatial axes of a batch of this shape.
pub(super) fn spatial_rank(shape: &Shape) -> Result<usize> {
    ensure!(
        (3..=2 + AXES).contains(&shape.len()),
        Shape,
        "the input must be samples × channels × one to three spatial axes, got the shape {shape}"
    );
    Ok(shape.len() - 2)
}

/// The sides of a batch of this shape as those of a volume, or an error if one is 0.
pub(super) fn spatial_sides(shape: &Shape) -> Result<[usize; AXES]> {
    spatial_rank(shape)?;
    ensure!(!shape[2..].contains(&0), Shape, "every side must be at least 1, got the shape {shape}");
    Ok(as_volume(&shape[2..], 1))
}

/// The shape of a batch with the last `rank` of these sides, or an error if it is too large.
pub(super) fn batch_shape(leading: [usize; 2], sides: [usize; AXES], rank: usize) -> Result<Shape> {
    let shape: Shape = leading.iter().chain(&sides[AXES - rank..]).copied().collect();
    shape.element_count().map(|_| shape)
}

/// Views a batch as volumes with the channels last. Nothing is copied.
pub(super) fn view<T: Element>(x: &Tensor) -> Result<Images<'_, T>> {
    let mut view = x.as_ndarray()?;
    while view.ndim() < 2 + AXES {
        view.insert_axis_inplace(Axis(2));
    }
    let view: Images<T> = view.into_dimensionality().map_err(|error| Error::new(ErrorKind::Shape, error))?;
    Ok(view.permuted_axes([0, 2, 3, 4, 1]))
}

/// A batch of this shape, whose channels vary fastest in `values`.
pub(super) fn from_channels_last<T: Element>(values: Buffer<T>, shape: &Shape) -> Result<Tensor> {
    let stored: Shape = shape[..1].iter().chain(&shape[2..]).chain(&shape[1..2]).copied().collect();
    Tensor::from_buffer(values, stored)?.move_axis(-1, 1)
}

/// One row of an image: pixels × channels.
#[inline(always)]
pub(super) fn row<T>(images: Images<'_, T>, [sample, depth, height]: [usize; 3]) -> ArrayView2<'_, T> {
    images.index_axis_move(Axis(0), sample).index_axis_move(Axis(0), depth).index_axis_move(Axis(0), height)
}

/// Copies pixels × channels into `out`, where each pixel's channels lie together and pixels start `pitch` apart.
#[inline(always)]
pub(super) fn copy_pixels<S: Simd, T: Float>(simd: S, pixels: ArrayView2<T>, out: &mut [T], pitch: usize) {
    let (lanes, (count, channels)) = (T::Native::<S>::LEN, pixels.dim());
    if let Some(all) = pixels.as_slice().filter(|_| pitch == channels) {
        out[..all.len()].copy_from_slice(all);
    } else if pixels.strides()[1] == 1 && channels >= lanes {
        for index in 0..count {
            let from = pixels.row(index).to_slice().expect("the channels lie together");
            copy_short(simd, from, &mut out[index * pitch..][..channels]);
        }
    } else if pixels.strides()[0] == 1 && count.min(channels) >= lanes {
        // The last square of each axis overlaps its neighbour, so that no edge is left for scalar code.
        for channel in (0..channels).step_by(lanes).map(|channel| channel.min(channels - lanes)) {
            let mut lines: [&[T]; 16] = [&[]; 16];
            for (lane, line) in lines[..lanes].iter_mut().enumerate() {
                *line = pixels.column(channel + lane).to_slice().expect("the pixels lie together");
            }
            for first in (0..count).step_by(lanes).map(|first| first.min(count - lanes)) {
                transpose_square(simd, &lines, first, &mut out[first * pitch + channel..], pitch);
            }
        }
    } else {
        for channel in 0..channels {
            let line = pixels.column(channel);
            for index in 0..count {
                out[index * pitch + channel] = line[index];
            }
        }
    }
}

/// `copy_from_slice` for a few vectors' worth, where a call to `memcpy` would cost more than the copy.
#[inline(always)]
pub(super) fn copy_short<S: Simd, T: Float>(simd: S, from: &[T], to: &mut [T]) {
    let lanes = T::Native::<S>::LEN;
    let Some(last) = to.len().checked_sub(lanes) else { return to.copy_from_slice(from) };
    for start in (0..to.len()).step_by(lanes).map(|start| start.min(last)) {
        T::Native::<S>::from_slice(simd, &from[start..][..lanes]).store_slice(&mut to[start..][..lanes]);
    }
}

/// Interleaving the two halves of n vectors of n lanes, log₂ n times over, transposes them.
#[inline(always)]
fn transpose_square<S: Simd, T: Float>(simd: S, lines: &[&[T]; 16], first: usize, out: &mut [T], pitch: usize) {
    let lanes = T::Native::<S>::LEN;
    let mut square = [T::Native::<S>::splat(simd, T::zero()); 16];
    for lane in 0..lanes {
        square[lane] = T::Native::<S>::from_slice(simd, &lines[lane][first..][..lanes]);
    }
    for _ in 0..lanes.ilog2() {
        let old = square;
        for lane in 0..lanes / 2 {
            (square[2 * lane], square[2 * lane + 1]) = old[lane].interleave(old[lanes / 2 + lane]);
        }
    }
    for lane in 0..lanes {
        square[lane].store_slice(&mut out[lane * pitch..][..lanes]);
    }
}
