use proptest::prelude::*;
use tensor_core::cpu::{Matrix, Store, gemm, simd};
use tensor_core::ndarray::{Axis, Ix2};
use tensor_core::{DType, RandomStream, Result, Tensor};

use crate::support::*;

fn assert_product(a: &Tensor, b: &Tensor) -> Result<()> {
    let matrix = |x| array(x).into_dimensionality::<Ix2>().unwrap();
    let want = matrix(a).dot(&matrix(b)).into_dyn();
    let scale = (a.shape()[1] as f64).sqrt();
    for level in simd::levels() {
        assert_near(&simd::with_level(level, || a.matmul(b))?, want.view(), 1e-14 * scale);
        let single = simd::with_level(level, || a.to_dtype(DType::F32)?.matmul(&b.to_dtype(DType::F32)?))?;
        assert_near(&single, want.view(), 5e-6 * scale);
    }
    Ok(())
}

fn sides() -> impl Strategy<Value = usize> {
    prop_oneof![4 => 0usize..8, 4 => 8usize..70, 1 => 250usize..300]
}

proptest! {
    #![proptest_config(seeded(150))]

    #[test]
    fn products_match_ndarray_on_every_instruction_set(rows in sides(), depth in sides(), columns in sides(), seed: u64) {
        let random = &mut RandomStream::new(seed);
        assert_product(&strided(random, &[rows, depth])?, &strided(random, &[depth, columns])?)?;
    }

    #[test]
    fn batches_broadcast(batch in prop::collection::vec(0usize..4, 0..3), sides in [1usize..9, 0usize..9, 1usize..9], seed: u64) {
        let (random, [rows, depth, columns]) = (&mut RandomStream::new(seed), sides);
        let shapes = [[narrower(random, &batch), vec![rows, depth]].concat(), [narrower(random, &batch), vec![depth, columns]].concat()];
        let (a, b) = (strided(random, &shapes[0])?, strided(random, &shapes[1])?);
        let terms = &array(&a).insert_axis(Axis(a.rank())) * &array(&b).insert_axis(Axis(b.rank() - 2));
        assert_near(&a.matmul(&b)?, terms.sum_axis(Axis(terms.ndim() - 2)).view(), 1e-14);
    }
}

#[test]
fn tall_wide_and_deep_products_match_ndarray() -> Result<()> {
    let random = &mut RandomStream::new(0);
    for [rows, depth, columns] in [[3100, 40, 33], [7, 30, 1300], [5, 40_000, 3], [130, 520, 270]] {
        assert_product(&strided(random, &[rows, depth])?, &strided(random, &[depth, columns])?)?;
    }
    Ok(())
}

#[test]
fn gemm_adds_into_part_of_a_wider_matrix() -> Result<()> {
    let (ones, mut out) = ([1.0f32; 400], [5.0f32; 20 * 30]);
    gemm(
        &mut out[3..],
        30,
        Matrix::row_major(&ones, [20, 7])?,
        Matrix::row_major(&ones, [19, 7])?.transposed(),
        Store::Add,
    )?;
    for (index, value) in out.into_iter().enumerate() {
        assert_eq!(value, if (3..22).contains(&(index % 30)) { 12.0 } else { 5.0 });
    }
    assert!(Matrix::row_major(&ones, [20, 21]).is_err());
    Ok(())
}

#[test]
fn vectors_follow_numpy() -> Result<()> {
    let (matrix, v) = (counting(&[2, 2]), vector(&[1.0, 2.0]));
    assert_values(matrix.matmul(&v), &[2.0, 8.0]);
    assert_values(v.matmul(&matrix), &[4.0, 7.0]);
    assert_eq!(v.matmul(&v)?.rank(), 0);
    assert_values(v.dot(&v), &[5.0]);
    assert_values(v.outer(&v), &[1.0, 2.0, 2.0, 4.0]);
    assert_values(counting(&[2, 2, 3]).trace(), &[4.0, 16.0]);
    assert_values(v.diagonal_matrix(), &[1.0, 0.0, 0.0, 2.0]);
    assert_values(vector(&[0.0, 1.0]).matmul(&vector(&[f64::NAN, 1.0])), &[f64::NAN]);
    Ok(())
}
