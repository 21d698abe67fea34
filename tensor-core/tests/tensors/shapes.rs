use proptest::prelude::*;
use tensor_core::ndarray::{self, ArrayD, Axis, Dimension, Slice};
use tensor_core::{DType, INFER, NewAxis, Padding, RandomStream, Result, SliceItem, Tensor, s};

use crate::support::*;

fn random_slice(random: &mut RandomStream, shape: &[usize]) -> Vec<Slice> {
    let slice = |&length: &usize| {
        let start = below(random, length / 2 + 1);
        let end = length - below(random, length / 2 + 1);
        Slice::new(start as isize, Some(end as isize), [1, 1, 2, 3, -1, -2][below(random, 6)])
    };
    shape.iter().map(slice).collect()
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn copies_and_reshapes_keep_the_order(shape in shapes(0..=8), seed: u64) {
        let random = &mut RandomStream::new(seed);
        let x = strided(random, &shape)?;
        let values: Vec<f64> = array(&x).iter().copied().collect();
        prop_assert_eq!(&x.to_vec::<f64>()?, &values);
        prop_assert_eq!(&x.contiguous()?.as_slice::<f64>()?.to_vec(), &values);
        let mut other: Vec<usize> = shuffled(random, shape.len())?.into_iter().map(|axis| shape[axis]).collect();
        other.insert(below(random, other.len() + 1), 1);
        for reshaped in [x.reshape(other)?, x.unsqueeze(-1)?, x.flatten(shape.len() / 2, -1)?] {
            prop_assert!(array(&reshaped).iter().eq(&values));
        }
    }

    #[test]
    fn slices_read_and_write_like_ndarray(shape in shapes(0..=6), seed: u64) {
        let random = &mut RandomStream::new(seed);
        let (mut x, slices) = (strided(random, &shape)?, random_slice(random, &shape));
        let items: Vec<SliceItem> = slices.iter().map(|&slice| slice.into()).collect();
        let (original, mut want) = (x.clone(), array(&x));
        let (part, before) = (x.slice(&items)?, want.clone());
        assert_near(&part, want.slice_each_axis(|axis| slices[axis.axis.index()]), 0.0);

        let values_shape = narrower(random, part.shape());
        let values = strided(random, &values_shape)?;
        x.slice_add(&items, &values)?;
        want.slice_each_axis_mut(|axis| slices[axis.axis.index()]).scaled_add(1.0, &array(&values));
        assert_near(&x, want.view(), 0.0);
        x.slice_assign(&items, &values)?;
        want.slice_each_axis_mut(|axis| slices[axis.axis.index()]).assign(&array(&values));
        assert_near(&x, want.view(), 0.0);
        assert_near(&original, before.view(), 0.0);
    }

    #[test]
    fn joins_match_ndarray(shape in shapes(1..=5), seed: u64) {
        let random = &mut RandomStream::new(seed);
        let (axis, mut other) = (below(random, shape.len()), shape.clone());
        other[axis] = below(random, 4);
        let (a, b, c) = (strided(random, &shape)?, strided(random, &other)?, strided(random, &shape)?);
        let joined = Tensor::cat(&[&a, &b, &c], axis)?;
        assert_near(&joined, ndarray::concatenate![Axis(axis), array(&a), array(&b), array(&c)].view(), 0.0);
        assert_near(&joined.split(axis, &[shape[axis], other[axis], shape[axis]])?[1], array(&b).view(), 0.0);
        assert_near(&Tensor::stack(&[&a, &c], axis)?, ndarray::stack![Axis(axis), array(&a), array(&c)].view(), 0.0);
        let mut flipped = array(&a);
        flipped.invert_axis(Axis(axis));
        assert_near(&a.flip(axis)?, flipped.view(), 0.0);
    }

    #[test]
    fn repeats_wrap_around(shape in shapes(0..=3), counts in prop::collection::vec(0usize..4, 4), seed: u64) {
        let x = strided(&mut RandomStream::new(seed), &shape)?;
        let (got, source) = (x.repeat(&counts[..])?, array(&x));
        let want = ArrayD::from_shape_fn(&got.shape()[..], |index| {
            source[&index.slice()[4 - shape.len()..].iter().zip(&shape).map(|(i, length)| i % length).collect::<Vec<_>>()[..]]
        });
        assert_near(&got, want.view(), 0.0);
        prop_assert_eq!(got.len(), x.len() * counts.iter().product::<usize>());
    }
}

#[test]
fn large_transpositions_are_copied_whole() -> Result<()> {
    for shape in [[3, 300, 301], [301, 5, 300], [1, 100_003, 3]] {
        for order in [[2, 0, 1], [1, 2, 0], [2, 1, 0]] {
            let x = counting(&shape).permute(order)?.flip(1)?;
            assert_eq!(array(&x.contiguous()?), array(&x));
        }
    }
    Ok(())
}

#[test]
fn views_share_their_storage() -> Result<()> {
    let x = counting(&[4, 6]);
    let view = x.transpose(0, 1)?.reshape([2, 3, INFER])?.slice(s![.., NewAxis, 1..])?.expand([5, 2, 7, 2, 4])?;
    assert_eq!(view.storage_id(), x.storage_id());
    assert_eq!(x.narrow(0, ..2)?.compact()?.storage_id(), x.storage_id());
    assert_eq!(x.select(0, 1)?.compact()?.storage_bytes(), 6 * 8);
    assert_eq!(counting(&[2, 3, 4]).move_axis(0, -1)?.shape(), [3, 4, 2]);
    assert_eq!(counting(&[1, 3, 1]).squeeze([0, -1])?.shape(), [3]);
    Ok(())
}

#[test]
fn chunks_and_padding_follow_pytorch() -> Result<()> {
    assert_eq!(counting(&[5]).chunk(0, 4)?.iter().map(Tensor::len).collect::<Vec<_>>(), [2, 2, 1]);
    let error = counting(&[1]).expand([1 << 27])?.chunk(0, usize::MAX).unwrap_err();
    assert_eq!(error.kind(), tensor_core::ErrorKind::Limit);
    let x = vector(&[1.0, 2.0, 3.0]);
    assert_values(x.pad(&[[2, 1]], Padding::Constant(9.0)), &[9.0, 9.0, 1.0, 2.0, 3.0, 9.0]);
    assert_values(x.pad(&[[2, 1]], Padding::Reflect), &[3.0, 2.0, 1.0, 2.0, 3.0, 2.0]);
    assert_values(x.pad(&[[2, 1]], Padding::Replicate), &[1.0, 1.0, 1.0, 2.0, 3.0, 3.0]);
    assert_values(counting(&[1, 2, 2]).pad(&[[1, 0], [0, 1]], Padding::Reflect), &[2., 3., 2., 0., 1., 0., 2., 3., 2.]);
    Ok(())
}

#[test]
fn constructors_give_their_values() -> Result<()> {
    assert_values(Tensor::arange(3.0, 0.0, -1.5, DType::F32), &[3.0, 1.5]);
    assert_values(Tensor::arange(3.0, 0.0, 1.0, DType::I64), &[]);
    assert_values(Tensor::linspace(0.0, 1.0, 5, DType::F64), &[0.0, 0.25, 0.5, 0.75, 1.0]);
    assert_values(Tensor::linspace(2.0, 3.0, 1, DType::F64), &[2.0]);
    assert_values(Tensor::eye(2, DType::U8), &[1.0, 0.0, 0.0, 1.0]);
    assert_values(Tensor::full([2], -7.0, DType::I64), &[-7.0, -7.0]);
    assert_values(Tensor::from_vec(vec![2u8, 0], [2])?.one_hot(3, DType::F32), &[0.0, 0.0, 1.0, 1.0, 0.0, 0.0]);
    let [rows, columns] = Tensor::meshgrid(&[vector(&[1.0, 2.0]), vector(&[7.0, 8.0, 9.0])])?.try_into().unwrap();
    assert_values(Ok(rows), &[1.0, 1.0, 1.0, 2.0, 2.0, 2.0]);
    assert_values(Ok(columns), &[7.0, 8.0, 9.0, 7.0, 8.0, 9.0]);
    Ok(())
}
