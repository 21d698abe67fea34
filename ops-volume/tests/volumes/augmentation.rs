//! Random patches.

use autograd::{Result, Tensor};
use ops_nn::data::{Batches, Dataset, TensorDataset};
use ops_volume::{Augmentation, Scan, Subject};
use tensor_core::{DType, RandomStream};

use crate::{assert_close, assert_refused, box_of_fours, millimetres, oblique, values, with_peak, world_coordinates};

fn subject() -> Result<Subject> {
    let grid = oblique([60, 70, 50]);
    Subject::new(world_coordinates(&grid), box_of_fours(&grid, [28..32, 30..35, 24..26]))
}

fn geometric(sides: [usize; 3]) -> Augmentation {
    Augmentation::new(sides)
        .by_class([0.0, 0.0, 0.0, 0.0, 1.0])
        .flips([true; 3])
        .rotation([0.5; 3])
        .zoom(0.8..=1.3)
        .shear(0.1)
}

#[test]
fn a_patch_lies_where_its_grid_says_and_takes_only_its_own_size() -> Result<()> {
    let subject = subject()?;
    for seed in 0..10 {
        let ((patch, labels), peak) = with_peak(|| geometric([9, 12, 7]).draw(&subject, &mut RandomStream::new(seed)))?;
        assert_close(patch.data(), world_coordinates(patch.grid()).data(), 1e-11);
        assert_eq!(values(labels.data()), values(subject.labels().onto(patch.grid())?.data()));
        assert!(values(labels.data()).contains(&4.0) && peak < 2 * patch.data().storage_bytes());
    }
    Ok(())
}

#[test]
fn an_elastic_deformation_moves_the_scan_and_its_labels_alike() -> Result<()> {
    let grid = millimetres([60; 3]);
    let subject = Subject::new(world_coordinates(&grid), box_of_fours(&grid, [25..35, 25..35, 25..35]))?;
    let (patch, labels) = geometric([20; 3]).elastic(10.0, 1.5).draw(&subject, &mut RandomStream::new(1))?;
    let is_inside = (patch.data() - 29.5)?.abs()?.less(5.0)?.all_over(0)?;
    assert_eq!(values(labels.data()), values(&(is_inside.to_dtype(DType::F64)? * 4.0)?));
    // A cubic spline passes on about a third of its knots' deviation.
    let deviation: f64 = (patch.data() - world_coordinates(patch.grid()).data())?.square()?.mean()?.sqrt()?.item()?;
    assert!((0.3..0.8).contains(&deviation), "{deviation}");
    Ok(())
}

#[test]
fn classes_are_drawn_by_their_ratios() -> Result<()> {
    let (subject, random) = (subject()?, &mut RandomStream::new(0));
    let voxel = Augmentation::new([1; 3]).by_class([1.0, 5.0, 0.0, 0.0, 3.0]);
    let labels = (0..400).map(|_| voxel.draw(&subject, random)?.1.data().item::<u8>()).collect::<Result<Vec<_>>>()?;
    assert!((265..335).contains(&labels.iter().filter(|&&label| label == 4).count()));
    Ok(())
}

#[test]
fn a_dataset_gives_the_same_bits_when_it_resumes() -> Result<()> {
    let run = |skipped: usize| -> Result<Vec<Vec<f64>>> {
        let subjects = [subject()?, subject()?];
        let augmentation =
            geometric([8; 3]).elastic(9.0, 1.0).bias_field(0.3).blur(2.0).gamma(0.7..=1.5).noise(0.1).probability(0.8);
        let patches =
            TensorDataset::new([Tensor::from_fn([6], |index| index as i64 % 2)?])?.map(move |[index], random| {
                let (scan, labels) = augmentation.draw(&subjects[index.item::<i64>()? as usize], random)?;
                Ok([scan.into_data(), labels.into_data()])
            });
        let batches = Batches::new(patches, 2)?.shuffled(7);
        batches.steps(skipped..6).map(|batch| Ok(batch?.iter().flat_map(values).collect())).collect()
    };
    let whole = run(0)?;
    assert!(whole[4..] == run(4)? && whole[0] != whole[3] && whole.concat().iter().all(|value| value.is_finite()));
    Ok(())
}

#[test]
fn noise_and_bias_fields_have_their_sizes() -> Result<()> {
    let (ones, random) =
        (Scan::new(Tensor::ones([30; 3], DType::F32)?, millimetres([30; 3]))?, &mut RandomStream::new(0));
    let spread = |x: Tensor| x.square()?.mean()?.sqrt()?.item::<f64>();
    assert!((spread((ones.clone().add_noise(0.2, random)?.into_data() - 1.0)?)? - 0.2).abs() < 0.005);
    let field = ones.bias_field(0.5, random)?.into_data().ln()?;
    let steps = spread((field.narrow(3, 1..)? - field.narrow(3, ..29)?)?)?;
    assert!((0.05..0.4).contains(&spread(field)?) && steps < 0.02);
    Ok(())
}

#[test]
fn mistakes_are_named() -> Result<()> {
    let subject = subject()?;
    let draw = |augmentation: Augmentation| augmentation.draw(&subject, &mut RandomStream::new(0));
    assert_refused(draw(Augmentation::new([4, 0, 4])), "sides");
    assert_refused(draw(geometric([4; 3]).zoom(0.0..=1.0)), "zoom");
    assert_refused(draw(geometric([4; 3]).noise(f64::NAN)), "noise");
    assert_refused(draw(geometric([4; 3]).elastic(0.0, 1.0)), "spacing");
    assert_refused(Subject::new(subject.scan().reorient("RAS")?, subject.labels().clone()), "one grid");
    Ok(())
}
