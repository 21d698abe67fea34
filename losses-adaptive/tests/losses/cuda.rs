//! The CUDA kernels against the CPU's, on what the reference files leave out.

use autograd::check::{scrambled, sweep_op_allocations};
use autograd::{ErrorKind, Module, Result, Tape, Tensor, Var};
use losses_adaptive::{
    AdaptiveLoss, AdaptiveOptions, Channels, SHARED_AXIS, Wavelet, dct, general_loss, general_nll, inverse_dct,
    sample_residuals, wavelet_transform,
};
use tensor_core::{DType, Device, RandomStream, cuda, s};

use crate::{assert_close, normal, perturbed, values};

#[test]
#[ignore = "needs NVRTC"]
fn kernels_compile() -> Result<()> {
    cuda::compile_all("losses_adaptive").map(drop)
}

/// Compares the value and every gradient on the two devices. The input is strided, and the cotangent random.
#[track_caller]
fn compare(x: &Tensor, module: impl Module, function: impl for<'t> Fn(Var<'t>) -> Result<Var<'t>>) -> Result<()> {
    let device = Device::cuda(0)?;
    let run = |device| -> Result<Vec<Tensor>> {
        module.set_device(device)?;
        let tape = Tape::new();
        let x = tape.watch(scrambled(&x.to_device(device)?)?);
        let y = function(x.clone())?;
        let gradients = tape.backward_from([(y.clone(), normal(9, y.shape()).to_device(device)?)])?;
        let of_params = module.params().into_iter().map(|param| gradients.of(&param));
        [y.detach(), gradients.of(&x)].into_iter().chain(of_params).collect()
    };
    for (got, want) in run(device)?.iter().zip(&run(Device::CPU)?) {
        assert_eq!(got.device(), device);
        assert_close(got, want, 1e-10);
    }
    Ok(())
}

#[test]
#[ignore = "needs a CUDA device"]
fn sums_and_weights() -> Result<()> {
    for options in [AdaptiveOptions::new(), AdaptiveOptions::students_t()] {
        let robust = perturbed(AdaptiveLoss::new([5, SHARED_AXIS], options.dtype(DType::F64)));
        // Few rows save the residuals, and many the gradients.
        for shape in [[2, 5, 3], [70, 5, 3], [0, 5, 3]] {
            let mut x = (normal(0, shape) * 3.0)?;
            compare(&x, &robust, |x| robust.forward(x))?;
            compare(&x, &robust, |x| robust.sum(x))?;
            x.slice_assign(s![.., .., 1], f64::NAN)?;
            let weights = Tensor::from_vec(vec![0.5, 0.0, 2.0], [1, 1, 3])?;
            compare(&x, &robust, |x| robust.weighted_mean(x.clone(), &weights.to_device(x.device())?))?;
        }
    }
    Ok(())
}

#[test]
#[ignore = "needs a CUDA device"]
fn given_shapes_and_scales() -> Result<()> {
    let x = (normal(0, [4, 6]) * 5.0)?;
    compare(&x, (), |x| general_loss(x, -3.0, 0.5)?.mean())?;
    compare(&x, (), |x| {
        let (alpha, scale) = (x.clone().narrow(1, ..1)?.abs()?, x.clone().select(0, 0)?.sigmoid()?);
        general_nll(x, (alpha * 0.3)?, (scale + 1.0)?)
    })
}

#[test]
#[ignore = "needs a CUDA device"]
fn transforms() -> Result<()> {
    // The last length needs two slabs of the basis.
    for (shape, axes) in [(&[3, 5, 17][..], &[0, 1, 2][..]), (&[2, 7, 3], &[1]), (&[0, 4], &[1]), (&[520], &[0])] {
        compare(&normal(0, shape), (), |x| dct(x, axes))?;
    }
    compare(&normal(0, [4, 16]), (), |x| inverse_dct(x, ..))?;
    for wavelet in [Wavelet::cdf_9_7(3).scale_base(1.5), Wavelet::le_gall_5_3(1), Wavelet::cdf_9_7(0)] {
        for shape in [[2, 5, 23], [1, 14, 8], [0, 8, 8]] {
            compare(&normal(0, shape), (), |x| wavelet_transform(x, wavelet))?;
        }
    }
    Ok(())
}

#[test]
#[ignore = "needs a CUDA device"]
fn samples_are_those_of_the_cpu() -> Result<()> {
    let device = Device::cuda(0)?;
    let (alpha, scale) = (Tensor::from_vec(vec![0.0, 1.0, 2.0, 9.0], [4, 1])?, Tensor::full([20], 0.5, DType::F64)?);
    let draw =
        |device| sample_residuals(&alpha.to_device(device)?, &scale.to_device(device)?, &mut RandomStream::new(3));
    assert_close(&draw(device)?, &draw(Device::CPU)?, 1e-10);
    Ok(())
}

#[test]
#[ignore = "needs a CUDA device"]
fn failures_are_errors_and_nan_spreads() -> Result<()> {
    let device = Device::cuda(0)?;
    let robust = AdaptiveLoss::volume([3, 4, 2], Channels::Last(1), AdaptiveOptions::new().dtype(DType::F64))?;
    let (tape, x) = (Tape::new(), normal(0, [2, 3, 4, 2, 1]).to_device(device)?);
    assert_eq!(robust.mean(tape.input(x.clone())).unwrap_err().kind(), ErrorKind::Device);
    assert_eq!(general_loss(tape.input(x.clone()), 1.0, &x).unwrap_err().kind(), ErrorKind::Argument);
    robust.set_device(device)?;
    assert!(values(robust.forward(tape.input(x.full_like(f64::NAN)?))?.value()).iter().all(|loss| loss.is_nan()));
    assert!(sweep_op_allocations([x], |[x]| robust.mean(x))? > 5);
    Ok(())
}
