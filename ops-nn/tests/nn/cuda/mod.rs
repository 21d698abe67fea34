//! Every kernel against the CPU. These tests are skipped where there is no device.

mod budget;
mod costs;
mod pointwise;
mod spatial;
mod statistics;
mod training;

use autograd::{Layer, Module, Result, Tape, Tensor, Var};
use tensor_core::{DType, Device, cuda};

use crate::support::{normal, numbers};

#[test]
#[ignore = "needs NVRTC"]
fn kernels_compile() -> Result<()> {
    cuda::compile_all("ops_nn").map(drop)
}

type Function<'a, const N: usize> = dyn for<'t> Fn([Var<'t>; N]) -> Result<Var<'t>> + 'a;

/// How the inputs and the cotangent lie in memory.
#[derive(Clone, Copy, Debug)]
enum Layout {
    RowMajor,
    ChannelsLast,
    /// Channels last, behind one more that spoils their alignment, and with the first and the last axis reversed.
    Scattered,
}

impl Layout {
    fn of(self, x: Tensor) -> Result<Tensor> {
        match self {
            Self::ChannelsLast if x.rank() >= 2 => x.move_axis(1, -1)?.copy()?.move_axis(-1, 1),
            Self::Scattered if x.rank() >= 2 && !x.is_empty() => {
                let reversed = x.flip(0)?.flip(-1)?;
                let longer = Tensor::cat(&[reversed.narrow(1, ..1)?, reversed], 1)?;
                Self::ChannelsLast.of(longer)?.narrow(1, 1..)?.flip(0)?.flip(-1)
            }
            _ => Ok(x),
        }
    }
}

/// The value, the gradients of the inputs and the params, and the buffers afterwards.
fn results<const N: usize>(
    (device, dtype, layout): (Device, DType, Layout),
    module: &dyn Module,
    inputs: &[Tensor; N],
    function: &Function<N>,
) -> Result<Vec<Vec<f64>>> {
    // Both dtypes start from the same values.
    let place = |x: &Tensor| layout.of(x.to_dtype(DType::F32)?.to_dtype(dtype)?.to_device(device)?);
    let before: Vec<_> = module.named_params().into_iter().map(|(_, param)| (param.value(), param)).collect();
    module.set_dtype(dtype)?;
    module.set_device(device)?;
    let (tape, placed) = (Tape::seeded(0, 0), inputs.iter().map(place).collect::<Result<Vec<_>>>()?);
    let inputs: [Var; N] = std::array::from_fn(|index| tape.watch(placed[index].clone()));
    let y = function(inputs.clone())?;
    let gradients = tape.backward_from([(y.clone(), place(&normal(y.shape(), 99))?)])?;

    let mut all = vec![y.value().clone()];
    all.extend(inputs.iter().filter_map(|input| gradients.get(input)).cloned());
    all.extend(before.iter().map(|(_, param)| gradients.get(param).cloned().unwrap_or_else(|| param.value())));
    assert!(all.iter().all(|result| result.device() == device));
    module.set_device(Device::CPU)?;
    module.set_dtype(DType::F32)?;
    before.into_iter().try_for_each(|(value, param)| param.set(value))?;
    all.iter().map(|result| Ok(numbers(&result.to_device(Device::CPU)?))).collect()
}

/// Checks the device in both dtypes and all layouts against the CPU in `f64`. NaNs and infinities must match.
#[track_caller]
fn agree_with<const N: usize>(
    device: Device,
    module: &dyn Module,
    inputs: [Tensor; N],
    function: &Function<N>,
) -> Result<()> {
    let want = results((Device::CPU, DType::F64, Layout::RowMajor), module, &inputs, function)?;
    let runs = [(DType::F64, Layout::RowMajor), (DType::F64, Layout::Scattered), (DType::F32, Layout::ChannelsLast)];
    for (dtype, layout) in runs {
        let got = results((device, dtype, layout), module, &inputs, function)?;
        let shapes = inputs.each_ref().map(Tensor::shape);
        assert_same(
            &got,
            &want,
            if dtype == DType::F64 { 1e-11 } else { 2e-5 },
            &format!("{dtype} {layout:?} {shapes:?}"),
        );
    }
    Ok(())
}

#[track_caller]
fn agree<const N: usize>(device: Device, inputs: [Tensor; N], function: &Function<N>) -> Result<()> {
    agree_with(device, &(), inputs, function)
}

#[track_caller]
fn layer_agrees(device: Device, layer: &dyn Layer, x: Tensor) -> Result<()> {
    agree_with(device, layer, [x], &|[x]| layer.forward(x))
}

/// The tolerance is relative to each result's largest finite value, or to 1.
#[track_caller]
fn assert_same(got: &[Vec<f64>], want: &[Vec<f64>], tolerance: f64, label: &str) {
    assert_eq!(got.len(), want.len(), "{label}");
    for (result, (got, want)) in got.iter().zip(want).enumerate() {
        assert_eq!(got.len(), want.len(), "{label}");
        let size = want.iter().filter(|value| value.is_finite()).fold(1.0, |size: f64, value| size.max(value.abs()));
        for (index, (got, want)) in got.iter().zip(want).enumerate() {
            let is_close = got == want || (got - want).abs() <= tolerance * size || (got.is_nan() && want.is_nan());
            assert!(is_close, "{label}: element {index} of result {result} is {got}, not {want}");
        }
    }
}

/// Normal values, with a NaN in the middle.
fn with_nan(shape: &[usize]) -> Result<Tensor> {
    let mut x = normal(shape, 0);
    let middle = x.len() / 2;
    x.as_slice_mut::<f64>()?[middle] = f64::NAN;
    Ok(x)
}

/// The gradient of Σ f(x)², so that checking it runs the second derivatives of f.
fn input_gradient<'t>(x: Var<'t>, function: impl Fn(Var<'t>) -> Result<Var<'t>>) -> Result<Var<'t>> {
    Ok(function(x.clone())?.square()?.vjp(1.0, &[&x])?.remove(0))
}
