use proptest::prelude::*;
use tensor_core::ndarray::{ArrayD, Axis};
use tensor_core::{DType, Order, RandomStream, Result, Tensor};

use crate::support::*;

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn slices_at_indices_match_ndarray(shape in shapes(1..=5), count in 0usize..7, seed: u64) {
        let random = &mut RandomStream::new(seed);
        let (x, axis) = (strided(random, &shape)?, below(random, shape.len()));
        prop_assume!(shape[axis] > 0);
        let indices = random.integers([count], 0..shape[axis] as i64)?;
        let places: Vec<usize> = indices.to_vec::<i64>()?.into_iter().map(|index| index as usize).collect();
        let selected = x.index_select(axis, &indices)?;
        assert_near(&selected, array(&x).select(Axis(axis), &places).view(), 0.0);

        let (values, mut want) = (strided(random, selected.shape())?, array(&x));
        for (slice, &place) in array(&values).axis_iter(Axis(axis)).zip(&places) {
            want.index_axis_mut(Axis(axis), place).scaled_add(1.0, &slice);
        }
        assert_near(&x.index_add(axis, &indices, &values)?, want.view(), 0.0);
    }

    #[test]
    fn elements_at_indices_match_plain_loops(shape in shapes(1..=5), count in 0usize..7, seed: u64) {
        let random = &mut RandomStream::new(seed);
        let (x, axis) = (strided(random, &shape)?, below(random, shape.len()));
        prop_assume!(shape[axis] > 0);
        let mut lengths: Vec<usize> = shape.iter().map(|&length| length - below(random, length.min(2))).collect();
        lengths[axis] = count;
        let (indices, values) = (random.integers(&lengths[..], 0..shape[axis] as i64)?, strided(random, &lengths)?);
        let (source, added) = (array(&x), array(&values));
        let (mut gathered, mut scattered) = (ArrayD::zeros(lengths), source.clone());
        for (place, &index) in array(&indices).indexed_iter() {
            let mut target = place.clone();
            target[axis] = index as usize;
            gathered[&place] = source[&target];
            scattered[&target] += added[&place];
        }
        assert_near(&x.gather(axis, &indices)?, gathered.view(), 0.0);
        assert_near(&x.scatter_add(axis, &indices, &values)?, scattered.view(), 0.0);
    }

    /// Long and short targets take the two ways to keep totals.
    #[test]
    fn many_terms_of_f32_are_rounded_once(shape in shapes(1..=3), length in prop_oneof![1usize..9, 2000usize..3000], seed: u64) {
        let (random, mut shape) = (&mut RandomStream::new(seed), shape);
        let axis = below(random, shape.len());
        shape[axis] = length;
        let x = strided_from(random, &shape, |x| x.to_dtype(DType::F32))?;
        shape[axis] = 17 + below(random, 40);
        let values = strided_from(random, &shape, |x| x.to_dtype(DType::F32))?;
        let mut indices = |shape: &[usize]| random.integers(shape, 0..4)? * (length as f64 / 4.0).floor();
        let (of_slices, of_elements) = (indices(&[shape[axis]])?, indices(&shape)?);
        let add = |dtype| -> Result<_> {
            let (x, values) = (x.to_dtype(dtype)?, values.to_dtype(dtype)?);
            let sums = [x.clone().index_add(axis, &of_slices, &values)?, x.scatter_add(axis, &of_elements, &values)?];
            Tensor::stack(&sums, 0)?.to_dtype(DType::F32)?.to_vec::<f32>()
        };
        prop_assert_eq!(add(DType::F32)?, add(DType::F64)?);
    }

    #[test]
    fn lines_are_sorted_searched_and_summed(shape in shapes(1..=4), seed: u64) {
        let random = &mut RandomStream::new(seed);
        // Rounding makes ties.
        let (x, axis) = ((strided(random, &shape)?.round()? + 0.5)?, below(random, shape.len()));
        let mut sums = array(&x);
        sums.accumulate_axis_inplace(Axis(axis), |earlier, value| *value += earlier);
        assert_near(&x.cumsum(axis)?, sums.view(), 0.0);

        for (order, sign) in [(Order::Ascending, 1.0), (Order::Descending, -1.0)] {
            let mut ranking = array(&x);
            for mut line in ranking.lanes_mut(Axis(axis)) {
                let mut places: Vec<usize> = (0..line.len()).collect();
                places.sort_by(|&i, &j| (sign * line[i]).total_cmp(&(sign * line[j])));
                line.iter_mut().zip(places).for_each(|(value, place)| *value = place as f64);
            }
            let k = below(random, shape[axis] + 1);
            assert_near(&x.sort(axis, order)?.1, ranking.view(), 0.0);
            assert_near(&x.top_k(axis, k, order)?.1, ranking.slice_axis(Axis(axis), (..k).into()), 0.0);
            match if sign > 0.0 { x.argmin(axis) } else { x.argmax(axis) } {
                Ok(best) => assert_near(&best, ranking.index_axis(Axis(axis), 0), 0.0),
                Err(_) => prop_assert_eq!(shape[axis], 0),
            }
        }
    }
}

#[test]
fn nan_is_the_largest_and_wins_a_search() -> Result<()> {
    let x = vector(&[2.0, f64::NAN, -1.0, f64::NAN]);
    assert_values(Ok(x.sort(0, Order::Ascending)?.0), &[-1.0, 2.0, f64::NAN, f64::NAN]);
    assert_values(Ok(x.top_k(0, 3, Order::Descending)?.1), &[1.0, 3.0, 0.0]);
    assert_values(x.argmin(0), &[1.0]);
    assert_values(Ok(x.max_with_indices(-1)?.0), &[f64::NAN]);
    Ok(())
}

#[test]
fn masks_select_and_fill() -> Result<()> {
    let (x, rows) = (counting(&[3, 2]), Tensor::from_vec(vec![true, false, true], [3])?);
    assert_values(x.masked_select(&rows), &[0.0, 1.0, 4.0, 5.0]);
    assert_values(x.transpose(0, 1)?.masked_select(&x.transpose(0, 1)?.greater(2)?), &[4.0, 3.0, 5.0]);
    assert_values(x.masked_fill(&rows.unsqueeze(1)?, 9.0), &[9.0, 9.0, 2.0, 3.0, 9.0, 9.0]);
    assert_eq!(x.index_select(0, &Tensor::from_vec(vec![0u32; 20], [4, 5])?)?.shape(), [4, 5, 2]);
    Ok(())
}
