//! Two-dimensional wavelet decompositions.

mod cuda;

use std::f64::consts::{FRAC_1_SQRT_2, SQRT_2};

use autograd::{AnyOrderOp, Backward, Forward, One, Saved, Var, apply};
use tensor_core::cpu::{Matrix, parallel};
use tensor_core::memory::Buffer;
use tensor_core::{Float, Result, Tensor, ensure, located, with_float, with_simd};

/// The low-pass and high-pass taps of a symmetric filter bank, from the centre outward.
type Filters = [&'static [f64]; 2];

const CDF_9_7: Filters = [
    &[0.852698679009, 0.377402855613, -0.110624404418, -0.023849465020, 0.037828455507],
    &[0.788485616406, -0.418092273222, -0.040689417609, 0.064538882629],
];
const LE_GALL_5_3: Filters = [&[0.75 * SQRT_2, 0.25 * SQRT_2, -0.125 * SQRT_2], &[FRAC_1_SQRT_2, -0.5 * FRAC_1_SQRT_2]];

/// A wavelet family and the depth of the decomposition. The default is five levels of CDF 9/7.
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct Wavelet {
    filters: Filters,
    levels: usize,
    scale_base: f64,
}

impl Wavelet {
    /// The Cohen–Daubechies–Feauveau 9/7 wavelet, as in lossy JPEG 2000.
    pub fn cdf_9_7(levels: usize) -> Self {
        Self { filters: CDF_9_7, levels, scale_base: 1.0 }
    }

    /// Le Gall's 5/3 wavelet.
    pub fn le_gall_5_3(levels: usize) -> Self {
        Self { filters: LE_GALL_5_3, levels, scale_base: 1.0 }
    }

    /// Multiplies the details of level j, counted from 0 at the finest, by `base`ʲ, and what the last level leaves by
    /// `base` to the number of levels. The default is 1.
    pub fn scale_base(self, base: f64) -> Self {
        Self { scale_base: base, ..self }
    }

    pub(crate) fn ensure_fits(self, [height, width]: [usize; 2]) -> Result<()> {
        let Self { levels, scale_base, .. } = self;
        ensure!(
            scale_base > 0.0 && scale_base.is_finite(),
            Argument,
            "the wavelet's scale base must be finite and positive, got {scale_base}"
        );
        let side = height.min(width);
        ensure!(side > 0, Shape, "the sides of an image must not be empty, got {height}×{width}");
        let most = (usize::BITS - (side - 1).leading_zeros()) as usize;
        ensure!(levels <= most, Argument, "a side of {side} allows at most {most} wavelet levels, got {levels}");
        Ok(())
    }
}

impl Default for Wavelet {
    fn default() -> Self {
        Self::cdf_9_7(5)
    }
}

/// The wavelet coefficients of the images in the last two axes of `x`, packed into the same shape.
///
/// A level replaces each row and each column by its ⌈n/2⌉ lows and then its ⌊n/2⌋ highs, mirroring at the edges, and
/// the next level works on the block of lows. It saves nothing, and has derivatives of every order.
///
/// # Errors
/// If `x` does not hold floats, a side is empty, there are more than ⌈log₂⌉ of the shorter side levels, or the scale
/// base is not finite and positive.
#[located]
pub fn wavelet_transform(x: Var<'_>, wavelet: Wavelet) -> Result<Var<'_>> {
    apply(Decomposition { wavelet, is_transposed: false }, x)
}

/// The filters are not orthogonal, so the transpose that the backward pass needs is not the inverse.
#[derive(Clone, Copy, Saved)]
struct Decomposition {
    #[saved(skip)]
    wavelet: Wavelet,
    is_transposed: bool,
}

impl AnyOrderOp for Decomposition {
    const NAME: &str = "wavelet_transform";
    type In = One;
    type Out = One;
    type Saved = Self;

    fn forward(self, mut x: Tensor, _: &mut Forward) -> Result<(Tensor, Self)> {
        ensure!(x.rank() >= 2, Shape, "there must be at least two axes, got the shape {}", x.shape());
        let sides @ [height, width] = [x.length(-2)?, x.length(-1)?];
        self.wavelet.ensure_fits(sides)?;
        with_float!(x.dtype(), T => if x.is_cuda() {
            cuda::transform(&mut x, self.wavelet.filters, self.levels(), self.wavelet.scale_base, self.is_transposed)
        } else {
            let images = x.as_slice_mut::<T>()?.chunks_mut(height * width);
            let make_scratch = || Buffer::dirty(2 * height * width);
            parallel::try_for_each_with(images, make_scratch, |scratch, image| self.transform(image, sides, scratch))
        })?;
        Ok((x, self))
    }

    fn backward<'t>(saved: Self, cotangent: Var<'t>, _: &mut Backward<'t>) -> Result<Var<'t>> {
        apply(Self { is_transposed: !saved.is_transposed, ..saved }, cotangent)
    }
}

impl Decomposition {
    /// In the order in which they apply.
    fn levels(self) -> impl Iterator<Item = usize> {
        let count = self.wavelet.levels;
        (0..count).map(move |step| if self.is_transposed { count - 1 - step } else { step })
    }

    /// Filtering down the columns vectorises, so the rows are filtered as the columns of a transposed copy.
    fn transform<T: Float>(self, image: &mut [T], sides: [usize; 2], scratch: &mut [T]) -> Result<()> {
        let ((filtered, turned), stride) = (scratch.split_at_mut(image.len()), sides[1]);
        for level in self.levels() {
            let [height, width] = sides.map(|side| side.div_ceil(1 << level));
            if self.is_transposed {
                self.scale_lows(image, stride, [height, width]);
            }
            self.filter_columns(image, stride, [height, width], filtered);
            Matrix::row_major(filtered, [height, width])?.transposed().copy_to(turned, height)?;
            self.filter_columns(turned, height, [width, height], filtered);
            Matrix::row_major(filtered, [width, height])?.transposed().copy_to(image, stride)?;
            if !self.is_transposed {
                self.scale_lows(image, stride, [height, width]);
            }
        }
        Ok(())
    }

    fn scale_lows<T: Float>(self, image: &mut [T], stride: usize, [height, width]: [usize; 2]) {
        let base = T::from_f64(self.wavelet.scale_base);
        for row in image.chunks_mut(stride).take(height.div_ceil(2)) {
            row[..width.div_ceil(2)].iter_mut().for_each(|low| *low *= base);
        }
    }

    /// One pass down columns of at least two elements. Even rows are the centres of lows, and odd rows of highs.
    fn filter_columns<T: Float>(self, from: &[T], stride: usize, [height, width]: [usize; 2], to: &mut [T]) {
        let period = 2 * height as isize - 2;
        to[..height * width].fill(T::zero());
        with_simd!(_ => for centre in 0..height {
            let (taps, coefficient) = (self.wavelet.filters[centre % 2], centre / 2 + centre % 2 * height.div_ceil(2));
            for offset in 1 - taps.len() as isize..taps.len() as isize {
                let wrapped = (centre as isize + offset).rem_euclid(period);
                let (sample, tap) = (wrapped.min(period - wrapped) as usize, T::from_f64(taps[offset.unsigned_abs()]));
                let (input, output) = if self.is_transposed { (coefficient, sample) } else { (sample, coefficient) };
                for (to, &from) in to[output * width..][..width].iter_mut().zip(&from[input * stride..][..width]) {
                    *to += tap * from;
                }
            }
        });
    }
}
