use tensor_core::{DType, ErrorKind, RandomStream, Result, Tensor};

use crate::support::*;

fn matrix(values: [f64; 4]) -> Tensor {
    Tensor::from_slice(&values, [2, 2]).unwrap()
}

#[test]
fn factorisations_give_the_matrix_back() -> Result<()> {
    let random = &mut RandomStream::new(1);
    let (a, right) = (random.normal([2, 1, 5, 5], DType::F64)?.transpose(-1, -2)?, strided(random, &[3, 5, 2])?);
    assert_near(&a.matmul(&a.solve(&right)?)?, array(&right.expand([2, 3, 5, 2])?).view(), 1e-11);

    let positive = (a.matmul(&a.transpose(-1, -2)?)? + Tensor::eye(5, DType::F64))?;
    let lower = positive.cholesky()?;
    assert_near(&lower.matmul(&lower.transpose(-1, -2)?)?, array(&positive).view(), 1e-13);
    assert_near(&positive.log_determinant()?, array(&(lower.diagonal()?.ln()?.sum_over(-1)? * 2)?).view(), 1e-13);
    Ok(())
}

#[test]
fn small_cases_match_hand_calculation() -> Result<()> {
    assert_values(matrix([0.0, 2.0, 4.0, 0.0]).solve(&vector(&[2.0, 8.0])), &[2.0, 1.0]);
    assert_values(matrix([4.0, 2.0, 2.0, 10.0]).to_dtype(DType::F32)?.cholesky(), &[2.0, 0.0, 1.0, 3.0]);
    assert_values(matrix([0.0, -2.0, 4.0, 0.0]).log_determinant(), &[8f64.ln()]);
    assert_values(matrix([0.0, 2.0, 4.0, 0.0]).log_determinant(), &[f64::NAN]);
    assert_values(matrix([1.0, 2.0, 2.0, 4.0]).log_determinant(), &[f64::NEG_INFINITY]);
    assert_values(matrix([1.0, f64::NAN, 0.0, 1.0]).cholesky(), &[f64::NAN; 4]);
    assert_values(counting(&[2, 0, 0]).log_determinant(), &[0.0, 0.0]);
    assert_values(counting(&[0, 0]).solve(&counting(&[0, 3])), &[]);
    Ok(())
}

#[test]
fn a_matrix_without_a_factorisation_is_an_error() {
    for (result, cause) in [
        (matrix([1.0, 2.0, 2.0, 4.0]).solve(&vector(&[1.0, 1.0])), "solve: matrix 0: it is singular"),
        (matrix([1.0, 2.0, 2.0, 1.0]).cholesky(), "not positive definite"),
        (matrix([2.0, 1.0, 0.0, 2.0]).cholesky(), "not symmetric"),
    ] {
        let error = result.unwrap_err();
        assert!(error.kind() == ErrorKind::Numerical && error.to_string().contains(cause), "{error}");
    }
}
