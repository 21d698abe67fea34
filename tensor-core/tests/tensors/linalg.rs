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

/// Random matrices, and those that trouble iterative methods: of low rank, nearly diagonal, with repeated or graded values,
/// and of small whole numbers.
fn awkward(rows: usize, columns: usize) -> Result<Tensor> {
    let (random, count) = (&mut tensor_core::RandomStream::new(7), 150);
    let mut draw = |rows, columns| random.normal([count, rows, columns], DType::F64);
    let eye = Tensor::eye(rows.max(columns), DType::F64)?.narrow(0, ..rows)?.narrow(1, ..columns)?;
    let mut kinds = vec![
        draw(rows, columns)?.round()?,
        (draw(rows, columns)? * 0.4)?.round()?,
        draw(rows, 1)?.matmul(&draw(1, columns)?)?,
    ];
    for size in [1e-3, 1e-8, 1e-12, 1e-15, 1e-200] {
        kinds.push(((draw(rows, columns)? * size)? + &eye)?);
        kinds.push(((draw(rows, columns)? * size)? + (draw(rows, 1)?.round()? * &eye)?)?);
        kinds.push(((draw(rows, columns)? * size)? + draw(rows, 2)?.matmul(&draw(2, columns)?))?);
        kinds.push((draw(rows, columns)? * size)?);
    }
    kinds.push((draw(rows, columns)? * (draw(1, columns)? * 10.0)?.exp())?);
    Tensor::cat(&kinds, 0)
}

#[test]
fn factors_multiply_back_and_are_orthonormal() -> Result<()> {
    let worst = |got: Tensor, want: &Tensor| -> Result<f64> {
        let size = want.clone().abs()?.max_over([-2, -1])?.maximum(1e-300)?;
        ((got - want)?.abs()?.max_over([-2, -1])? / size)?.max()?.item()
    };
    let skew = |q: &Tensor| worst(q.transpose(1, 2)?.matmul(q)?, &Tensor::eye(q.length(2)?, DType::F64)?);
    let ascends = |x: &Tensor| x.narrow(1, 1..)?.greater_equal(x.narrow(1, ..x.length(1)? - 1))?.all()?.item::<bool>();
    for (rows, columns) in [(1, 1), (2, 2), (3, 3), (5, 3), (2, 4), (7, 7)] {
        let a = awkward(rows, columns)?;
        let ((q, r), (u, s, v)) = (a.qr()?, a.svd()?);
        let mut errors = vec![worst(q.matmul(&r.triu(0)?)?, &a)?, skew(&q)?];
        errors.extend([worst((&u * s.unsqueeze(1))?.matmul(&v)?, &a)?, skew(&u)?, skew(&v.transpose(1, 2)?)?]);
        assert!(r.diagonal()?.min()?.item::<f64>()? >= 0.0 && s.min()?.item::<f64>()? >= 0.0 && ascends(&s.flip(1)?)?);
        if rows == columns {
            for symmetric in [(&a + a.transpose(1, 2))?, a.matmul(&a.transpose(1, 2)?)?] {
                let (values, vectors) = symmetric.eigh()?;
                errors.extend([
                    worst((&vectors * values.unsqueeze(1))?.matmul(&vectors.transpose(1, 2)?)?, &symmetric)?,
                    skew(&vectors)?,
                ]);
                assert!(ascends(&values)?);
            }
        }
        assert!(errors.iter().all(|&error| error < 1e-13), "{rows} × {columns}: {errors:?}");
    }
    Ok(())
}
