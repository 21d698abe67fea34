//! Eigenvalues and singular values.
//!
//! The gradient through the vectors divides by the gaps between the values. Where two values are equal, their vectors are any
//! two in a plane. A loss that uses neither, or only that plane, still has a gradient, in which the term is 0. For any other
//! the factors do not tell it, and the backward pass is an error.

use tensor_core::{DType, Keep, Result, Tensor, ensure, located};

use super::{or_zeros, transposed};
use crate::{AnyOrderOp, Backward, Fixed, Forward, One, Var, apply};

#[located]
impl Var<'_> {
    /// The eigenvalues and eigenvectors of symmetric matrices, as [`Tensor::eigh`]. The gradient is symmetric and finite, or an
    /// error if the loss tells the vectors of a repeated value apart, or uses them together with that value.
    pub fn eigh(self) -> Result<(Self, Self)> {
        apply(Eigh, self).map(Into::into)
    }

    /// U, S and Vᵀ, as [`Tensor::svd`]. At repeated values the gradient is as for [`Var::eigh`], and a value of 0 counts as
    /// repeated unless the matrix is square.
    pub fn svd(self) -> Result<(Self, Self, Self)> {
        apply(Svd, self).map(Into::into)
    }
}

struct Eigh;

impl AnyOrderOp for Eigh {
    const NAME: &str = "eigh";
    type In = One;
    type Out = Fixed<2>;
    type Saved = [Tensor; 2];

    fn forward(self, a: Tensor, _: &mut Forward) -> Result<([Tensor; 2], [Tensor; 2])> {
        let factors: [Tensor; 2] = a.eigh()?.into();
        Ok((factors.clone(), factors))
    }

    /// dA = V·(diag(dλ) + skew(Vᵀ·dV)/(λⱼ − λᵢ))·Vᵀ, where skew(X) = (X − Xᵀ)/2.
    fn backward<'t>(
        [values, v]: [Tensor; 2],
        [by_values, dv]: [Option<Var<'t>>; 2],
        cx: &mut Backward<'t>,
    ) -> Result<Var<'t>> {
        let (values, v) = (cx.output(0, values)?, cx.output(1, v)?);
        let by_values = or_zeros(by_values, &values)?;
        let mut inner = by_values.clone().diagonal_matrix()?;
        if let Some(dv) = dv.filter(|dv| !dv.value().is_empty()) {
            let spectrum = Spectrum::new(&values, &by_values, dv.value().norm_over(-2)?)?;
            inner = (inner + spectrum.over_gaps(skew(&v, dv)?, -1.0))?;
        }
        v.clone().matmul(inner)?.matmul(transposed(v))
    }
}

struct Svd;

impl AnyOrderOp for Svd {
    const NAME: &str = "svd";
    type In = One;
    type Out = Fixed<3>;
    type Saved = [Tensor; 3];

    fn forward(self, a: Tensor, _: &mut Forward) -> Result<([Tensor; 3], [Tensor; 3])> {
        let factors: [Tensor; 3] = a.svd()?.into();
        Ok((factors.clone(), factors))
    }

    /// With J = skew(Uᵀ·dU) and K = skew(Vᵀ·dV), dA = U·(diag(dS) + (J + K)/(sⱼ − sᵢ) + (J − K)/(sⱼ + sᵢ))·Vᵀ. The part of
    /// dU outside the span of U adds itself times S⁻¹·Vᵀ, and that of dV likewise.
    fn backward<'t>(
        [u, s, v]: [Tensor; 3],
        [du, ds, dv]: [Option<Var<'t>>; 3],
        cx: &mut Backward<'t>,
    ) -> Result<Var<'t>> {
        let (u, s, v) = (cx.output(0, u)?, cx.output(1, s)?, transposed(cx.output(2, v)?)?);
        let ds = or_zeros(ds, &s)?;
        if (du.is_none() && dv.is_none()) || s.value().is_empty() {
            return (u * ds.unsqueeze(-2))?.matmul(transposed(v));
        }
        let (du, dv) = (or_zeros(du, &u)?, or_zeros(dv.map(transposed).transpose()?, &v)?);
        let spectrum = Spectrum::new(&s, &ds, (du.value().norm_over(-2)? + dv.value().norm_over(-2))?)?;
        let (j, k) = (skew(&u, du.clone())?, skew(&v, dv.clone())?);
        let inner =
            (ds.diagonal_matrix()? + spectrum.over_gaps((&j + &k)?, -1.0)? + spectrum.over_gaps((j - k)?, 1.0)?)?;
        let outside = |basis: &Var<'t>, cotangent: Var<'t>| {
            let inside = basis.clone().matmul(transposed(basis.clone())?.matmul(&cotangent))?;
            spectrum.over_values((cotangent - inside)?)
        };
        let mut left = u.clone().matmul(inner)?;
        if u.length(-2)? > s.length(-1)? {
            left = (left + outside(&u, du))?;
        }
        let da = left.matmul(transposed(v.clone()))?;
        if v.length(-2)? > s.length(-1)? { da + u.matmul(transposed(outside(&v, dv)?)) } else { Ok(da) }
    }
}

/// skew(basisᵀ·cotangent).
fn skew<'t>(basis: &Var<'t>, cotangent: Var<'t>) -> Result<Var<'t>> {
    let product = transposed(basis.clone())?.matmul(cotangent)?;
    (product.clone() - transposed(product))? * 0.5
}

struct Spectrum<'t> {
    /// As a row.
    values: Var<'t>,
    /// For each matrix, the largest gap and the largest numerator that may be rounding alone.
    noise: [Tensor; 2],
    /// The mask of the pairs of two values, of which the loss uses both a vector and a value.
    is_entangled: Tensor,
}

impl<'t> Spectrum<'t> {
    /// `by_vectors` holds the sizes of the vectors' cotangents.
    fn new(values: &Var<'t>, by_values: &Var<'t>, by_vectors: Tensor) -> Result<Self> {
        let epsilon = if values.dtype() == DType::F64 { f64::EPSILON } else { f32::EPSILON.into() };
        let share = |sizes: Tensor, share: f64| sizes.abs()?.max_over(Keep(-1))?.unsqueeze(-1)? * share;
        let in_pair = |cotangent: &Tensor| {
            let is_used = cotangent.not_equal(0)?;
            is_used.unsqueeze(-1)? | is_used.unsqueeze(-2)
        };
        let is_other = (!Tensor::eye(values.length(-1)?, DType::Bool)?)?;
        Ok(Self {
            values: values.clone().unsqueeze(-2)?,
            noise: [share(values.value().clone(), 16.0 * epsilon)?, share(by_vectors.clone(), epsilon.sqrt())?],
            is_entangled: ((in_pair(by_values.value())? & in_pair(&by_vectors))? & is_other)?,
        })
    }

    /// Divides element (i, j) by value j plus `sign` times value i.
    fn over_gaps(&self, numerators: Var<'t>, sign: f64) -> Result<Var<'t>> {
        self.divide(numerators, (&self.values + transposed(self.values.clone())? * sign)?, &self.is_entangled)
    }

    /// Divides column j by value j.
    fn over_values(&self, numerators: Var<'t>) -> Result<Var<'t>> {
        self.divide(numerators, self.values.clone(), &Tensor::scalar(false)?)
    }

    fn divide(&self, numerators: Var<'t>, gaps: Var<'t>, is_entangled: &Tensor) -> Result<Var<'t>> {
        let is_closed = gaps.value().clone().abs()?.less_equal(&self.noise[0])?;
        let matters = (numerators.value().clone().abs()?.greater(&self.noise[1])? | is_entangled)?;
        ensure!(
            !(matters & &is_closed)?.any()?.item::<bool>()?,
            Numerical,
            "the loss depends on the vectors of a repeated value, which are not unique; add a little noise to the matrix"
        );
        numerators / gaps.masked_fill(&is_closed, f64::INFINITY)
    }
}
