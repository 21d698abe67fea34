//! Matrix products, by cuBLAS.

use crate::cpu::Store;
use crate::cuda::{self, Gpu};
use crate::shape::merge_axes;
use crate::{Context, DType, Result, Shape, Tensor, bail, ensure, located};

/// `count` products of column-major matrices, in cuBLAS's terms.
#[derive(Clone, Copy)]
#[cfg_attr(not(feature = "cuda-unversioned"), expect(dead_code, reason = "only the driver reads it"))]
pub(in crate::cuda) struct Product {
    /// The dtypes of the factors and of the result.
    pub dtypes: [DType; 2],
    /// The rows and columns of the result, and the depth.
    pub sides: [i32; 3],
    pub count: i32,
    pub left: Matrices,
    pub right: Matrices,
    pub out: Matrices,
    pub adds: bool,
}

/// Evenly spaced matrices. Row-major ones are their own transposes in column-major terms.
#[derive(Clone, Copy)]
#[cfg_attr(not(feature = "cuda-unversioned"), expect(dead_code, reason = "only the driver reads it"))]
pub(in crate::cuda) struct Matrices {
    pub address: u64,
    pub is_transposed: bool,
    pub leading: i32,
    pub stride: i64,
}

impl Matrices {
    /// The matrices in the last two axes of `x`, if cuBLAS can take their strides.
    fn of(x: &Tensor) -> Result<Option<Self>> {
        let (layout, batch_rank) = (x.layout(), x.rank() - 2);
        let stride = match merge_axes(layout.axes().take(batch_rank))[..] {
            [] => 0,
            [(_, stride @ 0..)] => stride as i64,
            _ => return Ok(None),
        };
        let leading = |(lines, spacing): (usize, isize), (length, step): (usize, isize)| {
            let spacing = if lines == 1 { length as isize } else { spacing };
            i32::try_from(spacing).ok().filter(|_| (step == 1 || length == 1) && spacing >= length as isize)
        };
        let (rows, columns, address) = (layout.axis(batch_rank), layout.axis(batch_rank + 1), x.address()?);
        let matrices = |is_transposed, leading| Self { address, is_transposed, leading, stride };
        let plain = leading(rows, columns).map(|leading| matrices(false, leading));
        Ok(plain.or_else(|| Some(matrices(true, leading(columns, rows)?))).filter(|_| address != 0))
    }

    /// Like [`Matrices::of`], from a copy that is left in `copies` if need be.
    fn of_any(x: &Tensor, copies: &mut Vec<Tensor>) -> Result<Self> {
        if let Some(matrices) = Self::of(x)? {
            return Ok(matrices);
        }
        let copy = x.copy()?;
        let Some(matrices) = Self::of(&copy)? else { bail!(Limit, "the shape {} is too large for cuBLAS", x.shape()) };
        copies.push(copy);
        Ok(matrices)
    }
}

/// The most elements of a factor that are widened at once.
const SLAB: usize = 1 << 22;

/// `a · b`, which has this shape and dtype. cuBLAS takes no factors of two dtypes.
pub(crate) fn multiply(a: &Tensor, b: &Tensor, shape: Shape, dtype: DType) -> Result<Tensor> {
    let mut out = cuda::dirty(&shape, dtype, a.device())?;
    if dtype.is_half() || a.dtype() == b.dtype() {
        let common = if dtype.is_half() { dtype } else { a.dtype() };
        return gemm(&mut out, &a.to_dtype(common)?, &b.to_dtype(common)?, Store::Replace).map(|()| out);
    }
    let (depth, halves) = (a.length(-1)?, [a, b].map(|x| if x.dtype().is_half() { x.len() } else { 0 }));
    let step = depth.div_ceil(halves[0].max(halves[1]).div_ceil(SLAB));
    for start in (0..depth).step_by(step) {
        let (terms, store) = (start..depth.min(start + step), if start == 0 { Store::Replace } else { Store::Add });
        gemm(&mut out, &a.narrow(-1, terms.clone())?.widened()?, &b.narrow(-2, terms)?.widened()?, store)?;
    }
    Ok(out)
}

/// Writes or adds `a · b` to `out`, over the last two axes of floats on a CUDA device. The leading axes of `a` and
/// `b` broadcast to those of `out`. Factors in half precision are summed in `f32`, which `out` may be.
///
/// A factor is copied only if neither of its last two axes is dense, or if its matrices are not evenly spaced. `out` is
/// copied first if it is shared or not contiguous.
#[located]
pub fn gemm(out: &mut Tensor, a: &Tensor, b: &Tensor, store: Store) -> Result<()> {
    let mut multiply = || {
        let (dtype, gpu, shape) = (out.dtype(), Gpu::of(out.device())?, out.shape().clone());
        a.ensure_like(b)?;
        if a.dtype().widened() == dtype { out.ensure_same_device(a) } else { out.ensure_like(a) }?;
        ensure!(dtype.is_float(), DType, "the dtype must be bf16, f16, f32 or f64, got {dtype}");
        let (batch, [rows, columns, depth]) = match (&shape[..], &a.shape()[..], &b.shape()[..]) {
            (&[ref batch @ .., rows, columns], &[.., a_rows, depth], &[.., b_rows, b_columns])
                if [a_rows, b_rows, b_columns] == [rows, depth, columns] =>
            {
                (batch, [rows, columns, depth])
            }
            _ => bail!(Shape, "the shapes {} and {} do not multiply to {shape}", a.shape(), b.shape()),
        };
        let with_batch = |sides: [usize; 2]| batch.iter().copied().chain(sides).collect::<Shape>();
        let (a, b) = (a.expand(with_batch([rows, depth]))?, b.expand(with_batch([depth, columns]))?);
        let adds = matches!(store, Store::Add);
        if out.is_empty() || depth == 0 {
            return if adds { Ok(()) } else { out.slice_assign([], 0.0) };
        }
        out.make_unique()?;
        out.forget_tag();
        let narrow = |side: usize| i32::try_from(side).or_else(|_| bail!(Limit, "{side} is too long for cuBLAS"));
        let mut copies = Vec::new();
        // cuBLAS reads row-major matrices as their transposes, and (a·b)ᵀ = bᵀ·aᵀ.
        gpu.multiply(&Product {
            dtypes: [a.dtype(), dtype],
            sides: [narrow(columns)?, narrow(rows)?, narrow(depth)?],
            count: narrow(batch.iter().product())?,
            left: Matrices::of_any(&b, &mut copies)?,
            right: Matrices::of_any(&a, &mut copies)?,
            out: Matrices {
                address: out.address()?,
                is_transposed: false,
                leading: narrow(columns)?,
                stride: (rows * columns) as i64,
            },
            adds,
        })
    };
    multiply().context("gemm")
}
