//! The leak scenarios of segmentation and registration.

use autograd::check::Steps;
use autograd::{Layer, Param, Result, Tape, Tensor};
use harness::{Scenario, device, sized};
use ops_nn::{Adam, Conv, ConvOptions, Optimizer};
use ops_volume::{
    Augmentation, Connectivity, DiceCrossEntropy, Focal, Grid, Scan, SlidingWindow, Subject, bending_energy, diffusion,
    integrate_velocity, local_cross_correlation, scores, warp,
};
use tensor_core::{DType, RandomStream, ensure};

harness::leak_scenarios![
    // A subject of 0.16 MiB, a few patches of 16 KiB a channel, and a slab of logits.
    Scenario::new("volume-patches").steps(20, 100).peak_mib(2).run(segmentation),
    // A dozen fields of 48 KiB, and the correlation's two dozen sums of 32 KiB.
    Scenario::new("registration")
        .steps(10, 50)
        .peak_mib(2)
        .on_cuda()
        .when_emulated("6³ voxels, and 6 steps", |scenario| scenario.steps(3, 6))
        .run(registration),
];

/// Falls from 1 in the middle to 0 at the faces.
fn ball(side: usize) -> Result<Tensor> {
    Tensor::from_fn([side; 3], |index| {
        let squares =
            [side * side, side, 1].map(|stride| (2.0 * (index / stride % side) as f32 / side as f32 - 1.0).powi(2));
        (1.0 - squares.iter().sum::<f32>()).max(0.0)
    })
}

/// Trains on augmented patches, and predicts and scores the whole scan in every step.
fn segmentation(steps: &mut Steps) -> Result<()> {
    let grid = Grid::new([32; 3], [[0.0, 1.0, 0.0, 0.0], [2.0, 0.0, 0.0, 0.0], [0.0, 0.0, 1.5, 0.0]])?;
    let (scan, random) = (Scan::new(ball(32)?, grid)?, &mut RandomStream::new(0));
    let subject = Subject::new(scan.clone().z_scores(None)?, scan.above(0.3)?)?;
    drop(scan);
    let augmentation =
        Augmentation::new([16; 3]).by_class([1.0, 1.0]).rotation([0.3; 3]).elastic(12.0, 1.0).blur(1.0).noise(0.1);
    let model = Conv::new(1, 2, [1; 3], ConvOptions::new(), random)?;
    let (mut optimizer, mut dice) = (Adam::new(&model, 0.1), 0.0);
    for _ in steps {
        let (tape, (patch, labels)) = (Tape::new(), augmentation.draw(&subject, random)?);
        let (logits, labels) = (model.forward(tape.input(patch.data().unsqueeze(0)?))?, labels.data().unsqueeze(0)?);
        let loss =
            (Focal::new().forward(logits.clone(), &labels)? + DiceCrossEntropy::new().forward(logits, labels)?)?;
        optimizer.step(loss.backward()?)?;
        let predict = |window| model.forward(Tape::inference().input(window))?.detach();
        let found =
            SlidingWindow::new([20; 3]).labels(subject.scan(), predict)?.largest_components(Connectivity::Faces)?;
        dice = scores(&found, subject.labels())?[0].dice();
    }
    ensure!(dice > 0.8, Check, "the Dice score is {dice}");
    Ok(())
}

fn registration(steps: &mut Steps) -> Result<()> {
    let side = sized(16, 6);
    let moving = ball(side)?.reshape([1, 1, side, side, side])?.to_device(device())?;
    let (fixed, velocity) =
        (moving.flip(2)?, Param::new(Tensor::zeros_on([1, 3, side, side, side], DType::F32, device())?));
    let (mut optimizer, mut first, mut last) = (Adam::new(&velocity, 0.02), None, f64::NAN);
    for _ in steps {
        let tape = Tape::new();
        let field = integrate_velocity(tape.param(&velocity)?, 2)?;
        let similarity =
            local_cross_correlation(warp(tape.input(moving.clone()), field.clone())?, tape.input(fixed.clone()), 3)?;
        let loss = (((diffusion(field.clone())? + bending_energy(field)?)? * 0.1)? + similarity)?;
        last = loss.item()?;
        first.get_or_insert(last);
        optimizer.step(loss.backward()?)?;
    }
    ensure!(Some(last) < first, Check, "the loss went from {first:?} to {last}");
    Ok(())
}
