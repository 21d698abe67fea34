//! The QR factorisation.

use tensor_core::{Result, Tensor, Triangle, located};

use super::{or_zeros, transposed};
use crate::{AnyOrderOp, Backward, Fixed, Forward, One, Var, apply};

#[located]
impl Var<'_> {
    /// Q and R, as [`Tensor::qr`]. The gradient is an error unless the first min(m, n) columns are independent.
    pub fn qr(self) -> Result<(Self, Self)> {
        let Some(&[rows, _]) = self.shape().last_chunk().filter(|[rows, columns]| rows < columns) else {
            return apply(Qr, self).map(Into::into);
        };
        // The first square decides Q.
        let (q, square) = self.clone().narrow(-1, ..rows)?.qr()?;
        let rest = transposed(q.clone())?.matmul_to(self.narrow(-1, rows..), q.dtype())?;
        Ok((q, Var::cat([square, rest], -1)?))
    }
}

/// For matrices that are not wide.
struct Qr;

impl AnyOrderOp for Qr {
    const NAME: &str = "qr";
    type In = One;
    type Out = Fixed<2>;
    type Saved = [Tensor; 2];

    fn forward(self, a: Tensor, _: &mut Forward) -> Result<([Tensor; 2], [Tensor; 2])> {
        let factors: [Tensor; 2] = a.qr()?.into();
        Ok((factors.clone(), factors))
    }

    /// dA = (dQ + Q·S)·R⁻ᵀ, where S is symmetric with the lower triangle of R·dRᵀ − dQᵀ·Q.
    fn backward<'t>([q, r]: [Tensor; 2], [dq, dr]: [Option<Var<'t>>; 2], cx: &mut Backward<'t>) -> Result<Var<'t>> {
        let (q, r) = (cx.output(0, q)?, cx.output(1, r)?);
        let (dq, dr) = (or_zeros(dq, &q)?, or_zeros(dr, &r)?);
        let mixed = (r.clone().matmul(transposed(dr))? - transposed(dq.clone())?.matmul(&q))?;
        let symmetric = (mixed.clone().tril(0)? + transposed(mixed.tril(-1)?))?;
        transposed(r.solve_triangular(transposed((q.matmul(symmetric)? + dq)?), Triangle::Upper)?)
    }
}
