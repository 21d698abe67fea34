//! The CUDA back end. The oracle is the CPU's, which the other modules check.

mod costs;
mod failures;
mod launch;
mod ops;

use tensor_core::{DType, Device, RandomStream, Result, Tensor, cuda};

use crate::support::{array, assert_near, strided_from};

#[test]
#[ignore = "needs NVRTC"]
fn kernels_compile() -> Result<()> {
    assert!(cuda::compile_all("tensor_core")? > 100);
    let error = cuda::compile_all("tensors").unwrap_err().to_string();
    assert!(error.contains("SPILLING") && error.contains("spilled") && !error.contains("SCALE"), "{error}");
    Ok(())
}

/// Gives the same random tensors, strides included, on either device.
struct Source {
    random: RandomStream,
    device: Device,
}

impl Source {
    fn strided(&mut self, shape: &[usize], dtype: DType) -> Result<Tensor> {
        strided_from(&mut self.random, shape, |x| Self::convert(x, dtype)?.to_device(self.device))
    }

    fn dense(&mut self, shape: &[usize], dtype: DType) -> Result<Tensor> {
        Self::convert(self.random.normal(shape, DType::F64)?, dtype)?.to_device(self.device)
    }

    fn indices(&mut self, shape: &[usize], length: usize) -> Result<Tensor> {
        self.random.integers_on(shape, 0..length as i64, self.device)
    }

    fn convert(x: Tensor, dtype: DType) -> Result<Tensor> {
        match dtype {
            DType::F32 | DType::F64 => x.to_dtype(dtype),
            DType::Bool => x.greater(0.0),
            DType::I64 => (x * 9.0)?.to_dtype(dtype),
            _ => (x.abs()? * 9.0)?.to_dtype(dtype),
        }
    }
}

/// Runs `work` on both devices, once for each seed, and compares its results.
#[track_caller]
fn compare(seeds: u64, work: impl Fn(&mut Source) -> Result<Vec<Tensor>>) {
    let device = Device::cuda(0).unwrap();
    for seed in 0..seeds {
        let run = |device| work(&mut Source { random: RandomStream::new(seed), device });
        let (want, got) = (run(Device::CPU).unwrap(), run(device).unwrap());
        assert_eq!(got.len(), want.len());
        for (place, (got, want)) in got.iter().zip(&want).enumerate() {
            println!("seed {seed}, result {place}");
            assert_eq!((got.device(), got.dtype()), (device, want.dtype()));
            let got = got.to_device(Device::CPU).unwrap();
            match want.dtype() {
                DType::F32 => assert_near(&got, array(want).view(), 1e-5),
                DType::F64 => assert_near(&got, array(want).view(), 1e-12),
                _ => {
                    let values = |x: &Tensor| x.to_dtype(DType::I64).unwrap().to_vec::<i64>().unwrap();
                    assert_eq!((got.shape(), values(&got)), (want.shape(), values(want)));
                }
            }
        }
    }
}
