use tensor_core::{DType, Result, Tensor};

use crate::support::*;

#[track_caller]
fn assert_layout(x: Tensor, want: &str) {
    assert_eq!(x.to_string(), format!("{want}, shape={}, dtype={})", x.shape(), x.dtype()));
}

/// The expected text is that of NumPy's `array2string`.
#[test]
#[rustfmt::skip]
fn values_are_laid_out_and_abridged_as_in_numpy() -> Result<()> {
    assert_layout(vector(&[1.0, 2.5, -3.125]), "\
Tensor([ 1.   ,  2.5  , -3.125]");
    assert_layout(vector(&[1e-5, 1.0, -250.0]), "\
Tensor([ 1.0e-05,  1.0e+00, -2.5e+02]");
    assert_layout(vector(&[f64::NAN, 1.5, f64::NEG_INFINITY]), "\
Tensor([ nan,  1.5, -inf]");
    assert_layout((counting(&[2, 3]) / 3.0)?, "\
Tensor([[0.        , 0.33333333, 0.66666667],
        [1.        , 1.33333333, 1.66666667]]");
    assert_layout((counting(&[3]) / 3.0)?.to_dtype(DType::F32)?, "\
Tensor([0.        , 0.33333334, 0.6666667 ]");
    assert_layout(counting(&[2, 2, 2]).to_dtype(DType::I64)?, "\
Tensor([[[0, 1],
         [2, 3]],

        [[4, 5],
         [6, 7]]]");
    assert_layout(counting(&[40]), "\
Tensor([ 0.,  1.,  2.,  3.,  4.,  5.,  6.,  7.,  8.,  9., 10., 11., 12.,
        13., 14., 15., 16., 17., 18., 19., 20., 21., 22., 23., 24., 25.,
        26., 27., 28., 29., 30., 31., 32., 33., 34., 35., 36., 37., 38.,
        39.]");
    assert_layout(counting(&[2, 30]).to_dtype(DType::I64)?, "\
Tensor([[ 0,  1,  2,  3,  4,  5,  6,  7,  8,  9, 10, 11, 12, 13, 14, 15,
         16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29],
        [30, 31, 32, 33, 34, 35, 36, 37, 38, 39, 40, 41, 42, 43, 44, 45,
         46, 47, 48, 49, 50, 51, 52, 53, 54, 55, 56, 57, 58, 59]]");
    assert_layout(counting(&[40, 40]).to_dtype(DType::I64)?, "\
Tensor([[   0,    1,    2, ...,   37,   38,   39],
        [  40,   41,   42, ...,   77,   78,   79],
        [  80,   81,   82, ...,  117,  118,  119],
        ...,
        [1480, 1481, 1482, ..., 1517, 1518, 1519],
        [1520, 1521, 1522, ..., 1557, 1558, 1559],
        [1560, 1561, 1562, ..., 1597, 1598, 1599]]");
    assert_layout(counting(&[2000]), "\
Tensor([0.000e+00, 1.000e+00, 2.000e+00, ..., 1.997e+03, 1.998e+03,
        1.999e+03]");
    Ok(())
}

#[test]
fn the_type_is_always_named() -> Result<()> {
    assert_eq!(Tensor::scalar(14.0f32)?.to_string(), "Tensor(14., dtype=f32)");
    assert_eq!(format!("{:.2}", Tensor::scalar(1.0f64 / 3.0)?), "Tensor(0.33, dtype=f64)");
    assert_eq!(format!("{:?}", Tensor::zeros([0, 3], DType::Bool)?), "Tensor([], shape=[0, 3], dtype=bool)");
    assert!(Tensor::scalar(1u8)?.expand([2; 30])?.to_string().starts_with("Tensor([...], shape=[2, 2,"));
    Ok(())
}
