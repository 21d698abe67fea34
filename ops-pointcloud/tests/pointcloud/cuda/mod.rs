//! The CUDA kernels, held to the CPU's results. Sizes are chosen to cross the edges of warps, blocks and tiles.

mod costs;
mod search;
mod transport;

use autograd::{Result, Tape, Tensor, Var};
use tensor_core::memory::Account;
use tensor_core::{DType, Device, RandomStream, cuda};

use crate::clouds::{Kind, cloud};

#[test]
#[ignore = "needs NVRTC"]
fn kernels_compile() {
    cuda::compile_all("ops_pointcloud").unwrap();
}

/// f64 clouds of the shape `[count, size, dimension]`.
fn batch(kind: Kind, [count, size, dimension]: [usize; 3], seed: u64) -> Tensor {
    let points = cloud(kind, [count * size, dimension], &mut RandomStream::new(seed));
    points.and_then(|points| points.reshape([count, size, dimension])).unwrap()
}

fn with_coordinate(points: &Tensor, place: usize, value: f64) -> Tensor {
    let mut values = points.to_vec::<f64>().unwrap();
    values[place] = value;
    Tensor::from_vec(values, points.shape()).unwrap()
}

/// Runs `op` on both devices and compares all that it gives, and the gradients for random cotangents. Floats may differ
/// by the share `tolerance` of a tensor's largest, and the device must be left empty.
#[track_caller]
fn assert_like_cpu<const N: usize>(
    device: Device,
    inputs: &[Tensor; N],
    tolerance: f64,
    op: impl for<'t> Fn([Var<'t>; N]) -> Result<(Vec<Var<'t>>, Vec<Tensor>)>,
) {
    let run = |device: Device| -> Result<Vec<Tensor>> {
        let (tape, mut random) = (Tape::seeded(0, 0), RandomStream::new(9));
        let inputs = inputs.each_ref().map(|input| tape.watch(input.to_device(device).unwrap()));
        let (outputs, mut results) = op(inputs.clone())?;
        let mut seeds = Vec::new();
        for output in outputs {
            results.push(output.value().clone());
            seeds.push((output.clone(), random.uniform(output.shape(), output.dtype())?.to_device(device)?));
        }
        if !seeds.is_empty() {
            let gradients = tape.backward_from(seeds)?;
            results.extend(inputs.iter().filter_map(|input| gradients.get(input)).cloned());
        }
        assert!(results.iter().all(|result| result.device() == device));
        results.iter().map(|result| result.to_device(Device::CPU)?.to_dtype(DType::F64)).collect()
    };
    let account = Account::new(device);
    let (got, want) = (account.run(|| run(device)).unwrap(), run(Device::CPU).unwrap());
    assert_eq!((got.len(), account.usage().live), (want.len(), 0));
    for (number, (got, want)) in got.iter().zip(&want).enumerate() {
        assert_eq!(got.shape(), want.shape(), "result {number}");
        let (got, want) = (got.to_vec::<f64>().unwrap(), want.to_vec::<f64>().unwrap());
        let allowed = tolerance * want.iter().fold(1e-3, |largest: f64, value| largest.max(value.abs()));
        for (place, (got, want)) in got.iter().zip(&want).enumerate() {
            let is_close = (got - want).abs() <= allowed || (got.is_nan() && want.is_nan());
            assert!(is_close, "element {place} of result {number} is {got}, not {want}");
        }
    }
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(result: Result<T>, cause: &str) {
    let message = result.unwrap_err().to_string();
    assert!(message.contains(cause), "{message}");
}

#[test]
#[ignore = "needs a CUDA device"]
fn the_losses_of_meshes_run_and_their_search_says_that_it_does_not() -> Result<()> {
    let (device, meshes) = (Device::cuda(0)?, crate::meshes::meshes()?);
    for loss in crate::meshes::LOSSES {
        assert_like_cpu(device, &[meshes.vertices().clone()], 1e-12, |[vertices]| {
            Ok((vec![loss(vertices, &meshes)?], vec![]))
        });
    }
    let tape = Tape::new();
    let vertices = tape.input(meshes.vertices().to_device(device)?);
    assert_refused(
        ops_pointcloud::surface_distance(vertices.clone().expand([3, 16, 3])?, vertices.clone(), &meshes),
        "no kernel",
    );
    assert_refused(ops_pointcloud::cdist(vertices.clone(), vertices, ops_pointcloud::Distance::Squared), "no kernel");
    Ok(())
}
