//! Volumes keep their places in the world, and labels stay labels.

use autograd::{Result, Tensor};
use ops_volume::{Grid, Labels, Scan};
use tensor_core::files::nifti;
use tensor_core::{DType, s};

use crate::{
    assert_close, assert_refused, box_of_fours, from_places, millimetres, normal, oblique, values, with_peak,
    world_coordinates,
};

#[test]
fn every_orientation_keeps_each_voxel_in_its_place_and_goes_back() -> Result<()> {
    let scan = world_coordinates(&oblique([3, 4, 5]));
    assert_eq!(scan.grid().orientation().as_deref(), Some("PSL"));
    for order in [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]] {
        for signs in 0..8 {
            let code =
                String::from_iter(order.map(|axis| [['L', 'R'], ['P', 'A'], ['I', 'S']][axis][signs >> axis & 1]));
            let turned = scan.reorient(&code.to_lowercase())?;
            assert_eq!(turned.grid().orientation(), Some(code));
            assert_close(turned.data(), world_coordinates(turned.grid()).data(), 1e-12);
            assert_eq!(values(turned.restore_grid()?.data()), values(scan.data()));
        }
    }
    Ok(())
}

#[test]
fn a_chain_of_steps_goes_back_to_the_file_and_its_header() -> Result<()> {
    let (folder, grid) = (tempfile::tempdir().unwrap(), oblique([12, 14, 9]));
    let (path, truth) = (folder.path().join("labels.nii.gz"), box_of_fours(&grid, [3..8, 2..9, 4..7]));
    nifti::write(&path, &nifti::Volume::new(truth.data().to_dtype(DType::F32)?, grid.geometry().clone()))?;
    let labels = Labels::read(&path)?;
    let prepared = labels.crop_to(&labels, 1)?.reorient("RAS")?.to_spacing([0.7; 3])?.pad_to([40, 1, 31])?;
    assert_eq!(prepared.grid().sides(), [40, 18, 31]);
    assert!(values(prepared.data()).iter().all(|label| [0.0, 4.0].contains(label)));
    prepared.write(folder.path().join("prepared.nii"))?;
    assert!(Labels::read(folder.path().join("prepared.nii"))?.grid().matches(prepared.grid()));

    prepared.restore_grid()?.write(folder.path().join("back.nii"))?;
    let (back, original) = (nifti::read(folder.path().join("back.nii"))?, nifti::read(&path)?);
    assert_eq!((values(&back.data), back.geometry), (values(&original.data), original.geometry));
    Ok(())
}

#[test]
fn resampling_is_exact_for_a_linear_function_in_the_size_of_its_result() -> Result<()> {
    let scan = world_coordinates(&oblique([41, 41, 21]));
    let (fine, peak) = with_peak(|| scan.to_spacing([0.8, 1.2, 1.0]))?;
    assert_close(fine.data(), world_coordinates(fine.grid()).data(), 1e-12);
    assert!(peak <= fine.data().storage_bytes() * 11 / 10);
    Ok(())
}

#[test]
fn files_of_many_channels_and_of_wide_labels() -> Result<()> {
    let (folder, grid) = (tempfile::tempdir().unwrap(), oblique([2, 3, 4]));
    let (path, scan) = (folder.path().join("volume.nii"), world_coordinates(&grid));
    scan.write(&path)?;
    assert_close(Scan::read(&path)?.data(), scan.data(), 1e-6);
    assert_refused(Labels::read(&path), "whole numbers");
    let wide = Labels::new(from_places(&grid, |[x, ..]| 16_777_217 * x as i64), grid)?;
    wide.write(&path)?;
    assert_eq!(values(Labels::read(&path)?.reorient("LPI")?.restore_grid()?.data()), values(wide.data()));
    Ok(())
}

#[test]
fn percentiles_are_those_of_a_sort_and_leave_out_what_is_not_finite() -> Result<()> {
    for dtype in [DType::F32, DType::F64] {
        // Half of the voxels tie at 0.
        let mut data = (normal(0, [50, 40, 41]).maximum(0.0)?
            - normal(1, [50, 40, 41]).greater(2.0)?.to_dtype(DType::F64)?)?
        .to_dtype(dtype)?;
        data.slice_assign(s![0, .., ..], f64::NAN)?;
        data.slice_assign(s![1, 0, ..], f64::INFINITY)?;
        let mut sorted: Vec<f64> = values(&data).into_iter().filter(|value| value.is_finite()).collect();
        sorted.sort_by(f64::total_cmp);
        let (scan, percents) = (Scan::new(data, millimetres([50, 40, 41]))?, [0.0, 0.5, 30.0, 77.7, 100.0]);
        for (percent, got) in percents.iter().zip(&scan.percentiles(&percents, None)?[0]) {
            let place = percent / 100.0 * (sorted.len() - 1) as f64;
            let [low, high] = [place.floor(), place.ceil()].map(|rank| sorted[rank as usize]);
            assert!((got - (low + (high - low) * place.fract())).abs() < 1e-12, "{percent}: {got}");
        }
        let finite = scan.z_scores(None)?.into_data().narrow(1, 2..)?;
        assert!(values(&finite).iter().all(|value| value.is_finite()));
    }
    Ok(())
}

#[test]
fn mistakes_are_named() -> Result<()> {
    let (grid, labels) =
        (millimetres([2; 3]), |value: f64| Labels::new(Tensor::full([2; 3], value, DType::F64)?, millimetres([2; 3])));
    let scan = world_coordinates(&grid);
    assert_refused(labels(0.5), "whole");
    assert_refused(labels(-1.0), "from 0");
    assert_refused(labels(f64::NAN), "NaN");
    assert_refused(scan.reorient("RAL"), "RAL");
    let unoriented = world_coordinates(&Grid::from_geometry([3; 3], Default::default())?).to_spacing([2.0; 3])?;
    assert_eq!(unoriented.grid().spacing(), [2.0; 3]);
    assert_refused(unoriented.reorient("RAS"), "sform");
    assert_refused(scan.to_spacing([1.0, 0.0, 1.0]), "positive");
    assert!(
        scan.to_spacing([1e-6; 3]).is_err()
            && scan.to_spacing([1e-300; 3]).is_err()
            && scan.pad_to([1 << 30; 3]).is_err()
    );
    assert_refused(scan.crop_to(&labels(0.0)?, 0), "got none");
    assert_refused(scan.clone().z_scores(&labels(0.0)?), "got none");
    assert_refused(scan.crop_to(&box_of_fours(&oblique([2; 3]), [0..1, 0..1, 0..1]), 0), "one grid");
    assert_refused(Grid::new([2; 3], [[1.0, 0.0, 0.0, 0.0]; 3]), "collapse");
    assert!(Scan::stack(&[]).is_err());
    Ok(())
}

#[test]
fn a_grid_that_is_only_stretched_gives_what_a_turned_one_does() -> Result<()> {
    let scan = Scan::new(normal(0, [2, 6, 7, 8]), millimetres([6, 7, 8]))?;
    let stretched = Grid::new([11, 5, 20], [[0.7, 0.0, 0.0, -1.1], [0.0, -2.0, 0.0, 7.3], [0.0, 0.0, 0.55, -1.5]])?;
    let turned = scan.onto(&stretched.reoriented("SRA")?)?;
    assert_close(scan.onto(&stretched)?.data(), turned.onto(&stretched)?.data(), 1e-13);
    Ok(())
}

#[test]
fn a_crop_gains_no_orientation_and_still_goes_back() -> Result<()> {
    let labels = box_of_fours(&Grid::from_geometry([6; 3], Default::default())?, [1..3, 2..5, 4..6]);
    let cropped = labels.crop_to(&labels, 0)?.to_spacing([0.5; 3])?.pad_to([7; 3])?;
    assert_eq!((cropped.grid().geometry().orientation(), cropped.grid().spacing()), (None, [0.5; 3]));
    assert_refused(cropped.reorient("RAS"), "sform");
    assert_eq!(values(cropped.restore_grid()?.data()), values(labels.data()));
    Ok(())
}
