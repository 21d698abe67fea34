//! Reductions. Each comes for the whole `Var` and, with `_over`, for chosen axes.

use tensor_core::{Axes, Axis, Context, DType, Device, Keep, Reduction, Result, Shape, Tensor, located};

use super::extremes::Extreme;
use super::within_tiles::{FEWEST_TO_FOLD, reducing_within_tiles};
use crate::{AnyOrderOp, Backward, Fold, Forward, Keeps, One, Region, Saved, Tiling, Var, apply};

macro_rules! reductions {
    ($($(#[$doc:meta])+ $whole:ident $over:ident: |$x:ident, $axes:ident| $body:expr;)+) => {
        #[located]
        impl Var<'_> {$(
            $(#[$doc])+
            pub fn $whole(self) -> Result<Self> {
                self.$over(..)
            }

            #[doc = concat!("[`Var::", stringify!($whole), "`] over the given axes.")]
            pub fn $over(self, axes: impl Axes) -> Result<Self> {
                let ($axes, $x) = (axes.reduction(self.shape()).context(stringify!($whole))?, self);
                $body
            }
        )+}
    };
}

reductions! {
    /// The sum. Halves give `f32`, as for the mean and every other statistic.
    sum sum_over: |x, axes| apply(Sum::<false>(axes), x);
    /// The mean. That of no elements is NaN.
    mean mean_over: |x, axes| apply(Sum::<true>(axes), x);
    /// The product. Its derivatives are right also where elements are 0.
    product product_over: |x, axes| product(x.widened()?, &axes);
    /// The largest element. Ties share the gradient.
    max max_over: |x, axes| apply(Extreme::<true>(axes), x);
    /// The smallest element. Ties share the gradient.
    min min_over: |x, axes| apply(Extreme::<false>(axes), x);
    /// The Euclidean norm. Its slope at 0 is 0, where the root of a sum of squares gives NaN.
    norm norm_over: |x, axes| apply(Norm(axes), x);
    /// ln Σ eˣ, without overflow.
    log_sum_exp log_sum_exp_over: |x, axes| apply(LogSumExp(axes), x);
    /// The sample variance, which divides by n − 1.
    variance variance_over: |x, axes| x.variance_with(&axes, 1);
    /// The square root of [`Var::variance`]. Its slope is 0 where all elements are equal.
    std std_over: |x, axes| centred(x, &axes)?.norm_over(&axes)? / (axes.count().saturating_sub(1) as f64).sqrt();
}

#[located]
impl Var<'_> {
    /// The squared deviations from the mean, summed and divided by n − `correction`. NumPy's default is 0.
    pub fn variance_with(self, axes: impl Axes, correction: usize) -> Result<Self> {
        let axes = axes.reduction(self.shape()).context("variance")?;
        centred(self, &axes)?.square()?.sum_over(&axes)? / axes.count().saturating_sub(correction) as f64
    }

    /// Sums over the axes along which `shape` broadcasts to this one's: the transpose of [`Var::expand`].
    #[inline]
    pub fn sum_to(self, shape: impl Into<Shape>) -> Result<Self> {
        let shape = shape.into();
        if shape == *self.shape() { Ok(self) } else { apply(SumTo(shape), self) }
    }

    /// The running sums along `axis`.
    pub fn cumsum(self, axis: impl Axis) -> Result<Self> {
        apply(Cumsum(axis.resolve(self.rank()).context("cumsum")?), self)
    }
}

fn centred<'t>(x: Var<'t>, axes: &Reduction) -> Result<Var<'t>> {
    let mean = x.clone().mean_over(Keep(axes))?;
    x - mean
}

/// Multiplies halves until one element is left. The usual rule divides by each element, and so fails at 0.
fn product<'t>(x: Var<'t>, axes: &Reduction) -> Result<Var<'t>> {
    let (shape, mut count) = (axes.output_shape(), axes.count());
    if count == 0 || !x.wants_gradient() {
        let constant = x.tape().input(x.value().product_over(axes)?);
        // The sum of nothing is 0, and keeps the result on the tape.
        return if x.wants_gradient() { x.sum_over(axes)? + constant } else { Ok(constant) };
    }
    let mut rows = x.permute(axes.axes().chain(axes.other_axes()))?.reshape([count, shape.element_count()?])?;
    while count > 1 {
        let half = count / 2;
        let products = (rows.clone().narrow(0, ..half)? * rows.clone().narrow(0, half..2 * half))?;
        rows = if count % 2 == 0 { products } else { Var::cat([products, rows.narrow(0, 2 * half..)?], 0)? };
        count -= half;
    }
    rows.reshape(shape)
}

struct Sum<const IS_MEAN: bool>(Reduction);

impl<const IS_MEAN: bool> AnyOrderOp for Sum<IS_MEAN> {
    const NAME: &'static str = if IS_MEAN { "mean" } else { "sum" };
    const TAKES_HALVES: bool = true;
    type In = One;
    type Out = One;
    type Saved = Reduction;

    fn forward(self, x: Tensor, _: &mut Forward) -> Result<(Tensor, Reduction)> {
        Ok((if IS_MEAN { x.mean_over(&self.0)? } else { x.sum_over(&self.0)? }, self.0))
    }

    fn backward<'t>(axes: Reduction, dy: Var<'t>, _: &mut Backward<'t>) -> Result<Var<'t>> {
        let share = if IS_MEAN { (dy / axes.count().max(1) as f64)? } else { dy };
        share.reshape(axes.kept_shape())?.expand(axes.input_shape())
    }

    fn tiling(&self, inputs: &[Tensor]) -> Result<Option<Tiling>> {
        let (axes, dtype, device) = (self.0.clone(), inputs[0].dtype().widened(), inputs[0].device());
        if axes.count() < FEWEST_TO_FOLD {
            let tiling =
                reducing_within_tiles(
                    &axes,
                    dtype,
                    |x, axes| if IS_MEAN { x.mean_over(axes) } else { x.sum_over(axes) },
                );
            return Ok(Some(tiling.keeping(Keeps::Nothing)));
        }
        let divisor = if IS_MEAN { axes.count() as f64 } else { 1.0 };
        Ok(Some(Tiling::fold(SumOfTiles { axes, divisor, dtype, device })))
    }
}

/// The sums of the tiles are added in `f64`.
struct SumOfTiles {
    axes: Reduction,
    divisor: f64,
    dtype: DType,
    device: Device,
}

impl Fold for SumOfTiles {
    fn start(&self) -> Result<Vec<Tensor>> {
        Ok(vec![Tensor::zeros_on(self.axes.kept_shape(), DType::F64, self.device)?])
    }

    fn add(&self, totals: &mut [Tensor], tile: Tensor, region: &Region) -> Result<Option<Tensor>> {
        let place = region.before_broadcast(totals[0].shape());
        totals[0].slice_add(place.items(), tile.sum_over(Keep(&self.axes))?.to_dtype(DType::F64)?).map(|()| None)
    }

    fn results(&self, totals: &[Tensor]) -> Result<Vec<Tensor>> {
        Ok(vec![(&totals[0] / self.divisor)?.to_dtype(self.dtype)?.reshape(self.axes.output_shape())?])
    }

    fn gradient(&self, _: &[Tensor], dy: &Tensor, _: Tensor, region: &Region, _: Option<&Tensor>) -> Result<Tensor> {
        (region.of(&dy.reshape(self.axes.kept_shape())?)? / self.divisor)?.expand(region.shape())
    }
}

struct SumTo(Shape);

impl AnyOrderOp for SumTo {
    const NAME: &str = "sum_to";
    const TAKES_HALVES: bool = true;
    type In = One;
    type Out = One;
    type Saved = ();

    fn forward(self, x: Tensor, _: &mut Forward) -> Result<(Tensor, ())> {
        Ok((x.sum_to(self.0)?, ()))
    }

    fn backward<'t>((): (), dy: Var<'t>, cx: &mut Backward<'t>) -> Result<Var<'t>> {
        dy.expand(cx.input_shape(0)?)
    }
}

/// The state of a reduction whose slope depends on its input and its result.
#[derive(Clone, Saved)]
struct Reduced {
    axes: Reduction,
    x: Tensor,
    y: Tensor,
}

impl Reduced {
    fn new(y: Tensor, x: Tensor, axes: Reduction) -> (Tensor, Self) {
        (y.clone(), Self { axes, x, y })
    }

    /// The input, then the result and its cotangent in a shape that broadcasts against the input.
    fn unpack<'t>(self, dy: Var<'t>, cx: &Backward<'t>) -> Result<[Var<'t>; 3]> {
        let kept = self.axes.kept_shape();
        Ok([cx.input(0, self.x)?, cx.output(0, self.y)?.reshape(&kept)?, dy.reshape(kept)?])
    }
}

struct Norm(Reduction);

impl AnyOrderOp for Norm {
    const NAME: &str = "norm";
    const TAKES_HALVES: bool = true;
    type In = One;
    type Out = One;
    type Saved = Reduced;

    fn forward(self, x: Tensor, _: &mut Forward) -> Result<(Tensor, Reduced)> {
        Ok(Reduced::new(x.norm_over(&self.0)?, x, self.0))
    }

    fn backward<'t>(saved: Reduced, dy: Var<'t>, cx: &mut Backward<'t>) -> Result<Var<'t>> {
        let [x, y, dy] = saved.unpack(dy, cx)?;
        let is_zero = y.value().equal(0)?;
        (x / y.masked_fill(&is_zero, f64::INFINITY))? * dy
    }

    fn tiling(&self, inputs: &[Tensor]) -> Result<Option<Tiling>> {
        Ok(Some(reducing_within_tiles(&self.0, inputs[0].dtype().widened(), |x, axes| x.norm_over(axes))))
    }
}

struct LogSumExp(Reduction);

impl AnyOrderOp for LogSumExp {
    const NAME: &str = "log_sum_exp";
    const TAKES_HALVES: bool = true;
    type In = One;
    type Out = One;
    type Saved = Reduced;

    fn forward(self, x: Tensor, _: &mut Forward) -> Result<(Tensor, Reduced)> {
        Ok(Reduced::new(x.log_sum_exp_over(&self.0)?, x, self.0))
    }

    fn backward<'t>(saved: Reduced, dy: Var<'t>, cx: &mut Backward<'t>) -> Result<Var<'t>> {
        let [x, y, dy] = saved.unpack(dy, cx)?;
        (x - y)?.exp()? * dy
    }

    fn tiling(&self, inputs: &[Tensor]) -> Result<Option<Tiling>> {
        Ok(Some(reducing_within_tiles(&self.0, inputs[0].dtype().widened(), |x, axes| x.log_sum_exp_over(axes))))
    }
}

struct Cumsum(usize);

impl AnyOrderOp for Cumsum {
    const NAME: &str = "cumsum";
    const TAKES_HALVES: bool = true;
    type In = One;
    type Out = One;
    type Saved = usize;

    fn forward(self, x: Tensor, _: &mut Forward) -> Result<(Tensor, usize)> {
        Ok((x.cumsum(self.0)?, self.0))
    }

    fn backward<'t>(axis: usize, dy: Var<'t>, _: &mut Backward<'t>) -> Result<Var<'t>> {
        dy.flip(axis)?.cumsum(axis)?.flip(axis)
    }
}
