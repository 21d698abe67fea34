//! Every kernel, on strided, empty and special inputs.

use tensor_core::cpu::Store;
use tensor_core::{DType, Keep, Order, Padding, Result, Tensor, cuda, s};

use super::{Source, compare};
use crate::support::{narrower, vector};

const SHAPES: [&[usize]; 6] = [&[], &[7], &[3, 0, 2], &[5, 8], &[2, 3, 4, 5], &[35, 2, 37]];
const SPECIAL: [f64; 9] = [f64::NAN, f64::INFINITY, f64::NEG_INFINITY, 0.0, -0.0, -3.0, 2.5, 1e-9, 700.0];

type Unary = fn(Tensor) -> Result<Tensor>;

fn special(source: &Source) -> Result<Tensor> {
    vector(&SPECIAL).to_device(source.device)
}

/// The results of `work` for each of the shapes.
fn for_shapes(dtype: DType, work: impl Fn(&mut Source, Tensor) -> Result<Vec<Tensor>>) {
    for shape in SHAPES {
        compare(3, |source| source.strided(shape, dtype).and_then(|x| work(source, x)));
    }
}

#[test]
#[ignore = "needs a CUDA device"]
fn functions() {
    let functions: [Unary; 23] = [
        Tensor::abs,
        Tensor::sign,
        Tensor::square,
        Tensor::recip,
        Tensor::sqrt,
        Tensor::floor,
        Tensor::round,
        Tensor::exp,
        Tensor::exp_m1,
        Tensor::ln,
        Tensor::ln_1p,
        Tensor::tanh,
        Tensor::sigmoid,
        Tensor::sin,
        Tensor::cos,
        Tensor::atan,
        Tensor::erf,
        Tensor::ln_gamma,
        |x| x.polygamma(0),
        |x| x.polygamma(3),
        |x| -x,
        |x| x.clamp(-1.0, f64::INFINITY),
        |x| x.is_finite(),
    ];
    compare(1, |source| {
        let x = Tensor::cat(&[special(source)?, source.dense(&[30], DType::F64)?], 0)?;
        functions.iter().map(|function| function(x.clone())).collect()
    });
}

#[test]
#[ignore = "needs a CUDA device"]
fn functions_of_two() {
    compare(1, |source| {
        let (a, b) = (special(source)?.unsqueeze(1)?, special(source)?);
        let (own, masks) = (|| a.clone(), [a.less(&b)?, a.not_equal(&b)?]);
        let masks = [masks[0].clone() & &masks[1], masks[0].clone() | &masks[1], !masks[0].clone()];
        let arithmetic = [&a + &b, &a - &b, &a * &b, &a / &b, 2.0 - &a, own().pow(&b), own().pow(2.0)];
        let choices = [own().maximum(&b), own().minimum(&b), own().log_add_exp(&b)];
        let comparisons = [a.equal(&b), a.less_equal(&b), a.greater(&b), a.greater_equal(0.0), a.is_nan()];
        masks.into_iter().chain(arithmetic).chain(choices).chain(comparisons).collect()
    });
}

#[test]
#[ignore = "needs a CUDA device"]
fn broadcasting_and_writing_over_an_input() {
    for dtype in [DType::F32, DType::U8] {
        for_shapes(dtype, |source, x| {
            let shape = narrower(&mut source.random, x.shape());
            let (y, mask) = (source.strided(&shape, dtype)?, source.strided(x.shape(), DType::Bool)?);
            [&x * &y, &y * x.copy()?, (&x * 3)? * &x, x.keep_where(&mask, &y), x.masked_fill(&mask, 4.0)]
                .into_iter()
                .collect()
        });
    }
}

#[test]
#[ignore = "needs a CUDA device"]
fn integers_wrap() {
    compare(1, |source| {
        let x = Tensor::from_vec(vec![i64::MAX, i64::MIN, -5, 0], [4])?.to_device(source.device)?;
        [&x + 1, &x * &x, x.clone().abs(), x.clone().sign(), x.sum(), x.max(), x.clamp(-2.0, f64::INFINITY)]
            .into_iter()
            .collect()
    });
}

#[test]
#[ignore = "needs a CUDA device"]
fn casts() {
    for &from in cuda::ELEMENTS {
        compare(2, |source| {
            let x = source.strided(&[3, 7], DType::U8)?.to_dtype(from)?;
            cuda::ELEMENTS.iter().map(|&to| x.to_dtype(to)).collect()
        });
    }
}

#[test]
#[ignore = "needs a CUDA device"]
fn copies_and_joins() {
    for dtype in [DType::F32, DType::Bool] {
        for_shapes(dtype, |source, x| {
            let other = source.strided(x.shape(), dtype)?;
            let pair = Tensor::stack(&[&x, &other], -1)?;
            let padded = pair.pad(&[[2, 1]], Padding::Constant(1.0))?;
            Ok(vec![x.copy()?, padded, pair.pad(&[[1, 1]], Padding::Reflect)?, pair.diagonal_matrix()?, pair])
        });
    }
}

#[test]
#[ignore = "needs a CUDA device"]
fn writes_into_slices() {
    compare(6, |source| {
        let mut x = source.strided(&[40, 36], DType::F32)?;
        let original = x.clone();
        x.slice_assign(s![..;-2, 1..;3], source.strided(&[12], DType::F32)?)?;
        x.slice_add(s![4.., ..], source.dense(&[36, 36], DType::F32)?.transpose(0, 1)?)?;
        x.slice_add(s![1..3, 4..12], 2.0)?;
        x.add_scaled(&source.strided(&[40, 36], DType::F32)?, -0.5)?;
        let mut constant = x.scalar_like(2.0)?;
        constant.add_scaled(&x.sum()?, 1e-3)?;
        Ok(vec![x, original, constant])
    });
}

#[test]
#[ignore = "needs a CUDA device"]
fn more_axes_than_a_kernel_takes() {
    compare(1, |source| {
        let x = source.dense(&[2; 10], DType::F32)?;
        let reversed = x.permute((0..10).rev())?;
        Ok(vec![reversed.copy()?, (&x * &reversed)?, reversed.sum_over(0)?, reversed.cumsum(-1)?])
    });
}

#[test]
#[ignore = "needs a CUDA device"]
fn reductions() {
    for_shapes(DType::F32, |source, x| {
        let axes: Vec<usize> = (0..x.rank()).filter(|_| source.random.next_f64() < 0.5).collect();
        let axes = &axes[..];
        let mut results = vec![x.sum()?, x.mean_over(Keep(axes))?, x.norm_over(axes)?, x.product_over(axes)?];
        if !x.is_empty() {
            results.extend([x.max_over(axes)?, x.min_over(axes)?, x.log_sum_exp_over(axes)?, x.std_over(axes)?]);
        }
        Ok(results)
    });
    for_shapes(DType::Bool, |_, x| [x.sum(), x.any(), x.all()].into_iter().collect());
    compare(1, |source| [special(source)?.max(), special(source)?.slice(s![1..])?.min()].into_iter().collect());
}

#[test]
#[ignore = "needs a CUDA device"]
fn long_reductions_take_two_passes() {
    compare(1, |source| {
        let (x, ties) = (source.dense(&[4500, 3], DType::F32)?, source.dense(&[4500, 3], DType::I64)?);
        let ties = ties.clamp(-20.0, 20.0)?;
        [x.sum(), x.norm_over(0), x.max_over(0), ties.sum(), ties.argmax(0), ties.flatten(0, 1)?.argmin(0)]
            .into_iter()
            .collect()
    });
}

#[test]
#[ignore = "needs a CUDA device"]
fn lines() {
    for dtype in [DType::F32, DType::I64] {
        compare(3, |source| {
            let (x, mut results) = (source.strided(&[3, 37, 8], dtype)?, Vec::new());
            for axis in [0, 1] {
                let (values, indices) = x.top_k(axis, 2, Order::Descending)?;
                results.extend([x.cumsum(axis)?, x.argmax(axis)?, x.argmin(axis)?, values, indices]);
            }
            Ok(results)
        });
    }
    compare(1, |source| {
        let (x, long, empty) =
            (special(source)?.repeat([2])?, source.dense(&[2, 2100], DType::I64)?, source.dense(&[2, 0], DType::F64)?);
        let ranks = |x: &Tensor, order| x.sort(-1, order).map(|(_, indices)| indices);
        let sorted = [ranks(&x, Order::Ascending), ranks(&x, Order::Descending), ranks(&long, Order::Ascending)];
        let others = [x.argmin(0), long.cumsum(1), empty.cumsum(1), ranks(&empty, Order::Ascending)];
        sorted.into_iter().chain(others).collect()
    });
}

#[test]
#[ignore = "needs a CUDA device"]
fn indexing() {
    for dtype in [DType::F64, DType::I64] {
        compare(4, |source| {
            let (x, mask) = (source.strided(&[4, 5, 3], dtype)?, source.strided(&[4, 5], DType::Bool)?);
            let (slices, places) = (source.indices(&[2, 3], 5)?, source.indices(&[3, 7, 3], 5)?.flip(0)?);
            let (selected, gathered) = (x.index_select(1, &slices)?, x.gather(1, &places)?);
            let added = [x.clone().index_add(1, &slices, &selected)?, x.clone().scatter_add(1, &places, &gathered)?];
            let on_host = x.index_select(0, &Tensor::from_vec(vec![3u8, 0], [2])?)?;
            let none = x.index_select(2, &source.indices(&[0], 3)?)?;
            let others = [selected, gathered, on_host, none, x.masked_select(&mask)?, slices.one_hot(5, dtype)?, x];
            Ok(added.into_iter().chain(others).collect())
        });
    }
}

#[test]
#[ignore = "needs a CUDA device"]
fn many_terms_at_one_index() {
    compare(3, |source| {
        let (x, values) = (source.strided(&[4, 5, 3], DType::F32)?, source.strided(&[4, 40, 3], DType::F32)?);
        let (slices, places) = (source.indices(&[40], 5)?, source.indices(&[4, 40, 3], 5)?);
        Ok(vec![x.clone().index_add(1, &slices, &values)?, x.scatter_add(1, &places, &values)?])
    });
    compare(1, |source| {
        // In `f32`, each 1 would be lost on this total.
        let total = Tensor::full_on([1], 2f64.powi(24), DType::F32, source.device)?;
        let (indices, ones) = (source.indices(&[100], 1)?, total.scalar_like(1.0)?.expand([100])?);
        Ok(vec![(total.clone().index_add(0, &indices, &ones)? - total)?])
    });
    compare(1, |source| {
        // The totals of this target are kept in two slabs.
        let x = Tensor::zeros_on([1_500_000, 3], DType::F32, source.device)?;
        let (indices, values) = (source.indices(&[20], 4)?, source.dense(&[20, 3], DType::F32)?);
        Ok(vec![x.index_add(0, &indices, &values)?.narrow(0, ..5)?])
    });
}

#[test]
#[ignore = "needs a CUDA device"]
fn products() {
    let pairs: [[&[usize]; 2]; 8] = [
        [&[5, 7], &[7, 3]],
        [&[7], &[7]],
        [&[1, 4], &[4, 1]],
        [&[2, 3, 4], &[4, 5]],
        [&[3, 4], &[2, 4, 1]],
        [&[2, 1, 3, 4], &[3, 4, 2]],
        [&[3, 0], &[0, 2]],
        [&[0, 3, 2], &[2, 2]],
    ];
    for (&dtype, [left, right]) in cuda::FLOATS.iter().flat_map(|dtype| pairs.map(|pair| (dtype, pair))) {
        compare(8, |source| Ok(vec![source.strided(left, dtype)?.matmul(&source.strided(right, dtype)?)?]));
    }
    compare(1, |source| {
        let (mut out, a) = (source.strided(&[2, 3, 3], DType::F64)?, source.dense(&[3, 3], DType::F64)?);
        let (before, twos) = (out.clone(), a.full_like(2.0)?);
        if out.is_cuda() {
            cuda::gemm(&mut out, &a, &twos, Store::Add)?;
        } else {
            out = (out + a.matmul(&twos))?;
        }
        Ok(vec![out, before])
    });
}

#[test]
#[ignore = "needs a CUDA device"]
fn random_numbers_are_the_hosts() {
    compare(2, |Source { random, device }| {
        let mut results = vec![random.integers_on([9], i64::MIN..5, *device)?];
        for &dtype in cuda::FLOATS {
            results.extend([random.uniform_on([3, 101], dtype, *device)?, random.normal_on([7], dtype, *device)?]);
        }
        Ok(results)
    });
}

#[test]
#[ignore = "needs a CUDA device"]
fn halves() -> Result<()> {
    let device = tensor_core::Device::cuda(0)?;
    crate::halves::conversions_round_to_even(device)?;
    crate::halves::ops_round_once(device, &[[2, 3, 4], [9, 5, 11]])?;
    crate::halves::products_sum_in_f32(device, &[[0, 2, 2], [3, 0, 2], [5, 300, 7]])?;
    compare(1, |source| Ok(vec![source.random.uniform_on([99], DType::BF16, source.device)?.widened()?]));
    Ok(())
}
