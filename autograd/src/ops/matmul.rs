//! Products of matrices and vectors.

use tensor_core::{Context, DType, Result, Shape, Tensor, ensure, located};

use super::arithmetic::Factors;
use crate::{AnyOrderOp, Backward, Fixed, Forward, Keeps, One, Operand, Region, Saved, Tiling, Var, apply};

#[located]
impl<'t> Var<'t> {
    /// The matrix product, with batches and vectors as for [`Tensor::matmul`]. It follows
    /// [mixed precision](crate::Tape::mixed_precision).
    pub fn matmul(self, other: impl Operand<'t>) -> Result<Self> {
        let other = other.into_var(&self)?;
        let dtype = self.tape().product_dtype([self.value(), other.value()]).context("matmul")?;
        self.matmul_to(other, dtype)
    }

    /// The matrix product in `dtype`, as [`Tensor::matmul_to`], whatever the tape's precision.
    pub fn matmul_to(self, other: impl Operand<'t>, dtype: DType) -> Result<Self> {
        let other = other.into_var(&self)?;
        apply(Matmul(dtype), [self, other])
    }

    /// The inner product of two vectors of one length.
    pub fn dot(self, other: impl Operand<'t>) -> Result<Self> {
        let other = other.into_var(&self)?;
        let (left, right) = (self.shape(), other.shape());
        ensure!(
            left.len() == 1 && left == right,
            Shape,
            "dot: it takes two vectors of one length, got {left} and {right}"
        );
        (self.widened()? * other).context("dot")?.sum()
    }

    /// The matrix of all products of two vectors' elements.
    pub fn outer(self, other: impl Operand<'t>) -> Result<Self> {
        let other = other.into_var(&self)?;
        let (left, right) = (self.shape(), other.shape());
        ensure!(left.len() == 1 && right.len() == 1, Shape, "outer: it takes two vectors, got {left} and {right}");
        let dtype = Tensor::common_dtype([self.value(), other.value()]).context("outer")?;
        self.unsqueeze(1)?.matmul_to(other.unsqueeze(0), dtype).context("outer")
    }

    /// The sums of the [diagonals](Var::diagonal).
    pub fn trace(self) -> Result<Self> {
        self.diagonal().context("trace")?.sum_over(-1)
    }
}

struct Matmul(DType);

#[derive(Clone, Saved)]
struct MatmulSaved {
    factors: Factors,
    dtypes: [DType; 2],
    is_vector: [bool; 2],
    /// Whether the right factor is a transposed view, as a linear layer's weight is. Its gradient is then made
    /// transposed too, so that the weight's comes out contiguous.
    is_transposed: bool,
}

impl AnyOrderOp for Matmul {
    const NAME: &str = "matmul";
    const TAKES_HALVES: bool = true;
    type In = Fixed<2>;
    type Out = One;
    type Saved = MatmulSaved;

    fn forward(self, [a, b]: [Tensor; 2], cx: &mut Forward) -> Result<(Tensor, MatmulSaved)> {
        let (is_vector, is_transposed) =
            ([a.rank() == 1, b.rank() == 1], matches!(b.strides(), &[.., 1, across] if across > 1));
        let (factors, dtypes) = (Factors::new(cx, &a, &b), [a.dtype(), b.dtype()]);
        Ok((a.matmul_to(&b, self.0)?, MatmulSaved { factors, dtypes, is_vector, is_transposed }))
    }

    /// da = dy·bᵀ and db = aᵀ·dy, once vectors have the axes that the product dropped.
    fn backward<'t>(saved: MatmulSaved, dy: Var<'t>, cx: &mut Backward<'t>) -> Result<[Option<Var<'t>>; 2]> {
        let as_row = |x: Var<'t>| if saved.is_vector[0] { x.unsqueeze(-2) } else { Ok(x) };
        let as_column = |x: Var<'t>| if saved.is_vector[1] { x.unsqueeze(-1) } else { Ok(x) };
        // A GPU has rounded the factors of a product in half precision, and its tensor cores need them so again.
        let rounded = (dy.value().is_cuda() && dy.dtype().is_half()).then_some(dy.dtype());
        let factor = |input, saved| rounded.into_iter().try_fold(cx.input(input, saved)?, Var::to_dtype);
        let (dy, [of_a, of_b]) = (as_row(as_column(dy)?)?, saved.dtypes);
        let da = cx.needs(0).then(|| {
            let b = as_column(factor(1, saved.factors.b)?)?;
            contract(dy.clone().transpose(-1, -2)?, b.transpose(-1, -2)?, &cx.input_shape(0)?, of_a)
        });
        let db = cx.needs(1).then(|| {
            let (a, shape) = (as_row(factor(0, saved.factors.a)?)?, cx.input_shape(1)?);
            if saved.is_transposed || saved.is_vector[1] {
                let mut swapped = shape.clone();
                swapped[shape.len().saturating_sub(2)..].reverse();
                let transposed = contract(dy, a, &swapped, of_b)?;
                if saved.is_vector[1] { Ok(transposed) } else { transposed.transpose(-1, -2) }
            } else {
                contract(a, dy, &shape, of_b)
            }
        });
        Ok([da.transpose()?, db.transpose()?])
    }

    fn tiling(&self, inputs: &[Tensor]) -> Result<Option<Tiling>> {
        let [a, b] = [0, 1].map(|input| inputs[input].shape().clone());
        let ([a_batch @ .., rows, depth], [b_batch @ .., b_rows, columns]) = (&a[..], &b[..]) else { return Ok(None) };
        ensure!(depth == b_rows, Shape, "the shapes {a} and {b} do not multiply");
        let shape: Shape = Shape::from(a_batch).broadcast(b_batch)?.iter().chain([rows, columns]).copied().collect();
        let (last, depth, dtype) = (shape.len() - 1, *depth, self.0);
        let reach = move |region: &mut Region| {
            let (mut of_a, mut of_b) = (region.before_broadcast(&a), region.before_broadcast(&b));
            (of_a[a.len() - 1], of_b[b.len() - 2]) = (0..depth, 0..depth);
            vec![of_a, of_b]
        };
        let tiling = Tiling::by_op(shape, reach, move |_| Ok(Self(dtype))).giving(dtype);
        Ok(Some(tiling.whole_along(last..last + 1).keeping(Keeps::Inputs)))
    }
}

/// leftᵀ·right, summed over batches down to `shape`.
fn contract<'t>(left: Var<'t>, right: Var<'t>, shape: &Shape, dtype: DType) -> Result<Var<'t>> {
    // If the whole batch is summed, it can be part of one product's depth, and no product per item is stored.
    let batch = |x: &Var| Shape::from(&x.shape()[..x.rank() - 2]);
    let is_one_product = shape.len() <= 2 && left.rank() > 2 && batch(&left) == batch(&right);
    let (left, right) = if is_one_product { (left.flatten(0, -2)?, right.flatten(0, -2)?) } else { (left, right) };
    left.transpose(-1, -2)?.matmul_to(right, dtype)?.sum_to(shape)
}
