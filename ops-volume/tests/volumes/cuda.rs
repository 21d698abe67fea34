//! The CUDA kernels against the CPU's, on what the reference files leave out.

use autograd::{Result, Tape};
use tensor_core::{Device, cuda};

use crate::losses::{LOSSES, classes};
use crate::sampling::{OF_FIELD, samplers};
use crate::{assert_same_for_any_layout, normal};

#[test]
#[ignore = "needs NVRTC"]
fn kernels_compile() -> Result<()> {
    cuda::compile_all("ops_volume").map(drop)
}

#[test]
#[ignore = "needs a CUDA device"]
fn sampling() -> Result<()> {
    let device = Device::cuda(0)?;
    for (sampler, x, mut grid) in samplers() {
        let field = normal(1, x.shape().replace_axis(1, &[x.rank() - 2]));
        assert_same_for_any_layout(device, [&x, &field], |[x, field]| sampler.warp(x, field))?;
        assert_same_for_any_layout(device, [&x, &grid.narrow(1, ..0)?], |[x, grid]| sampler.grid_sample(x, grid))?;
        grid.slice_assign(grid.shape().narrowing(1, ..1)?, f64::NAN)?;
        let y = |device| {
            let tape = Tape::inference();
            sampler.grid_sample(tape.input(x.to_device(device)?), tape.input(grid.to_device(device)?))?.detach()
        };
        crate::assert_close(&y(device)?, &y(Device::CPU)?, 1e-10);
    }
    OF_FIELD
        .into_iter()
        .try_for_each(|function| assert_same_for_any_layout(device, [&normal(0, [2, 3, 3, 4, 5])], function))
}

#[test]
#[ignore = "needs a CUDA device"]
fn losses() -> Result<()> {
    let (device, labels) = (Device::cuda(0)?, classes(&[2, 19, 17], 3));
    for loss in LOSSES {
        assert_same_for_any_layout(device, [&normal(0, [2, 3, 19, 17])], |[x]| {
            loss(x.clone(), &labels.to_device(x.device())?)
        })?;
    }
    let tape = Tape::new();
    let beyond =
        LOSSES[0](tape.input(normal(0, [2, 3, 19, 17]).to_device(device)?), &labels.full_like(3.0)?.to_device(device)?);
    crate::assert_refused(beyond, "the labels");
    Ok(())
}
