//! What the reference files leave out: gradients, awkward inputs, memory, files and randomness.

mod augmentation;
mod cuda;
mod geometry;
mod inference;
mod losses;
mod sampling;

use autograd::check::scrambled;
use autograd::{Result, Tape, Tensor, Var};
use ops_volume::{Grid, Labels, Scan};
use tensor_core::memory::Account;
use tensor_core::{DType, Device, RandomStream, Shape};

fn normal(seed: u64, shape: impl Into<Shape>) -> Tensor {
    RandomStream::new(seed).normal(shape, DType::F64).unwrap()
}

fn values(x: &Tensor) -> Vec<f64> {
    x.to_device(Device::CPU).and_then(|x| x.to_dtype(DType::F64)?.to_vec()).unwrap()
}

#[track_caller]
fn assert_close(got: &Tensor, want: &Tensor, tolerance: f64) {
    assert_eq!(got.shape(), want.shape());
    for (index, (got, want)) in values(got).into_iter().zip(values(want)).enumerate() {
        let is_close =
            got == want || (got - want).abs() <= tolerance * want.abs().max(1.0) || got.is_nan() && want.is_nan();
        assert!(is_close, "element {index} is {got}, not {want}");
    }
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(outcome: Result<T>, words: &str) {
    let message = outcome.unwrap_err().to_string();
    assert!(message.contains(words), "{message}");
}

/// The value, and the gradients for a random cotangent.
fn with_gradients<const N: usize>(
    inputs: [Tensor; N],
    function: impl for<'t> Fn([Var<'t>; N]) -> Result<Var<'t>>,
) -> Result<Vec<Tensor>> {
    let tape = Tape::new();
    let inputs = inputs.map(|input| tape.watch(input));
    let y = function(inputs.clone())?;
    let gradients = tape.backward_from([(y.clone(), normal(9, y.shape()).to_device(y.device())?)])?;
    [y.detach()].into_iter().chain(inputs.iter().map(|input| gradients.of(input))).collect()
}

/// Checks that scrambled strides and channels that lie last, on `device`, give what plain inputs give on the CPU.
#[track_caller]
fn assert_same_for_any_layout<const N: usize>(
    device: Device,
    inputs: [&Tensor; N],
    function: impl for<'t> Fn([Var<'t>; N]) -> Result<Var<'t>>,
) -> Result<()> {
    let want = with_gradients(inputs.map(Tensor::clone), &function)?;
    for arrange in [scrambled, |x: &Tensor| x.move_axis(1, -1)?.contiguous()?.move_axis(-1, 1)] {
        let got = with_gradients(inputs.map(|x| arrange(&x.to_device(device).unwrap()).unwrap()), &function)?;
        got.iter().zip(&want).for_each(|(got, want)| assert_close(got, want, 1e-10));
    }
    Ok(())
}

/// The result, and the most bytes that were held for it.
fn with_peak<T>(work: impl FnOnce() -> Result<T>) -> Result<(T, usize)> {
    let account = Account::new(Device::CPU);
    Ok((account.run(work)?, account.usage().peak))
}

fn millimetres(sides: [usize; 3]) -> Grid {
    Grid::new(sides, [[1.0, 0.0, 0.0, 0.0], [0.0, 1.0, 0.0, 0.0], [0.0, 0.0, 1.0, 0.0]]).unwrap()
}

/// Its axes run towards the back, the top and the left, and its voxels are 2 × 1.5 × 3 mm.
fn oblique(sides: [usize; 3]) -> Grid {
    Grid::new(sides, [[0.56, 0.0, -2.88, 10.0], [-1.92, 0.0, -0.84, -20.0], [0.0, 1.5, 0.0, 5.0]]).unwrap()
}

fn from_places<T: tensor_core::Element>(grid: &Grid, function: impl Fn([usize; 3]) -> T + Sync) -> Tensor {
    let [_, height, width] = grid.sides();
    Tensor::from_fn(grid.sides(), |index| function([index / width / height, index / width % height, index % width]))
        .unwrap()
}

/// Each voxel has its own place in the world, in three channels.
fn world_coordinates(grid: &Grid) -> Scan {
    let channels =
        grid.affine().map(|[a, b, c, d]| from_places(grid, |[x, y, z]| a * x as f64 + b * y as f64 + c * z as f64 + d));
    Scan::new(Tensor::stack(&channels, 0).unwrap(), grid.clone()).unwrap()
}

/// Labels of 4 in a box, given as floats.
fn box_of_fours(grid: &Grid, ranges: [std::ops::Range<usize>; 3]) -> Labels {
    let voxels =
        from_places(grid, |place| if (0..3).all(|axis| ranges[axis].contains(&place[axis])) { 4.0f32 } else { 0.0 });
    Labels::new(voxels, grid.clone()).unwrap()
}
