//! A program from outside the library, and the checks of its arguments.

use tensor_core::cuda::{self, ByValue, Grid, Strided};
use tensor_core::{DType, Device, ErrorKind, Result, Tensor};

use crate::support::counting;

cuda::program! {
    static SCALE: cuda::FLOATS = [r#"
        struct Shift { i64 whole; };

        // Not this one: __global__ void scale(int wrong) {
        extern "C" __global__ void __launch_bounds__(256) scale(T* __restrict__ out, const T* x, /* no, more */
                                                                int count, T factor, Shift shift) {
            if (thread_index() < count) out[thread_index()] = SIGN * factor * x[thread_index()] + shift.whole;
        }

        extern "C" __global__ void totals(View<T> out, View<const T> x, i64 count) {
            T value = threadIdx.x < count ? x[threadIdx.x] : T(0);
            T sum = block_sum(value), largest = block_max(value);
            if (threadIdx.x == 0) out[0] = sum, out[1] = largest;
        }
    "#], variants = ["constexpr int SIGN = 1;", "constexpr int SIGN = -1;"];

    // 128 live values do not fit in the registers that 1024 threads leave each other.
    static SPILLING: cuda::FLOATS = [r#"
        extern "C" __global__ void __launch_bounds__(1024) spill(volatile T* x) {
            T held[128];
            #pragma unroll
            for (int k = 0; k < 128; ++k) held[k] = x[k];
            #pragma unroll
            for (int k = 0; k < 128; ++k) x[k] = held[127 - k];
        }
    "#];

    static BROKEN: cuda::FLOATS = [r#"extern "C" __global__ void broken(T* x) { x[0] = undeclared; }"#];
}

#[test]
#[ignore = "needs a CUDA device"]
fn an_outside_kernel_runs() -> Result<()> {
    let device = Device::cuda(0)?;
    let x = counting(&[3]).to_device(device)?;
    let mut out = x.clone();
    SCALE.variant(1, "scale", &x)?.launch(Grid::cover(3), (&mut out, &x, 3usize, 2, ByValue(&10i64)))?;
    assert_eq!((out.to_vec::<f64>()?, x.to_vec::<f64>()?), (vec![10.0, 8.0, 6.0], vec![0.0, 1.0, 2.0]));

    let (x, mut out) = (counting(&[9, 10]).to_device(device)?.transpose(0, 1)?, x.full_like(7.0)?);
    SCALE.kernel("totals", &x)?.launch(Grid::new(1, 96), (&mut out, &x, x.len()))?;
    assert_eq!(out.to_vec::<f64>()?, [4005.0, 89.0, 7.0]);
    Ok(())
}

#[test]
#[ignore = "needs a CUDA device"]
fn arguments_are_checked() -> Result<()> {
    let device = Device::cuda(0)?;
    let (x, grid, shift) = (counting(&[4]).to_device(device)?, Grid::cover(4), || ByValue(&0i64));
    let (kernel, mut out, single) = (SCALE.kernel("scale", &x)?, x.copy()?, x.to_dtype(DType::F32)?);
    let attempts = [
        (kernel.launch(grid, (&mut out, &x, 4, 1.0)), ErrorKind::Argument, "takes 5 arguments, got 4"),
        (kernel.launch(grid, (&x, &x, 4, 1.0, shift())), ErrorKind::Argument, "`&mut Tensor`"),
        (kernel.launch(grid, (&mut out, &single, 4, 1.0, shift())), ErrorKind::DType, "`const T* x`"),
        (kernel.launch(grid, (&mut out, &x.flip(0)?, 4, 1.0, shift())), ErrorKind::Shape, "not contiguous"),
        (kernel.launch(grid, (&mut out, &counting(&[4]), 4, 1.0, shift())), ErrorKind::Device, "cuda:0 and cpu"),
        (kernel.launch(grid, (&mut out, &x, 1u64 << 31, 1.0, shift())), ErrorKind::Limit, "does not fit in i32"),
        (kernel.launch(grid, (&mut out, &x, 4.0, 1.0, shift())), ErrorKind::Argument, "cannot take a float"),
        (kernel.launch(grid, (&mut out, &x, 4, 1.0, ByValue(&0u32))), ErrorKind::Argument, "bytes"),
        (kernel.launch(grid, (Strided(&mut x.clone()), &x, 4, 1.0, shift())), ErrorKind::Argument, "shared"),
        (kernel.launch(Grid::new(1, 2000), (&mut out, &x, 4, 1.0, shift())), ErrorKind::Limit, "1024 threads"),
        (SCALE.kernel("absent", &x).map(drop), ErrorKind::Argument, "no kernel `absent`"),
        (SCALE.variant(2, "scale", &x).map(drop), ErrorKind::Argument, "no variant 2"),
        (SCALE.kernel("scale", &x.to_dtype(DType::U8)?).map(drop), ErrorKind::DType, "f32 or f64, got u8"),
        (SCALE.kernel("scale", &counting(&[1])).map(drop), ErrorKind::Device, "got cpu"),
        (BROKEN.kernel("broken", &x).map(drop), ErrorKind::Device, "undeclared"),
        (cuda::dirty([1], DType::F32, Device::CPU).map(drop), ErrorKind::Device, "got cpu"),
        (Tensor::zeros_on([1 << 30, 1 << 30], DType::U8, device).map(drop), ErrorKind::Limit, "too large"),
    ];
    for (attempt, kind, words) in attempts {
        let error = attempt.unwrap_err();
        assert!(error.kind() == kind && error.to_string().contains(words), "{error}");
    }
    device.synchronize()
}
