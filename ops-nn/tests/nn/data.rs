use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use autograd::check::LeakCheck;
use autograd::{Result, Tensor};
use ops_nn::data::{Batches, Dataset, TensorDataset, augment, prefetch};
use tensor_core::memory::{Account, Refusal};
use tensor_core::{DType, Device, RandomStream};

use crate::support::{assert_close, assert_fails, normal, numbers};

fn counting(count: usize) -> Result<TensorDataset<1>> {
    TensorDataset::new([Tensor::from_fn([count], |index| index as f64)?])
}

fn collect(batches: impl Iterator<Item = Result<[Tensor; 1]>>) -> Result<Vec<Vec<f64>>> {
    batches.map(|batch| batch.map(|[x]| numbers(&x))).collect()
}

#[test]
fn every_epoch_has_each_sample_once() -> Result<()> {
    let shared: Arc<dyn Dataset<1>> = Arc::new(counting(5)?);
    let plain = Batches::new(shared, 2)?;
    assert_eq!(collect(plain.epoch(1))?, [vec![0.0, 1.0], vec![2.0, 3.0], vec![4.0]]);
    assert_eq!(collect(plain.drop_last(true).steps(1..3))?, [[2.0, 3.0], [0.0, 1.0]]);
    let shuffled = Batches::new(counting(50)?, 8)?.shuffled(1);
    let (mut first, second) = (collect(shuffled.epoch(0))?.concat(), collect(shuffled.epoch(1))?.concat());
    assert!(first != second && first != collect(shuffled.shuffled(2).epoch(0))?.concat());
    first.sort_by(f64::total_cmp);
    assert_eq!(first, (0..50).map(f64::from).collect::<Vec<_>>());
    Ok(())
}

#[test]
fn subsets_split_a_dataset() -> Result<()> {
    let all = Arc::new(counting(6)?);
    let (training, validation) = (all.clone().subset([5, 0, 3])?, all.clone().subset(1..3)?);
    assert_eq!(collect(Batches::new(training, 2)?.epoch(0))?, [vec![5.0, 0.0], vec![3.0]]);
    let random = &mut RandomStream::new(0);
    assert_eq!(numbers(&validation.sample(1, random)?[0]), [2.0]);
    assert_fails(validation.sample(2, random), &["subset", "2 samples", "got 2"]);
    assert_fails(all.subset(0..usize::MAX), &["subset", "6 samples", "got 6"]);
    Ok(())
}

#[test]
fn a_batch_depends_on_its_step_alone() -> Result<()> {
    let noisy = counting(10)?.map(|[x], random| Ok([augment::jitter(x, 0.1, 0.2, random)?]));
    let batches = Batches::new(noisy, 4)?.shuffled(3);
    let all = collect(batches.steps(0..9))?;
    assert_eq!(collect(prefetch(batches.steps(4..9), 2)?)?, all[4..]);
    assert!(all[0].iter().all(|value| !all[1..].concat().contains(value) || (value - value.round()).abs() > 0.19));
    Ok(())
}

#[test]
fn bad_datasets_are_errors() -> Result<()> {
    assert_fails(TensorDataset::new([normal(&[3, 2], 0), normal(&[4], 0)]), &["[3, 2]", "[4]"]);
    assert_fails(Batches::new(counting(3)?, 0), &["size"]);
    assert_fails(collect(Batches::new(counting(3)?, 4)?.drop_last(true).steps(0..1)), &["3 samples", "4"]);
    assert_eq!(Batches::new(counting(0)?, 4)?.epoch(0).len(), 0);
    let ragged = counting(3)?.map(|[x], _| Ok([x.expand([x.item::<u8>()?.into()])?]));
    assert_fails(collect(Batches::new(ragged, usize::MAX)?.epoch(0)), &["batch 0", "sample 1", "[1]"]);
    let (endless, account) =
        (TensorDataset::new([Tensor::zeros([1 << 40, 0], DType::F32)?])?, Account::new(Device::CPU));
    account.refuse(Refusal::Only(1));
    assert_fails(account.run(|| collect(Batches::new(endless, usize::MAX)?.epoch(0))), &["batch 0", "memory"]);
    assert_fails(prefetch(0..1, 0), &["prefetch", "0"]);
    Ok(())
}

#[test]
fn prefetch_is_bounded_and_ends_with_its_iterator() -> Result<()> {
    let (account, made) = (Account::new(Device::CPU), Arc::new(AtomicUsize::new(0)));
    let counter = Arc::clone(&made);
    let endless = std::iter::repeat_with(move || {
        counter.fetch_add(1, SeqCst);
        Tensor::zeros([1000], DType::U8)
    });
    let mut ahead = account.run(|| prefetch(endless, 3))?;
    ahead.by_ref().take(5).try_for_each(|item| item.map(drop))?;
    while made.load(SeqCst) < 8 {
        std::thread::yield_now();
    }
    drop(ahead);
    assert_eq!((made.load(SeqCst), account.usage().live), (8, 0));
    assert!((3000..=4000).contains(&account.usage().peak));
    Ok(())
}

#[test]
fn the_leak_check_sees_through_prefetch() -> Result<()> {
    // The last batch of an epoch is short, so even a full queue would vary in size.
    let batches = Batches::new(counting(10)?, 4)?;
    let check = |warm_up, keeps_batches| {
        LeakCheck::new().warm_up(warm_up).steps(31).run(|steps| {
            let mut kept = Vec::new();
            for (_, batch) in steps.zip(prefetch(batches.steps(0..usize::MAX), 2)?) {
                kept.extend(Some(batch?).filter(|_| keeps_batches));
            }
            Ok(())
        })
    };
    (1..20).try_for_each(|warm_up| check(warm_up, false))?;
    assert_fails(check(3, true), &["grew by 832 bytes in 31 steps"]);
    assert!(!LeakCheck::is_running());
    Ok(())
}

#[test]
#[should_panic = "the loader broke"]
fn a_panic_while_loading_is_not_taken_for_the_end() {
    prefetch((0..3).inspect(|&item| assert!(item < 2, "the loader broke")), 1).unwrap().for_each(drop);
}

#[test]
fn images_and_their_labels_stay_aligned() -> Result<()> {
    let labels = Tensor::from_fn([4, 5], |place| place as i64)?;
    let (image, random) = (labels.to_dtype(DType::F32)?.expand([2, 4, 5])?, &mut RandomStream::new(0));
    let mut corners = std::collections::BTreeSet::new();
    for _ in 0..100 {
        let cropped = augment::crop([image.clone(), labels.clone()], &[3, 3], random)?;
        let [image, labels] = augment::flip(cropped, -1, random)?;
        assert_eq!(numbers(&image), numbers(&labels).repeat(2));
        corners.insert(labels.to_vec::<i64>()?[0]);
    }
    assert!(corners.into_iter().eq(0..10));
    assert_fails(augment::crop([image.clone()], &[5, 5], random), &["crop", "[5, 5]", "[4, 5]"]);
    assert_fails(augment::flip([image, labels], -3, random), &["flip", "[4, 5]"]);
    Ok(())
}

#[test]
fn rotating_and_zooming_moves_a_ramp_exactly() -> Result<()> {
    let ramp = |stride: usize| Tensor::from_fn([9, 9], |place| (place / stride % 9) as f64 - 4.0);
    let sample = [ramp(9)?, ramp(1)?, ramp(1)?.to_dtype(DType::I64)?];
    let random = &mut RandomStream::new(1);
    let [rows, columns, labels] = augment::rotate_and_zoom(sample.clone(), 1.0, 2.0..=2.0, random)?;
    let radii = |rows: &Tensor, columns: &Tensor| rows.clone().zip_map(columns.clone(), f64::hypot);
    assert_close(&numbers(&(radii(&rows, &columns)? * 2.0)?), &numbers(&radii(&sample[0], &sample[1])?), 1e-13);
    assert!((numbers(&rows)[0] - numbers(&rows)[8]).abs() > 0.1);
    assert_eq!(numbers(&labels), numbers(&columns.round()?));
    assert_fails(augment::rotate_and_zoom(sample, f64::NAN, 1.0..=1.0, random), &["rotate_and_zoom", "NaN"]);
    Ok(())
}

#[test]
fn points_are_rotated_rigidly_and_evenly() -> Result<()> {
    let (basis, random) = (Tensor::eye(3, DType::F64)?, &mut RandomStream::new(0));
    for (about, want) in [(None, [0.0; 9]), (Some(1), [0.0, 0.0, 0.0, 0.0, 1.0, 0.0, 0.0, 0.0, 0.0])] {
        let rotations = (0..2000).map(|_| augment::rotate_points(basis.clone(), about, random));
        let rotations = Tensor::stack(&rotations.collect::<Result<Vec<_>>>()?, 0)?;
        let squares = rotations.matmul(&rotations.transpose(1, 2)?)?;
        assert_close(&numbers(&squares), &numbers(&basis).repeat(2000), 1e-14);
        assert_close(&numbers(&rotations.mean_over(0)?), &want, 0.06);
    }
    let scaled = numbers(&augment::scale(basis.clone(), 2.0..=3.0, random)?);
    assert!((2.0..=3.0).contains(&scaled[0]) && scaled[0] == scaled[8]);
    let noise = augment::jitter(Tensor::zeros([100], DType::F64)?, 1.0, 0.5, random)?;
    assert_eq!(noise.abs()?.max()?.item::<f64>()?, 0.5);
    let integers = basis.to_dtype(DType::I64)?;
    assert_fails(augment::rotate_points(integers.clone(), None, random), &["rotate_points", "f32 or f64", "i64"]);
    assert_fails(augment::scale(integers.clone(), 2.0..=2.0, random), &["scale", "f32 or f64", "i64"]);
    assert_fails(augment::jitter(integers, 1.0, 1.0, random), &["jitter", "f32 or f64", "i64"]);
    assert_fails(augment::rotate_points(basis, Some(3), random), &["rotate_points", "3"]);
    Ok(())
}
