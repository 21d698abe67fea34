//! Sliding windows and scores.

use std::sync::mpsc;

use autograd::{Result, Tensor};
use ops_volume::{Labels, Scan, SlidingWindow, score, scores};
use tensor_core::DType;

use crate::{assert_close, assert_refused, box_of_fours, from_places, millimetres, normal, oblique, values, with_peak};

#[test]
fn windows_of_a_pointwise_network_give_its_result_with_flips_and_report_progress() -> Result<()> {
    let (scan, (sender, reports)) = (Scan::new(normal(0, [2, 11, 3, 9]), oblique([11, 3, 9]))?, mpsc::channel());
    let windows = SlidingWindow::new([4, 5, 6]).overlap(0.5).flips([true, false, true]);
    let mut calls = 0;
    let logits = windows.progress(move |done, all| sender.send((done, all)).unwrap()).logits(&scan, |x| {
        calls += 1;
        x.square()
    })?;
    assert_close(logits.data(), &scan.data().clone().square()?, 1e-12);
    assert_eq!((calls, Vec::from_iter(reports)), (40, Vec::from_iter((0..=10).map(|done| (done, 10)))));
    Ok(())
}

#[test]
fn labels_take_a_slab_of_logits_and_lie_on_the_grid_of_the_file() -> Result<()> {
    let grid = oblique([24, 160, 24]);
    let scan = Scan::new(from_places(&grid, |[x, y, z]| ((x + y + z) % 20) as f32), grid.clone())?;
    let (turned, classes) = (scan.reorient("SAR")?, Tensor::from_fn([20, 1, 1, 1], |class| class as f32)?);
    let (labels, peak) =
        with_peak(|| SlidingWindow::new([8, 12, 12]).labels(&turned, |x| (x - &classes)?.abs()? * -1.0))?;
    assert_eq!(values(labels.restore_grid()?.data()), values(scan.data()));
    assert!(peak < 20 * scan.data().storage_bytes() / 8, "the peak is {peak}");
    assert_refused(SlidingWindow::new([8; 3]).labels(&scan, |x| x * f64::NAN), "NaN");
    assert_refused(SlidingWindow::new([8; 3]).labels(&scan, |x| x.narrow(2, 1..)), "shape");
    assert_refused(SlidingWindow::new([8; 3]).overlap(1.0).labels(&scan, Ok), "overlap");
    Ok(())
}

#[test]
fn the_distance_transform_is_that_of_all_pairs() -> Result<()> {
    for (seed, sides @ [_, height, width]) in (0..).zip([[9, 8, 13], [1, 17, 5], [12, 1, 1], [6, 7, 1]]) {
        let (grid, sites) = (oblique(sides), normal(seed, sides).greater(1.5)?);
        let places: Vec<[usize; 3]> = (0..)
            .zip(sites.to_vec::<bool>()?)
            .filter(|site| site.1)
            .map(|(at, _)| [at / width / height, at / width % height, at % width])
            .collect();
        let between = |a: [usize; 3], b: [usize; 3]| {
            (0..3).map(|axis| (a[axis].abs_diff(b[axis]) as f64 * grid.spacing()[axis]).powi(2)).sum::<f64>().sqrt()
        };
        let want =
            from_places(&grid, |own| places.iter().map(|&site| between(own, site)).fold(f64::INFINITY, f64::min));
        assert_close(&Labels::new(sites, grid.clone())?.distance_transform()?.data().squeeze(0)?, &want, 1e-6);
    }
    Ok(())
}

#[test]
fn an_empty_class_gives_infinite_distances_or_nan() -> Result<()> {
    let grid = millimetres([6; 3]);
    let (some, none) = (box_of_fours(&grid, [1..4, 0..6, 2..3]), Labels::new(Tensor::zeros([6; 3], DType::U8)?, grid)?);
    for [prediction, truth] in [[&some, &none], [&none, &some]] {
        let score = scores(prediction, truth)?.remove(0);
        assert_eq!([score.dice(), score.surface_dice(1e300)?], [0.0; 2]);
        assert_eq!(
            [
                score.hausdorff(),
                score.hausdorff_95(),
                score.mean_surface_distance(),
                score.directed_mean_surface_distance()
            ],
            [f64::INFINITY; 4]
        );
    }
    let absent = score(&some, &some, 2)?;
    assert!(
        [absent.dice(), absent.hausdorff_95(), absent.mean_surface_distance(), absent.surface_dice(1.0)?]
            .iter()
            .all(|value| value.is_nan())
    );
    assert!(scores(&none, &none)?.is_empty());
    assert_refused(scores(&some, &some.reorient("LAS")?), "one grid");
    Ok(())
}

#[test]
fn surfaces_near_and_far_have_the_distances_of_the_transform() -> Result<()> {
    // Every voxel of a checkerboard is on its surface.
    let grid = oblique([5, 30, 40]);
    let board = |keeps: &(dyn Fn(usize) -> bool + Sync)| {
        Labels::new(from_places(&grid, |[x, y, z]| (x + y + z) % 2 == 0 && keeps(x * y + z)), grid.clone())
    };
    let all = board(&|_| true)?;
    for truth in [board(&|key| key % 5 == 0)?, board(&|key| key == 155)?] {
        let distances = truth.distance_transform()?.data().squeeze(0)?.masked_select(&all.data().greater(0)?)?;
        let score = score(&all, &truth, 1)?;
        assert_close(&Tensor::scalar(score.directed_mean_surface_distance())?, &distances.mean()?, 1e-6);
        assert_close(&Tensor::scalar(score.hausdorff())?, &distances.max()?, 1e-6);
    }
    Ok(())
}
