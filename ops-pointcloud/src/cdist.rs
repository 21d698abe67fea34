//! The distances between all pairs of points.

use autograd::{Backward, Fixed, Forward, One, Op, Saved, Var, apply};
use tensor_core::cpu::parallel::{self, GRAIN};
use tensor_core::memory::Buffer;
use tensor_core::ndarray::Axis;
use tensor_core::{Context, Float, Result, Tensor, located, with_float, with_simd};

use crate::Distance;
use crate::batch::{Clouds, check_pair};

/// The distance from each point of `x`, `[B, N, D]`, to each of `y`, `[B, M, D]`, in the shape `[B, N, M]`.
///
/// It takes differences, so near points keep their precision and equal ones give exactly 0. Only the clouds are saved. It runs
/// only on the CPU, and has no second derivative. For the nearest alone, [`knn`](crate::knn) needs no matrix.
#[located]
pub fn cdist<'t>(x: Var<'t>, y: Var<'t>, distance: Distance) -> Result<Var<'t>> {
    let (inputs, clouds) = check_pair(x.into(), y.into()).context("cdist")?;
    apply(AllPairs { clouds, distance }, inputs)
}

#[derive(Clone, Saved)]
struct AllPairs {
    clouds: [Clouds; 2],
    #[saved(skip)]
    distance: Distance,
}

impl AllPairs {
    fn distances<T: Float>(&self) -> Result<Tensor> {
        let ([x, y], distance) = (&self.clouds, self.distance);
        let (shape, columns) = (x.shape_of(&[x.size, y.size]), y.values.transpose(-1, -2)?.contiguous()?);
        let (points, columns, width) = (x.values.as_slice::<T>()?, columns.as_slice::<T>()?, y.size.max(1));
        let (mut all, rows) = (Buffer::<T>::zeroed(shape.element_count()?)?, GRAIN.div_ceil(width * x.dimension));
        parallel::for_each(all.chunks_mut(rows * width).enumerate(), |(job, part)| {
            with_simd!(_ => for (sums, row) in part.chunks_mut(width).zip(job * rows..) {
                let axes = columns[row / x.size * width * x.dimension..].chunks(width);
                for (&own, others) in points[row * x.dimension..][..x.dimension].iter().zip(axes) {
                    sums.iter_mut().zip(others).for_each(|(sum, &other)| *sum += distance.term(own - other));
                }
                sums.iter_mut().for_each(|sum| *sum = distance.finish(*sum));
            });
        });
        Tensor::from_buffer(all, shape)
    }

    /// The gradient of one side. `dy` has a row for each of its points.
    fn gradient<T: Float>(&self, side: usize, dy: &Tensor) -> Result<Tensor> {
        let (own, other) = (&self.clouds[side], &self.clouds[1 - side]);
        let dy = if dy.rank() == 2 { dy.unsqueeze(0)? } else { dy.clone() };
        let (dy, points) = (dy.as_ndarray::<T>()?, own.values.as_slice::<T>()?);
        let (mut sums, rows) =
            (Buffer::<f64>::zeroed(points.len())?, GRAIN.div_ceil(other.size.max(1) * own.dimension));
        parallel::try_for_each(sums.chunks_mut(rows * own.dimension).enumerate(), |(job, part)| {
            for (total, row) in part.chunks_mut(own.dimension).zip(job * rows..) {
                let (cloud, point) = (row / own.size, &points[row * own.dimension..][..own.dimension]);
                let weights = dy.view().index_axis_move(Axis(0), cloud).index_axis_move(Axis(0), row % own.size);
                for (partner, weight) in other.cloud::<T>(cloud)?.iter().zip(weights) {
                    self.distance.add_slope(point, partner, weight.as_f64(), total);
                }
            }
            Ok(())
        })?;
        Tensor::from_buffer(sums, own.values.shape())?.to_dtype(T::DTYPE)
    }
}

impl Op for AllPairs {
    const NAME: &str = "cdist";
    const SECOND_DERIVATIVE_ADVICE: &str = "subtract the points with broadcasting, and take `norm_over` the last axis";
    type In = Fixed<2>;
    type Out = One;
    type Saved = Self;

    fn forward(self, [x, _]: [Tensor; 2], _: &mut Forward) -> Result<(Tensor, Self)> {
        Ok((with_float!(x.dtype(), T => self.distances::<T>())?, self))
    }

    fn backward(pairs: Self, dy: Tensor, cx: &mut Backward) -> Result<[Option<Tensor>; 2]> {
        let by = |side, dy: &Tensor| {
            cx.needs(side).then(|| with_float!(dy.dtype(), T => pairs.gradient::<T>(side, dy))).transpose()
        };
        Ok([by(0, &dy)?, by(1, &dy.transpose(-1, -2)?)?])
    }
}
