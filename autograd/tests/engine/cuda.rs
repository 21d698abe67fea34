//! Gradients, recomputation and the checkers on a CUDA device. The oracle is the CPU.

use autograd::check::{GradientCheck, LeakCheck, Meter, sweep_op_allocations};
use autograd::{Context, ErrorKind, Module, Param, Result, Tape, Tensor, Var, checkpoint, jacobian};
use tensor_core::{DType, Device, cuda};

use crate::recompute::{blinding_offsets, check_fingerprint, slope_with_own_noise};
use crate::rules::{OnVars, all_on_vars, inputs};
use crate::support::*;

#[test]
#[ignore = "needs NVRTC"]
fn kernels_compile() -> Result<()> {
    cuda::compile_all("autograd").map(drop)
}

/// The op's value, and its gradients of the first and the second order.
fn derivatives(op: OnVars, inputs: [Tensor; 2], device: Device) -> Result<Vec<Tensor>> {
    let tape = Tape::new();
    let [a, b] = inputs.map(|input| input.to_device(device).map(|input| tape.watch(input)));
    let (a, b) = (a?, b?);
    let y = op([a.clone(), b.clone()])?;
    let first = y.vjp((&y * normal(2, y.shape()).to_device(device))?, &[&a, &b])?;
    let total = (first[0].clone().square()?.sum()? + first[1].clone().sum())?;
    let second = (total + y.clone().sum())?.backward()?;
    let second = [&a, &b].into_iter().filter_map(|input| second.get(input));
    Ok([&y, &first[0], &first[1]].map(Var::value).into_iter().chain(second).cloned().collect())
}

#[test]
#[ignore = "needs a CUDA device"]
fn every_op_has_the_values_and_gradients_that_it_has_on_the_cpu() -> Result<()> {
    let device = Device::cuda(0)?;
    let [a, b] = inputs();
    for (name, op) in all_on_vars().filter(|(name, _)| !name.contains("eye")) {
        for inputs in [[a.clone(), b.clone()], [a.narrow(0, ..0)?, b.clone()]] {
            let got = derivatives(op, inputs.clone(), device).context(name);
            let Ok(want) = derivatives(op, inputs.clone(), Device::CPU) else {
                assert!(inputs[0].is_empty() && got.is_err(), "{name}");
                continue;
            };
            println!("{name}");
            let got = got?;
            assert_eq!(got.len(), want.len());
            for (got, want) in got.into_iter().zip(want) {
                assert_eq!((got.device(), got.shape()), (device, want.shape()));
                assert_values(Ok(got), &want.to_vec::<f64>()?);
            }
        }
    }
    Ok(())
}

#[test]
#[ignore = "needs a CUDA device"]
fn an_op_without_a_kernel_runs_between_two_moves() -> Result<()> {
    let device = Device::cuda(0)?;
    let tape = Tape::new();
    let x = tape.watch(vector(&[2.0, 4.0]).to_device(device)?);
    let matrix = x.clone().diagonal_matrix()?;
    assert_error(matrix.clone().log_determinant(), ErrorKind::Device, "`to_device(Device::CPU)`");
    assert_error(&x + vector(&[1.0]), ErrorKind::Device, "cuda:0 and cpu");
    let gradient = matrix.to_device(Device::CPU)?.log_determinant()?.to_device(device)?.backward()?.of(&x)?;
    assert_eq!(gradient.device(), device);
    assert_values(Ok(gradient), &[0.5, 0.25]);
    Ok(())
}

#[test]
#[ignore = "needs a CUDA device"]
fn a_module_moves_with_its_buffers_and_trains() -> Result<()> {
    let device = Device::cuda(0)?;
    let (weight, count) = (Param::new(vector(&[3.0, 4.0])), Param::buffer(Tensor::scalar(7i64)?)).to_device(device)?;
    assert_eq!([weight.value().device(), count.value().device()], [device; 2]);
    let tape = Tape::new();
    let gradients = tape.param(&weight)?.square()?.sum()?.backward()?;
    assert_eq!(gradients.norm()?, 10.0);
    weight.add_scaled(&(gradients.clone() + gradients)?.of(&weight)?, -0.125)?;
    assert_values(Ok(weight.value()), &[1.5, 2.0]);
    let tape = Tape::new();
    assert_values(jacobian(Var::square, tape.watch(weight.value()))?.detach(), &[3.0, 0.0, 0.0, 4.0]);
    Ok(())
}

#[test]
#[ignore = "needs a CUDA device"]
fn fingerprints_measure_distance_whatever_the_strides() -> Result<()> {
    let device = Device::cuda(0)?;
    let x = normal(0, &[50, 90]).to_device(device)?;
    check_fingerprint(&x)?;
    check_fingerprint(&x.to_dtype(DType::F32)?)?;
    for offset in blinding_offsets()? {
        let offset = offset.to_device(device)?;
        assert_eq!(slope_with_own_noise(&offset, |_| 0)?.device(), device);
        assert_error(slope_with_own_noise(&offset, |call| call), ErrorKind::Numerical, "through the tape");
    }
    Ok(())
}

#[test]
#[ignore = "needs a CUDA device"]
fn the_checkers_run_on_the_device() -> Result<()> {
    let device = Device::cuda(0)?;
    let inputs = [normal(0, &[2, 3]).to_device(device)?, normal(1, &[3, 2]).to_device(device)?];
    let function: OnVars = |[x, w]| checkpoint(x, |x| x.tanh()?.cumsum(1))?.matmul(w)?.max_over(0);
    GradientCheck::new().run(inputs.clone(), function)?;
    let wrong: OnVars = |[x, w]| x.matmul(w.stop_gradient());
    assert_error(GradientCheck::new().run(inputs.clone(), wrong), ErrorKind::Check, "input 1");
    assert!(sweep_op_allocations(inputs, function)? > 10);

    let (check, mut kept) = (LeakCheck::new().warm_up(2).steps(3).device(device), Vec::new());
    let make = || Tensor::zeros_on([4], DType::F32, device);
    check.run(|steps| steps.try_for_each(|_| Tape::new().watch(make()?).sum()?.backward().map(drop)))?;
    let report = check.measure(|steps| steps.try_for_each(|_| make().map(|x| kept.push(x))))?;
    assert_eq!((report.growth_bytes, report.failures[0].meter), (48, Meter::Ledger));
    Ok(())
}
