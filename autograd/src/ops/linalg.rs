//! Solving, the Cholesky factor and the log-determinant.

use tensor_core::{Result, Tensor, located};

use super::{saved_for, unbroadcast};
use crate::{AnyOrderOp, Backward, Fixed, Forward, One, Operand, Var, apply};

#[located]
impl<'t> Var<'t> {
    /// The x with `self · x = right`, as [`Tensor::solve`].
    pub fn solve(self, right: impl Operand<'t>) -> Result<Self> {
        let right = right.into_var(&self)?;
        if right.rank() == 1 { self.solve(right.unsqueeze(1)?)?.squeeze(-1) } else { apply(Solve, [self, right]) }
    }

    /// The lower triangular L with L·Lᵀ = `self`, as [`Tensor::cholesky`]. The gradient is symmetric.
    pub fn cholesky(self) -> Result<Self> {
        apply(Cholesky, self)
    }

    /// The logarithm of the determinant, as [`Tensor::log_determinant`].
    pub fn log_determinant(self) -> Result<Self> {
        apply(LogDeterminant, self)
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

struct Solve;

impl AnyOrderOp for Solve {
    const NAME: &str = "solve";
    type In = Fixed<2>;
    type Out = One;
    /// The matrix and the solution.
    type Saved = (Tensor, Option<Tensor>);

    fn forward(self, [a, b]: [Tensor; 2], cx: &mut Forward) -> Result<(Tensor, Self::Saved)> {
        let x = a.solve(&b)?;
        Ok((x.clone(), (a, saved_for(cx, 0, &x))))
    }

    /// db = A⁻ᵀ·dx and dA = −db·xᵀ.
    fn backward<'t>((a, x): Self::Saved, dx: Var<'t>, cx: &mut Backward<'t>) -> Result<[Option<Var<'t>>; 2]> {
        let db = transposed(cx.input(0, a)?)?.solve(dx)?;
        let da = unbroadcast(cx, 0, || (-&db)?.matmul(transposed(cx.output(0, x)?)))?;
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
        let whole = upper.clone().solve(transposed(upper.solve(middle)?))?;
        (transposed(whole.clone())? + whole)? * 0.5
    }
}

struct LogDeterminant;

impl AnyOrderOp for LogDeterminant {
    const NAME: &str = "log_determinant";
    type In = One;
    type Out = One;
    type Saved = Tensor;

    fn forward(self, a: Tensor, _: &mut Forward) -> Result<(Tensor, Tensor)> {
        Ok((a.log_determinant()?, a))
    }

    /// dA = dy·A⁻ᵀ.
    fn backward<'t>(a: Tensor, dy: Var<'t>, cx: &mut Backward<'t>) -> Result<Var<'t>> {
        let a = cx.input(0, a)?;
        let identity = triangles(&a, [0.0, 1.0, 0.0])?;
        transposed(a)?.solve(identity)? * dy.unsqueeze(-1)?.unsqueeze(-1)
    }
}
