//! Every basic op: its values against its namesake on `Tensor`, whose own tests have the independent oracles, and its
//! rule against finite differences to the third order.

use autograd::check::{GradientCheck, sweep_op_allocations};
use autograd::{Combine, Context, ErrorKind, Result, Tape, Tensor, Var, einsum};
use tensor_core::{DType, Device, INFER, Keep, NewAxis, Order, Padding, Triangle, s};

use crate::support::*;

pub(crate) type OnVars = for<'t> fn([Var<'t>; 2]) -> Result<Var<'t>>;
type OnTensors = fn([Tensor; 2]) -> Result<Tensor>;

/// One expression of `a` [2, 3, 4] and `b` [3, 1], both positive, compiled for `Var`s and for tensors.
macro_rules! cases {
    (|$a:ident, $b:ident| $($body:expr,)+) => {
        [$((
            stringify!($body),
            (|[$a, $b]| $body) as OnVars,
            (|[$a, $b]| $body) as OnTensors,
        )),+]
    };
}

fn indices(shape: &[usize], length: i64) -> Result<Tensor> {
    tensor_core::RandomStream::new(0).integers(shape, 0..length)
}

fn mask(shape: &[usize], device: Device) -> Result<Tensor> {
    indices(shape, 2)?.equal(1)?.to_device(device)
}

/// A matrix with this diagonal, which keeps a spectrum apart.
fn eye_times(diagonal: &[f64], columns: usize) -> Result<Tensor> {
    Tensor::eye(columns, DType::F64)?.narrow(0, ..diagonal.len())? * Tensor::from_slice(diagonal, [diagonal.len(), 1])
}

#[allow(unused_variables, clippy::needless_borrows_for_generic_args, reason = "the cases share one form")]
#[rustfmt::skip]
fn cases() -> Vec<(&'static str, OnVars, OnTensors)> {
    cases![|a, b|
        a + b, a - b, b * a, a / b, b / a, &a * &a, -a, 2.0 / (a - 3)?,
        a.pow(b), a.pow(3), b.pow(-0.5), a.log_add_exp(b), a.maximum(b), a.minimum(b), a.clamp(0.7, 1.4),
        (a - 1)?.abs(), (a - 1)?.sign(), a.floor(), a.round(), a.square(), a.recip(), a.sqrt(), a.exp(), a.exp_m1(), a.ln(),
        a.ln_1p(), a.tanh(), a.sigmoid(), a.sin(), a.cos(), a.atan(), a.erf(), a.ln_gamma(), (a - 7.3)?.exp()?.ln_1p(),
        a.polygamma(1), a.keep_where(&mask(&[3, 4], b.device())?, b), a.masked_fill(&mask(&[4], b.device())?, 2.0),
        a.rsqrt(), (a - 1)?.tan(), (a - 1)?.asin(), (a - 1)?.acos(), (a - 1)?.atanh(), a.ceil(), (a - 1)?.atan2((b - 1)?),
        (a * 3)?.remainder(-b), a.nan_to_num_with(2.0, 3.0, 4.0),
        a.roll(2, -5), a.tril(1), a.triu(-1), Ok(a.unbind(1)?.remove(2)), a.unfold(2, 2, 1), a.unfold(-1, 3, 2),
        a.repeat_interleave(1, &indices(&[3], 4)?), a.index_by(1, &[&indices(&[2, 1], 3)?, &(indices(&[5], 4)? - 4)?]),
        a.cumprod(1), a.recurrence(1, &b, 0.5), a.median_over([1, 2]), Ok(a.median_with_indices(2)?.0), a.quantile(2, 0.3),
        a.pad(&[[1, 2], [5, 0]], Padding::Circular),
        a.sum(), a.sum_over([0, 2]), a.mean_over(Keep(-1)), a.product_over(1), a.product_over(Keep([0, 1])), a.max_over(1),
        a.min(), a.norm_over(-1), a.log_sum_exp_over(1..), a.variance_over(0), a.variance_with(.., 0), a.std_over(Keep(1)),
        a.cumsum(1), a.sum_to([3, 1]),
        a.reshape([4, INFER]), a.flatten(0, 1), b.squeeze(1), b.unsqueeze(-2), a.permute([1, 2, 0]), a.transpose(0, -1),
        a.move_axis(-1, 0), b.expand([2, 3, 5]), b.repeat([2, 2, 3]), a.flip([0, 2]), a.transpose(0, 1)?.contiguous(),
        a.slice(s![-1, NewAxis, ..;2, 1..;-1]), a.slice(s![0, 0, 0]), a.narrow(2, 1..3), a.select(1, 2),
        Ok(a.chunk(2, 3)?.remove(1)), Ok(a.split(1, &[1, 2])?.remove(1)), a.diagonal(), a.diagonal_matrix(), a.trace(),
        a.pad(&[[1, 0], [2, 3]], Padding::Constant(1.5)), a.pad(&[[1, 2], [3, 0]], Padding::Reflect),
        a.pad(&[[0, 2], [5, 1]], Padding::Replicate),
        a.index_select(1, &indices(&[2, 3], 3)?), a.gather(-1, &indices(&[2, 2, 6], 4)?), a.masked_select(&mask(&[2, 3], b.device())?),
        a.index_add(1, &indices(&[3], 3)?, &b.expand([2, 3, 4])?), a.scatter_add(1, &indices(&[1, 3, 1], 3)?, &b.unsqueeze(0)?),
        Ok(a.sort(1, Order::Descending)?.0), Ok(a.top_k(2, 2, Order::Ascending)?.0), Ok(a.max_with_indices(1)?.0),
        Ok(a.min_with_indices(-1)?.0),
        a.transpose(1, 2)?.matmul(&b), b.transpose(0, 1)?.matmul(&a), a.clone().matmul(&a.transpose(1, 2)?),
        a.clone().matmul(&a.select(0, 1)?.transpose(0, 1)?), b.squeeze(1)?.matmul(&a), a.transpose(1, 2)?.matmul(&b.squeeze(1)?),
        a.clone().unsqueeze(1)?.matmul(&a.transpose(1, 2)?), a.slice(s![0, .., 0])?.matmul(&b.squeeze(1)?),
        a.slice(s![0, .., 0])?.dot(&b.squeeze(1)?), a.slice(s![0, 0])?.outer(&b.squeeze(1)?),
        (a.narrow(2, ..3)? + (Tensor::eye(3, DType::F64)? * 4))?.solve(&b),
        (a.narrow(2, ..3)? + (Tensor::eye(3, DType::F64)? * 4))?.solve(&b.squeeze(1)?),
        (a.narrow(2, ..3)? + (Tensor::eye(3, DType::F64)? * 4))?.log_determinant(),
        (a.clone().matmul(&a.transpose(1, 2)?)? + Tensor::eye(3, DType::F64))?.cholesky(),
        (a.narrow(2, ..3)? + (Tensor::eye(3, DType::F64)? * 4))?.inverse(),
        Ok((a.narrow(2, ..3)? - (Tensor::eye(3, DType::F64)? * 5))?.slogdet()?.1),
        (a.narrow(2, ..3)? + Tensor::eye(3, DType::F64))?.solve_triangular(&b, Triangle::Upper),
        Ok((a + (Tensor::eye(4, DType::F64)?.narrow(0, ..3)? * 3))?.qr()?.1),
        Ok((a + (Tensor::eye(4, DType::F64)?.narrow(0, ..3)? * 3))?.transpose(1, 2)?.qr()?.0),
        (a.clone().matmul(&a.transpose(1, 2)?)? + eye_times(&[9.0, 20.0, 40.0], 3))?.eigh().and_then(|(values, v)| v * values.unsqueeze(1)),
        (a + eye_times(&[2.0, 5.0, 9.0], 4))?.svd().and_then(|(u, s, v)| (u * s.unsqueeze(1)?.sqrt())?.matmul(&v.square()?)),
    ]
    .into()
}

pub(crate) fn inputs() -> [Tensor; 2] {
    [(0, &[2, 3, 4][..]), (1, &[3, 1])].map(|(seed, shape)| normal(seed, shape).map(|x| 1.1 + 0.6 * x.tanh()).unwrap())
}

/// Ops whose namesake on `Tensor` has another signature.
const OTHERS: [(&str, OnVars); 13] = [
    ("einsum", |[a, b]| einsum("bij,ik,bil->kjl", [a.clone(), b, a])),
    ("einsum of a diagonal", |[a, b]| einsum("...ii,ik", [a.narrow(2, 1..)?, b])),
    ("scattered mean", |[a, b]| {
        b.expand([2, 3, 4])?.scatter_reduce(1, &indices(&[2, 3, 4], 3)?, a, Combine::Mean, true)
    }),
    ("scattered max", |[a, b]| b.expand([2, 3, 4])?.scatter_reduce(1, &indices(&[2, 3, 4], 3)?, a, Combine::Max, true)),
    ("scattered min", |[a, b]| {
        b.expand([2, 3, 4])?.scatter_reduce(1, &indices(&[2, 3, 4], 3)?, a, Combine::Min, false)
    }),
    ("p_norm", |[a, b]| (a - 1)?.p_norm_over(-1, 3.5)? * b.p_norm_over(.., -0.5)),
    ("normalize", |[a, _]| a.normalize(1)),
    ("cosine_similarity", |[a, b]| a.cosine_similarity(b, 1)),
    ("cross", |[a, b]| a.cross(b.unsqueeze(0), 1)),
    ("cat", |[a, b]| Var::cat([a.select(0, 0)?, b.clone(), b], 1)),
    ("stack", |[a, b]| Var::stack([a.slice(s![0, .., ..1])?, b], 1)),
    ("slice_assign", |[a, b]| a.slice_assign(s![.., .., 1..3], b)),
    ("slice_add", |[a, b]| a.slice_add(s![1, .., ..;-2], b)),
];

pub(crate) fn all_on_vars() -> impl Iterator<Item = (&'static str, OnVars)> {
    cases().into_iter().map(|(name, on_vars, _)| (name, on_vars)).chain(OTHERS)
}

#[test]
fn values_are_those_of_the_tensor_ops_also_with_nan() -> Result<()> {
    let mut with_nan = inputs();
    with_nan[0].slice_assign(s![1, 1, 1], f64::NAN)?;
    for inputs in [inputs(), with_nan] {
        for (name, on_vars, on_tensors) in cases() {
            let (tape, want) = (Tape::new(), on_tensors(inputs.clone()).context(name)?);
            let got = on_vars(inputs.clone().map(|input| tape.watch(input))).context(name)?;
            assert_eq!(got.shape(), want.shape(), "{name}");
            assert_values(got.detach(), &want.to_vec::<f64>()?);
            assert!(!got.sum()?.backward().context(name)?.is_empty(), "{name}");
        }
    }
    Ok(())
}

#[test]
fn rules_match_finite_differences_to_the_third_order() -> Result<()> {
    all_on_vars().try_for_each(|(name, op)| GradientCheck::new().order(3).run(inputs(), op).context(name))
}

#[test]
fn an_empty_batch_gives_empty_or_zero_gradients() -> Result<()> {
    let [a, b] = inputs();
    let inputs = [a.narrow(0, ..0)?, b];
    for (name, on_vars, on_tensors) in cases() {
        let tape = Tape::new();
        let [a, b] = inputs.clone().map(|input| tape.watch(input));
        let result = on_vars([a.clone(), b]);
        assert_eq!(result.is_ok(), on_tensors(inputs.clone()).is_ok(), "{name}");
        if let Ok(y) = result {
            let gradients = y.sum()?.backward().context(name)?;
            assert!(gradients.get(&a).is_none_or(|gradient| gradient.shape() == [0, 3, 4]), "{name}");
        }
    }
    Ok(())
}

#[test]
fn running_out_of_memory_is_an_error_in_every_op() -> Result<()> {
    all_on_vars().try_for_each(|(name, op)| sweep_op_allocations(inputs(), op).map(drop).context(name))
}

#[test]
fn slopes_at_kinks_follow_pytorch() {
    let infinity = f64::INFINITY;
    assert_values(slope(&[-2.0, 0.0, 3.0], |x| x.abs()), &[-1.0, 0.0, 1.0]);
    assert_values(slope(&[0.0, 4.0], |x| x.sqrt()), &[infinity, 0.25]);
    assert_values(slope(&[-1.0, 0.0, 0.5, 1.0], |x| x.clamp(0.0, 1.0)), &[0.0, 0.0, 1.0, 0.0]);
    assert_values(slope(&[0.0, 1.0, 2.0], |x| x.maximum(1)), &[0.0, 0.5, 1.0]);
    assert_values(slope(&[0.0, 1.0, 2.0], |x| x.minimum(1)), &[1.0, 0.5, 0.0]);
    assert_values(slope(&[3.0, 1.0, 3.0], |x| x.max()), &[0.5, 0.0, 0.5]);
    assert_values(slope(&[3.0, 1.0, 3.0], |x| Ok(x.max_with_indices(0)?.0)), &[1.0, 0.0, 0.0]);
    assert_values(slope(&[3.0, f64::NAN], |x| x.min()), &[0.0, 1.0]);
    assert_values(slope(&[2.0, 0.0, 3.0], |x| x.product()), &[0.0, 6.0, 0.0]);
    assert_values(slope(&[0.0, 0.0, 3.0], |x| x.product()), &[0.0; 3]);
    assert_values(slope(&[0.0, 0.0], |x| x.norm()), &[0.0; 2]);
    assert_values(slope(&[0.0, 0.0], |x| x.square()?.sum()?.sqrt()), &[f64::NAN; 2]);
    assert_values(slope(&[2.0, 2.0], |x| x.std()), &[0.0; 2]);
    assert_values(slope(&[0.0], |x| x.pow(0)), &[0.0]);
    assert_values(slope(&[2.0], |x| x.tape().input(vector(&[0.0])).pow(x)), &[0.0]);
    assert_values(slope(&[-1.0, 4.0], |x| x.clone().sqrt()?.keep_where(&x.value().greater(0)?, x)), &[f64::NAN, 0.25]);
    assert_values(slope(&[1.0, 2.0], |x| x.gather(0, &Tensor::from_vec(vec![1i64, 1, 1], [3])?)), &[0.0, 3.0]);
    assert_values(slope(&[0.3, 1.6], |x| (x.clone().round()? - &x)?.stop_gradient() + x), &[1.0; 2]);
    assert_values(slope(&[1.5], |x| x.to_dtype(DType::F32)?.square()), &[3.0]);
    assert_values(slope(&[2.0, 0.0, 3.0], |x| x.cumprod(0)), &[1.0, 8.0, 0.0]);
    assert_values(slope(&[2.0, 2.0, 3.0], |x| x.median()), &[0.5, 0.5, 0.0]);
    assert_values(slope(&[f64::NAN, infinity, 1.0], |x| x.nan_to_num()), &[0.0, 0.0, 1.0]);
    assert_values(slope(&[0.0], |x| x.clone().atan2(x)), &[0.0]);
    assert_values(slope(&[0.0, 2.0], |x| x.p_norm_over(0, 0.5)), &[0.0, 1.0]);
}

#[test]
fn at_repeated_values_a_gradient_is_finite_or_an_error() -> Result<()> {
    let (matrix, weights) = (eye_times(&[2.0, 2.0, 5.0], 3)?, normal(0, &[3, 3]));
    let of_plane: [for<'t> fn(Var<'t>) -> Result<Var<'t>>; 3] = [
        |x| (x.clone().transpose(0, 1)? + x)?.eigh()?.0.square()?.sum(),
        |x| (x.clone().transpose(0, 1)? + x)?.eigh()?.1.select(1, 2),
        |x| x.svd().and_then(|(u, _, v)| u.matmul(v)),
    ];
    for function in of_plane {
        GradientCheck::new().run([matrix.clone()], |[x]| function(x))?;
    }
    let tapes = [Tape::new(), Tape::new()];
    for vectors in [tapes[0].watch(matrix.clone()).eigh()?.1, tapes[1].watch(matrix).svd()?.0] {
        assert_error((vectors * &weights)?.sum()?.backward(), ErrorKind::Numerical, "repeated value");
    }
    Ok(())
}

#[test]
fn einsum_names_what_is_wrong() {
    let tape = Tape::new();
    let cases =
        [("ij,jk", "2"), ("i", "axes"), ("ij->k", "k"), ("ij->ii", "i"), ("ii", "3"), ("i1", "1"), ("......", ".")];
    for (equation, part) in cases {
        let message = einsum(equation, [tape.input(normal(0, &[2, 3]))]).unwrap_err().to_string();
        assert!(message.starts_with("einsum") && message.contains(part), "{message}");
    }
}

#[test]
fn written_slices_have_their_values() {
    let tape = Tape::new();
    let x = tape.watch(vector(&[1.0, 2.0, 3.0]));
    assert_values(x.clone().slice_assign(s![1..], 0).and_then(|y| y.detach()), &[1.0, 0.0, 0.0]);
    assert_values(x.clone().slice_add(s![..;2], 1).and_then(|y| y.detach()), &[2.0, 2.0, 4.0]);
    assert_values(Var::stack([x.clone(), x], 1).and_then(|y| y.detach()), &[1.0, 1.0, 2.0, 2.0, 3.0, 3.0]);
}

#[test]
fn the_slope_of_a_quotient_overflows_only_if_it_must() -> Result<()> {
    // The dividend, the divisor and the cotangent.
    let cases: [[f32; 3]; 5] =
        [[0.0, 1.8e-40, 1.0], [1e-42, 1.8e-40, 1e-3], [1.0, 1e-30, 1e-30], [1e30, 1e10, 1e20], [1e38, 1e20, 1e-30]];
    for [a, b, dy] in cases {
        let tape = Tape::new();
        let divisor = tape.watch(Tensor::scalar(b)?);
        let got: f64 = (Tensor::scalar(a)? / &divisor)?.vjp(dy, &[&divisor])?[0].item()?;
        let want = -f64::from(dy) * f64::from(a) / f64::from(b).powi(2);
        assert!((got - want).abs() <= 1e-6 * want.abs(), "{a} / {b} with the cotangent {dy}: got {got}, want {want}");
    }
    assert_values(slope(&[1e-320], |b| 0.0 / b), &[0.0]);
    assert_values(slope(&[1e-200], |b| b.recip()? * 0.0), &[0.0]);
    Ok(())
}

#[test]
fn the_gradients_of_many_reads_of_one_element_add_up_in_f32() -> Result<()> {
    let indices = Tensor::zeros([1 << 20], tensor_core::DType::I64)?;
    for is_gather in [true, false] {
        let tape = Tape::new();
        let x = tape.watch(Tensor::from_vec(vec![1.0f32, 2.0], [2])?);
        let read = if is_gather { x.clone().gather(0, &indices) } else { x.clone().index_select(0, &indices) };
        assert_values((read?.sum()? * 0.1)?.backward()?.of(&x), &[f64::from(0.1f32) * f64::from(1 << 20), 0.0]);
    }
    Ok(())
}
