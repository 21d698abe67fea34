//! Bad input names the op, the rule and what was received.

use tensor_core::ErrorKind::{Argument, DType as WrongDType, Index, Limit, Shape};
use tensor_core::{DType, Device, Error, ErrorKind, INFER, Order, Padding, RandomStream, Result, Tensor, s};

use crate::support::*;

#[test]
fn bad_arguments_are_errors_that_name_the_cause() -> Result<()> {
    let (x, huge) = (counting(&[2, 3]), usize::MAX - 1);
    let (single, whole) = (x.to_dtype(DType::F32)?, x.to_dtype(DType::I64)?);
    let tall = Tensor::scalar(0.0f64)?.expand([1 << 27, 1])?;
    let cases: Vec<(Result<Tensor>, ErrorKind, &str)> = vec![
        (&x + counting(&[4]), Shape, "add: the shapes [2, 3] and [4] do not broadcast"),
        (&x * &single, WrongDType, "mul: the dtypes must be equal, got f64 and f32"),
        (&whole / 2, WrongDType, "div: the dtype must be f32 or f64, got i64"),
        (&whole + 0.5, Argument, "i64 cannot hold the number 0.5"),
        (whole.clone().exp(), WrongDType, "exp: the dtype must be f32 or f64, got i64"),
        (x.keep_where(&x, 0), WrongDType, "keep_where: the mask: the dtype must be bool, got f64"),
        (x.clone().clamp(1.0, f64::NAN), Argument, "clamp: the lower bound"),
        (vector(&[f64::NAN]).to_dtype(DType::I64), Argument, "to_dtype: the value NaN does not fit in i64"),
        (vector(&[2f64.powi(63)]).to_dtype(DType::I64), Argument, "does not fit in i64"),
        ((-&whole)?.to_dtype(DType::U32), Argument, "does not fit in u32"),
        (
            x.matmul(&x),
            Shape,
            "matmul: the columns on the left must be as many as the rows on the right, got the shapes [2, 3] and [2, 3]",
        ),
        (counting(&[2, 1, 1]).matmul(&counting(&[3, 1, 1])), Shape, "matmul: [2, 1, 1] by [3, 1, 1]"),
        (x.sum()?.matmul(&x), Shape, "got the shapes [] and [2, 3]"),
        (x.sum_over(2), Shape, "sum: axis 2 is out of range for 2 axes"),
        (x.sum_over([1, -1]), Shape, "axis 1 of the shape [2, 3] is named twice"),
        (counting(&[0, 2]).max_over(0), Shape, "max: a reduced axis of the shape [0, 2] is empty"),
        (x.reshape([4]), Shape, "reshape: the shape [2, 3] has 6 elements, but [4] has 4"),
        (x.reshape([4, INFER]), Shape, "reshape: no one length"),
        (x.permute([0, 0]), Shape, "permute: the order must name each axis"),
        (x.squeeze(0), Shape, "squeeze: axis 0 of the shape [2, 3] is not 1 long"),
        (x.expand([3, 3]), Shape, "expand: the shape [2, 3] does not broadcast to [3, 3]"),
        (x.slice(s![2]), Index, "slice: 2 is not within axis 0 of the shape [2, 3]"),
        (x.slice(s![.., isize::MIN..]), Index, "is not within axis 1"),
        (x.slice(s![.., .., ..]), Shape, "3 axes were sliced"),
        (x.narrow(1, 1..huge), Index, "narrow: 1.."),
        (x.select(0, usize::MAX), Index, "select: "),
        (
            x.index_select(0, &Tensor::scalar(-1i64)?),
            Index,
            "index_select: the index -1 is out of range for the length 2",
        ),
        (x.gather(0, &x), WrongDType, "gather: indices must be integers, got f64"),
        (x.top_k_indices(1, 4, Order::Ascending), Argument, "top_k: k = 4"),
        (x.pad(&[[3, 0]], Padding::Reflect), Shape, "pad: cannot reflect 3 and 0 elements of 3"),
        (
            Tensor::cat(&[&x, &counting(&[3, 2])], 0),
            Shape,
            "cat: the shapes may differ only along axis 0, got [2, 3] and [3, 2]",
        ),
        (Tensor::cat(&[&x; 0], 0), Argument, "cat: there must be at least one tensor"),
        (Tensor::from_vec(vec![1u8], [2]), Shape, "from_vec: the shape [2] holds 2 values, got 1"),
        (Tensor::arange(0.0, 1.0, 0.0, DType::F32), Argument, "arange: "),
        (Tensor::arange(0.0, 300.0, 1.0, DType::U8), Argument, "does not fit in u8"),
        (Tensor::zeros([huge, huge], DType::F32), Limit, "zeros: the shape"),
        (Tensor::zeros([0, huge, huge], DType::F32), Limit, "too large"),
        (Tensor::zeros([1; 33], DType::F32), Limit, "at most 32 axes, got 33"),
        (Tensor::eye(huge, DType::F32), Limit, "eye: "),
        (Tensor::arange(0.0, 1e300, 1.0, DType::F64), Limit, "arange: "),
        (RandomStream::new(0).normal([huge], DType::F32), Limit, "normal: "),
        (&tall + tall.transpose(0, 1), Limit, "add: the shape [134217728, 134217728] is too large"),
        (tall.matmul(&tall.transpose(0, 1)?), Limit, "matmul: "),
        (x.repeat([huge, huge]), Limit, "repeat: "),
        (x.pad(&[[huge, huge]], Padding::Replicate), Limit, "pad: "),
    ];
    for (result, kind, cause) in cases {
        let error = result.expect_err(cause);
        assert!(error.kind() == kind && error.to_string().contains(cause), "want {kind:?} and {cause:?}, got {error}");
    }
    assert!(x.item::<f64>().is_err() && x.to_vec::<f32>().is_err() && x.transpose(0, 1)?.as_slice::<f64>().is_err());
    assert_eq!("tpu".parse::<Device>().unwrap_err().kind(), ErrorKind::Device);
    Ok(())
}

#[test]
fn an_error_keeps_its_cause_and_names_each_place_once() {
    let error = Error::from(std::io::Error::other("full")).context("save").context("save").context("model");
    assert_eq!(error.to_string(), "model: save: full");
    assert_eq!(
        Error::new(ErrorKind::Shape, "odd").in_layer(0, false).in_layer(0, false).in_layer(2, true).to_string(),
        "layer 2.0: layer 0: odd"
    );
    assert!(error.kind() == ErrorKind::Io && error.downcast_ref::<std::io::Error>().is_some());
}
