//! Linear systems, determinants and factorisations.

mod qr;
mod spectra;

use tensor_core::{Context, Result, Tensor, Triangle, located};

use super::{saved_for, unbroadcast};
use crate::{AnyOrderOp, Backward, Fixed, Forward, One, Operand, Saved, Var, apply};

#[located]
impl<'t> Var<'t> {
    /// The x with `self · x = right`, as [`Tensor::solve`].
    pub fn solve(self, right: impl Operand<'t>) -> Result<Self> {
        let right = right.into_var(&self)?;
        self.solve_within(right, None)
    }

    /// The same for one half of each matrix, as [`Tensor::solve_triangular`]. The other half's gradient is 0.
    pub fn solve_triangular(self, right: impl Operand<'t>, triangle: Triangle) -> Result<Self> {
        let right = right.into_var(&self)?;
        self.solve_within(right, Some(triangle))
    }

    /// The inverse, as [`Tensor::inverse`].
    pub fn inverse(self) -> Result<Self> {
        let identity = Tensor::eye(self.length(-1).context("inverse")?, self.dtype())?.to_device(self.device())?;
        self.solve(identity).context("inverse")
    }

    /// The lower triangular L with L·Lᵀ = `self`, as [`Tensor::cholesky`]. The gradient is symmetric.
    pub fn cholesky(self) -> Result<Self> {
        apply(Cholesky, self)
    }

    /// The logarithm of the determinant, as [`Tensor::log_determinant`].
    pub fn log_determinant(self) -> Result<Self> {
        let (sign, size) = self.slogdet().context("log_determinant")?;
        size + sign.full_like(0.0)?.masked_fill(&sign.less(0)?, f64::NAN)
    }

    /// The sign of the determinant and the logarithm of its size, as [`Tensor::slogdet`].
    pub fn slogdet(self) -> Result<(Tensor, Self)> {
        apply(Slogdet, self).map(|[sign, size]| (sign.value().clone(), size))
    }

    fn solve_within(self, right: Self, triangle: Option<Triangle>) -> Result<Self> {
        if right.rank() == 1 {
            self.solve_within(right.unsqueeze(1)?, triangle)?.squeeze(-1)
        } else {
            apply(Solve(triangle), [self, right])
        }
    }
}

fn transposed(x: Var<'_>) -> Result<Var<'_>> {
    x.transpose(-1, -2)
}

/// The matrix with these values below, on and above its diagonal, to go with `like`.
fn triangles(like: &Var, values: [f64; 3]) -> Result<Tensor> {
    let side = like.length(-1)?;
    let value = |index: usize| values[((index % side).cmp(&(index / side)) as isize + 1) as usize];
    Tensor::from_fn([side, side], value)?.to_dtype(like.dtype())?.to_device(like.device())
}

#[derive(Clone, Copy, Saved)]
struct Solve(#[saved(skip)] Option<Triangle>);

impl AnyOrderOp for Solve {
    const NAME: &str = "solve";
    type In = Fixed<2>;
    type Out = One;
    /// The matrix and the solution.
    type Saved = (Self, (Tensor, Option<Tensor>));

    fn forward(self, [a, b]: [Tensor; 2], cx: &mut Forward) -> Result<(Tensor, Self::Saved)> {
        let x = self.0.map_or_else(|| a.solve(&b), |triangle| a.solve_triangular(&b, triangle))?;
        Ok((x.clone(), (self, (a, saved_for(cx, 0, &x)))))
    }

    /// db = A⁻ᵀ·dx and dA = −db·xᵀ.
    fn backward<'t>(
        (Self(triangle), (a, x)): Self::Saved,
        dx: Var<'t>,
        cx: &mut Backward<'t>,
    ) -> Result<[Option<Var<'t>>; 2]> {
        let mirrored = triangle.map(|own| if own == Triangle::Lower { Triangle::Upper } else { Triangle::Lower });
        let db = transposed(cx.input(0, a)?)?.solve_within(dx, mirrored)?;
        let da = unbroadcast(cx, 0, || match ((-&db)?.matmul(transposed(cx.output(0, x)?))?, triangle) {
            (whole, None) => Ok(whole),
            (whole, Some(Triangle::Lower)) => whole.tril(0),
            (whole, Some(Triangle::Upper)) => whole.triu(0),
        })?;
        Ok([da, unbroadcast(cx, 1, || Ok(db))?])
    }
}

struct Cholesky;

impl AnyOrderOp for Cholesky {
    const NAME: &str = "cholesky";
    type In = One;
    type Out = One;
    type Saved = Tensor;

    fn forward(self, a: Tensor, _: &mut Forward) -> Result<(Tensor, Tensor)> {
        a.cholesky().map(|lower| (lower.clone(), lower))
    }

    /// dA is the symmetric part of L⁻ᵀ·Φ(Lᵀ·dL)·L⁻¹, where Φ keeps the lower triangle and half of the diagonal.
    fn backward<'t>(lower: Tensor, dl: Var<'t>, cx: &mut Backward<'t>) -> Result<Var<'t>> {
        let upper = transposed(cx.output(0, lower)?)?;
        let middle = (upper.clone().matmul(&dl)? * triangles(&dl, [1.0, 0.5, 0.0]))?;
        let whole = upper
            .clone()
            .solve_triangular(transposed(upper.solve_triangular(middle, Triangle::Upper)?), Triangle::Upper)?;
        (transposed(whole.clone())? + whole)? * 0.5
    }
}

struct Slogdet;

impl AnyOrderOp for Slogdet {
    const NAME: &str = "slogdet";
    type In = One;
    type Out = Fixed<2>;
    type Saved = Tensor;

    fn forward(self, a: Tensor, _: &mut Forward) -> Result<([Tensor; 2], Tensor)> {
        Ok((a.slogdet()?.into(), a))
    }

    /// dA = dy·A⁻ᵀ.
    fn backward<'t>(a: Tensor, [_, dy]: [Option<Var<'t>>; 2], cx: &mut Backward<'t>) -> Result<Var<'t>> {
        transposed(cx.input(0, a)?)?.inverse()? * cx.saved(dy)?.unsqueeze(-1)?.unsqueeze(-1)
    }
}

/// A cotangent, or zeros like the output that has none.
fn or_zeros<'t>(cotangent: Option<Var<'t>>, output: &Var<'t>) -> Result<Var<'t>> {
    cotangent.map_or_else(|| Ok(output.tape().input(output.value().full_like(0.0)?)), Ok)
}
