//! Half precision. The oracle is the same op on the widened inputs, rounded once.

use tensor_core::memory::{Account, MIB};
use tensor_core::{DType, Device, Keep, Order, Padding, RandomStream, Result, Tensor, bf16, f16, s};

use crate::support::strided_from;

const HALVES: [DType; 2] = [DType::BF16, DType::F16];

fn bits(x: &Tensor) -> Result<Vec<u64>> {
    let values = x.to_device(Device::CPU)?.to_dtype(DType::F64)?.to_vec::<f64>()?;
    Ok(values.into_iter().map(|value| if value.is_nan() { u64::MAX } else { value.to_bits() }).collect())
}

pub(crate) fn conversions_round_to_even(device: Device) -> Result<()> {
    // Each pattern of 16 bits, and the floats just below, at and above the tie with its neighbour.
    let every = Tensor::from_fn([1 << 16], |index| f16::from_bits(index as u16))?;
    let widened: Vec<f32> = every.to_vec::<f16>()?.into_iter().map(f16::to_f32).collect();
    assert_eq!(bits(&every.to_device(device)?.widened()?)?, bits(&Tensor::from_slice(&widened, [1 << 16])?)?);
    let near = |bits: u32| [0, 0xfff, 0x1000, 0x1001, 0x7fff, 0x8000, 0x8001].map(|low| f32::from_bits(bits | low));
    let values: Vec<f32> =
        widened.iter().map(|x| x.to_bits()).chain((0..1 << 16).map(|x| x << 16)).flat_map(near).collect();
    let x = Tensor::from_slice(&values, [values.len()])?.to_device(device)?;
    assert!(bits(&x.to_dtype(DType::BF16)?)? == bits(&Tensor::from_fn(x.shape(), |i| bf16::from_f32(values[i]))?)?);
    assert!(bits(&x.to_dtype(DType::F16)?)? == bits(&Tensor::from_fn(x.shape(), |i| f16::from_f32(values[i]))?)?);
    Ok(())
}

type Op = fn(Tensor, Tensor) -> Result<Tensor>;

/// Each with whether its result is a half too.
const OPS: &[(bool, Op)] = &[
    (true, |a, b| a + b),
    (true, |a, b| a.copy()? / b.select(0, 0)),
    (true, |a, _| a * 0.1),
    (true, |a, _| a.tanh()),
    (true, |a, _| a.clamp(-0.3, 0.3)),
    (true, |a, b| a.maximum(b)),
    (true, |a, b| a.keep_where(&b.greater(0.0)?, 0.1)),
    (true, |a, b| Tensor::cat(&[a, b], 1)?.pad(&[[1, 2]], Padding::Reflect)),
    (true, |a, _| a.transpose(0, 2)?.contiguous()),
    (true, |a, _| a.max_over(Keep(1))),
    (true, |a, _| Ok(a.sort(2, Order::Descending)?.0)),
    (true, |mut a, b| a.add_scaled(&b, 0.25).map(|()| a)),
    (true, |mut a, b| a.slice_add(s![1..], b.select(0, 0)?).map(|()| a)),
    (true, |a, b| a.index_add(1, &Tensor::zeros([b.length(1)?], DType::I64)?, &b)),
    (true, |a, b| a.scatter_add(2, &Tensor::ones(b.shape(), DType::I64)?, &b)),
    (false, |a, b| a.less(b)),
    (false, |a, _| a.argmax(1)),
    (false, |a, _| a.to_dtype(DType::I64)),
    (false, |a, _| a.sum_over([0, 1])),
    (false, |a, _| a.variance_over(2)),
    (false, |a, _| a.log_sum_exp_over(2)),
    (false, |a, _| a.cumsum(1)),
];

pub(crate) fn ops_round_once(device: Device, shapes: &[[usize; 3]]) -> Result<()> {
    let random = &mut RandomStream::new(0);
    for (dtype, shape) in HALVES.into_iter().flat_map(|dtype| shapes.iter().map(move |shape| (dtype, shape))) {
        let mut draw = || strided_from(random, shape, |x| x.to_dtype(dtype)?.to_device(device));
        let (a, b) = (draw()?, draw()?);
        for (index, (is_half, op)) in OPS.iter().enumerate() {
            let (got, wide) = (op(a.clone(), b.clone())?, op(a.widened()?, b.widened()?)?);
            let want = if *is_half { wide.to_dtype(dtype)? } else { wide };
            assert_eq!((got.dtype(), got.shape()), (want.dtype(), want.shape()), "op {index}");
            assert!(bits(&got)? == bits(&want)?, "op {index} on {dtype} {shape:?}");
        }
        assert!(bits(&(&a * b.widened()?)?)? == bits(&(a.widened()? * b.widened())?)?);
    }
    Ok(())
}

/// Sums of small whole numbers are exact in `f32` in any order, and far beyond what halves hold exactly.
pub(crate) fn products_sum_in_f32(device: Device, sides: &[[usize; 3]]) -> Result<()> {
    let (random, all) = (&mut RandomStream::new(0), [DType::F32, DType::BF16, DType::F16]);
    for &[rows, depth, columns] in sides {
        for dtypes in (0..27).map(|code| [code % 3, code / 3 % 3, code / 9].map(|place| all[place])) {
            let mut draw = |shape: &[usize], dtype| {
                strided_from(random, shape, |x| (x * 3.0)?.abs()?.floor()?.to_dtype(dtype)?.to_device(device))
            };
            let (a, b) = (draw(&[2, rows, depth], dtypes[0])?, draw(&[depth, columns], dtypes[1])?);
            let (got, want) = (a.matmul_to(&b, dtypes[2])?, a.widened()?.matmul(&b.widened()?)?.to_dtype(dtypes[2])?);
            assert!(got.dtype() == dtypes[2] && bits(&got)? == bits(&want)?, "{dtypes:?} {rows}×{depth}×{columns}");
        }
    }
    Ok(())
}

#[test]
fn on_the_cpu() -> Result<()> {
    conversions_round_to_even(Device::CPU)?;
    ops_round_once(Device::CPU, &[[2, 3, 4], [3, 700, 70]])?;
    products_sum_in_f32(Device::CPU, &[[1, 3, 1], [0, 2, 2], [3, 0, 2], [5, 700, 1], [37, 600, 50], [400, 9, 530]])
}

#[test]
fn a_factor_is_never_widened_whole() -> Result<()> {
    let (x, weight) = (Tensor::ones([8, 2048], DType::F32)?, Tensor::ones([2048, 2048], DType::BF16)?);
    let account = Account::new(Device::CPU);
    let y = account.run(|| tensor_core::cpu::parallel::with_threads(2, || x.matmul(&weight.transpose(0, 1)?)))?;
    assert!(y.dtype() == DType::F32 && y.min()?.item::<f32>()? == 2048.0 && account.usage().peak < MIB);
    Ok(())
}

#[test]
fn halves_go_with_f32_alone() -> Result<()> {
    let [brain, half, single, double] =
        [DType::BF16, DType::F16, DType::F32, DType::F64].map(|dtype| Tensor::full([2], 0.1, dtype).unwrap());
    assert_eq!(
        [(&brain + &half)?, (&brain + &single)?, (&half + single.sum())?].map(|x| x.dtype()),
        [DType::F32, DType::F32, DType::F16]
    );
    assert!((&brain + &double).unwrap_err().to_string().contains("bf16 and f64"));
    assert!(brain.matmul_to(&brain, DType::F64).is_err() && brain.equal(0.1)?.all()?.item::<bool>()?);
    assert!((single * 1e6)?.to_dtype_in_range(DType::F16).unwrap_err().to_string().contains("f16 cannot hold 100000"));
    assert_eq!(brain.to_string(), "Tensor([0.10009766, 0.10009766], shape=[2], dtype=bf16)");
    for x in [brain, half] {
        let back: Tensor = serde_json::from_str(&serde_json::to_string(&x).unwrap()).unwrap();
        assert_eq!((back.dtype(), bits(&back)?), (x.dtype(), bits(&x)?));
        assert!(RandomStream::new(0).uniform([100_000], x.dtype())?.max()?.item::<f32>()? < 1.0);
    }
    Ok(())
}
