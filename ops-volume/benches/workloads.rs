//! The timed workloads on volumes, at the sizes of a whole brain.

use std::process::ExitCode;

use autograd::{Result, Tape, Tensor};
use harness::{Timer, Workload, device, sized};
use ops_volume::{Augmentation, DiceCrossEntropy, Grid, Labels, Scan, Subject, scores, warp};
use tensor_core::{DType, RandomStream, ensure, s};

/// The sides of the MNI template.
const BRAIN: [usize; 3] = [197, 233, 189];
const PATCH: [usize; 3] = [128; 3];

fn main() -> ExitCode {
    let shrinkage = "a sixteenth of each side";
    harness::run_workloads(&[
        Workload::new("warp", |timer| warping(timer, true)).on_cuda().when_emulated(shrinkage),
        Workload::new("warp-field", |timer| warping(timer, false)).only_by_name(),
        Workload::new("dice", dice).on_cuda().when_emulated(shrinkage),
        Workload::new("resample", resample),
        Workload::new("augment", |timer| augment(timer, false)),
        Workload::new("augment-elastic", |timer| augment(timer, true)).only_by_name(),
        Workload::new("hausdorff", hausdorff),
    ])
}

/// A smooth function of the place, which runs from −1 to 1 along each axis.
fn volume(sides @ [_, height, width]: [usize; 3], function: impl Fn([f32; 3]) -> f32 + Sync) -> Result<Tensor> {
    let place = |index: usize| [index / (height * width), index / width % height, index % width];
    Tensor::from_fn(sides, |index| {
        function([0, 1, 2].map(|axis| 2.0 * place(index)[axis] as f32 / sides[axis] as f32 - 1.0))
    })
}

/// Above 0.2 in a ball, and above 0.45 in a deeply folded one.
fn brain(sides: [usize; 3], phase: f32) -> Result<Tensor> {
    volume(sides, |[x, y, z]| {
        let folds = 0.1 * (25.0 * x + phase).sin() * (21.0 * y).cos() + 0.05 * (29.0 * z - phase).sin();
        let depth = 1.0 - x.hypot(y).hypot(z);
        (depth + folds * (2.0 * depth).min(1.0)).max(0.0)
    })
}

fn tissues(scan: &Scan) -> Result<Labels> {
    Labels::new((scan.above(0.2)?.data() + scan.above(0.45)?.data())?, scan.grid().clone())
}

fn grid(sides: [usize; 3], [a, b, c]: [f64; 3]) -> Result<Grid> {
    Grid::new(sides, [[a, 0.0, 0.0, 0.0], [0.0, b, 0.0, 0.0], [0.0, 0.0, c, 0.0]])
}

/// VoxelMorph's size, and a field of up to five voxels. Registration needs only the field's gradient.
fn warping(timer: &mut Timer, watches_image: bool) -> Result<()> {
    let sides = [160, 192, 224].map(|side| sized(side, side / 16));
    let batch = |channels: &[Tensor]| Tensor::stack(channels, 0)?.unsqueeze(0)?.to_device(device());
    let wave = |axis: usize| {
        volume(sides, |place| 3.0 * (4.0 * place[axis]).sin() + 2.0 * (5.0 * place[(axis + 1) % 3] + place[2]).cos())
    };
    let (x, field) = (batch(&[brain(sides, 0.0)?])?, batch(&[wave(0)?, wave(1)?, wave(2)?])?);
    let upstream = RandomStream::new(0).normal_on(x.shape(), DType::F32, device())?;
    let results = timer.time(|| {
        let tape = Tape::new();
        let inputs =
            [tape.watch(field.clone()), if watches_image { tape.watch(x.clone()) } else { tape.input(x.clone()) }];
        let y = warp(inputs[1].clone(), inputs[0].clone())?;
        let (warped, gradients) = (y.value().clone(), tape.backward_from([(y, upstream.clone())])?);
        [Ok(warped)]
            .into_iter()
            .chain(inputs[..1 + usize::from(watches_image)].iter().map(|input| gradients.of(input)))
            .collect::<Result<Vec<_>>>()
    })?;
    timer.show_inputs([&x, &field, &upstream])?;
    timer.show_results(&results)?;
    // The warp is linear in the image, so its gradient is the adjoint.
    let product = |a: &Tensor, b: &Tensor| (a * b)?.to_dtype(DType::F64)?.sum()?.item::<f64>();
    results.get(2).map_or(Ok(()), |by_x| {
        ensure_close("⟨x, gradient⟩", product(by_x, &x)?, product(&results[0], &upstream)?, 1e-3)
    })
}

/// Two patches of 96³ voxels and seven classes.
fn dice(timer: &mut Timer) -> Result<()> {
    let side = sized(96, 6);
    let logits = RandomStream::new(0).normal_on([2, 7, side, side, side], DType::F32, device())?;
    let labels = Tensor::from_fn([2, side, side, side], |index| (index / 13 % 7) as u8)?.to_device(device())?;
    let (loss, gradient) = timer.time(|| {
        let tape = Tape::new();
        let logits = tape.watch(logits.clone());
        let loss = DiceCrossEntropy::new().forward(logits.clone(), &labels)?;
        Ok((loss.value().clone(), loss.backward()?.of(&logits)?))
    })?;
    timer.show_inputs([&logits, &labels])?;
    timer.show_results([&loss, &gradient])?;
    // Dice is 1/7 by chance, and ln Σ exp of seven normal numbers is 2.35 on average.
    ensure_close("the loss", loss.item()?, 6.0 / 7.0 + 2.35, 0.05)
}

/// From a clinical scan's voxels to a millimetre.
fn resample(timer: &mut Timer) -> Result<()> {
    let (sides, spacing) = ([256, 256, 150], [0.9375, 0.9375, 1.2]);
    let scan = Scan::new(brain(sides, 0.0)?, grid(sides, spacing)?)?;
    let resampled = timer.time(|| scan.to_spacing([1.0; 3]))?;
    timer.show_inputs([scan.data(), &Tensor::from_slice(&spacing, [3])?])?;
    timer.show_results([resampled.data()])?;
    ensure_close(
        "a voxel",
        resampled.data().slice(s![0, 120, 135, 96])?.item()?,
        scan.data().slice(s![0, 128, 144, 80])?.item()?,
        1e-6,
    )
}

/// A patch of a scan with four channels and of its labels. The peers get the affine map that is drawn here.
fn augment(timer: &mut Timer, is_elastic: bool) -> Result<()> {
    let channels = (0..4u8).map(|phase| brain(BRAIN, phase.into())).collect::<Result<Vec<_>>>()?;
    let scan = Scan::new(Tensor::stack(&channels, 0)?, grid(BRAIN, [1.0; 3])?)?;
    let subject = Subject::new(scan.clone(), tissues(&scan)?)?;
    drop(channels);
    let augmentation = Augmentation::new(PATCH).by_class([0.0, 0.0, 1.0]).rotation([0.3; 3]).zoom(0.8..=1.25);
    let augmentation = if is_elastic { augmentation.elastic(32.0, 3.0) } else { augmentation };
    let (patch, labels) = timer.time(|| augmentation.draw(&subject, &mut RandomStream::new(0)))?;
    let affine = Tensor::from_slice(patch.grid().affine().as_flattened(), [3, 4])?;
    timer.show_inputs([scan.data(), subject.labels().data(), &affine])?;
    timer.show_results([patch.data(), labels.data()])?;
    let agreement = tissues(&patch)?.data().equal(labels.data())?.to_dtype(DType::F32)?.mean()?;
    ensure_close("the share of labels that still fit the scan", agreement.item()?, 1.0, 0.03)
}

/// Grey and white matter.
fn hausdorff(timer: &mut Timer) -> Result<()> {
    let labels = |phase| tissues(&Scan::new(brain(BRAIN, phase)?, grid(BRAIN, [1.0; 3])?)?);
    let (prediction, truth) = (labels(0.0)?, labels(0.8)?);
    let distances: Vec<f64> =
        timer.time(|| Ok(scores(&prediction, &truth)?.iter().map(|score| score.hausdorff_95()).collect()))?;
    timer.show_inputs([prediction.data(), truth.data()])?;
    timer.show_results([&Tensor::from_slice(&distances, [2])?])?;
    // The folds move by 0.8/25 of the radius along one axis, and by less along another.
    ensure!(distances.iter().all(|distance| (1.0..5.0).contains(distance)), Check, "the distances are {distances:?}");
    Ok(())
}

fn ensure_close(what: &str, got: f64, want: f64, share: f64) -> Result<()> {
    ensure!((got - want).abs() <= share * want.abs().max(1.0), Check, "{what} is {got}, not {want}");
    Ok(())
}
