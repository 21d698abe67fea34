//! One labelled scan, brought to the network's grid.

use std::path::{Path, PathBuf};

use autograd::{Context, Result, Tensor};
use ops_volume::{Grid, Labels, Scan, Subject};
use tensor_core::{DType, RandomStream, ensure};

/// A voxel belongs to a tissue where its map is above half its largest value.
pub(crate) fn read(path: &Path, maps: [&PathBuf; 2], spacing: f64) -> Result<Subject> {
    let scan = prepare(read_one(path)?, spacing).context(path.display())?;
    let [grey, white] = maps.map(|path| {
        let map = read_one(path)?;
        let half = map.percentiles(&[100.0], None)?[0][0] / 2.0;
        let tissue = map.onto(scan.grid())?.above(half)?.into_data();
        ensure!(
            tissue.max()?.item::<u8>()? > 0,
            Argument,
            "{}: the map must overlap the scan, got {}",
            path.display(),
            map.grid()
        );
        Ok(tissue)
    });
    let labels = Labels::new(grey?.maximum((white? * 2)?)?, scan.grid().clone())?;
    Subject::new(scan, labels)
}

fn read_one(path: &Path) -> Result<Scan> {
    let scan = Scan::read(path)?;
    let count = scan.data().shape()[0];
    ensure!(count == 1, Shape, "{}: there must be one volume, got {count}", path.display());
    Ok(scan)
}

/// A ball of white matter with a folded surface, in a shell of grey matter, under noise. Its slices are thick, sagittal and tilted.
pub(crate) fn phantom(spacing: f64, random: &mut RandomStream) -> Result<Subject> {
    const SIDES: [usize; 3] = [96, 96, 64];
    let grid = Grid::new(SIDES, [[0.0, 0.0, -1.5, 48.0], [-0.96, 0.28, 0.0, 33.0], [0.28, 0.96, 0.0, -59.0]])?;
    let label = |index: usize| {
        let place = [index / SIDES[2] / SIDES[1], index / SIDES[2] % SIDES[1], index % SIDES[2]];
        let [x, y, z] = [0, 1, 2].map(|axis| 2.0 * place[axis] as f64 / SIDES[axis] as f64 - 1.0);
        let radius = x.hypot(0.9 * y).hypot(z);
        let folds = 0.12 * (13.0 * x).sin() * (11.0 * y).cos() + 0.05 * (15.0 * z).sin();
        u8::from(radius + 0.3 * folds < 0.85) + u8::from(radius + folds < 0.6)
    };
    let clean = Tensor::from_fn(SIDES, |index| [0.0f32, 0.65, 1.0][usize::from(label(index))])?;
    let scan = prepare(Scan::new((random.normal(SIDES, DType::F32)? * 0.12 + clean)?, grid.clone())?, spacing)?;
    let labels = Labels::new(Tensor::from_fn(SIDES, label)?, grid)?.onto(scan.grid())?;
    Subject::new(scan, labels)
}

/// The head alone, from 0 to 1, in RAS and at the network's spacing. Voxels that are NaN count as background.
fn prepare(scan: Scan, spacing: f64) -> Result<Scan> {
    let head = scan.foreground()?;
    let mut scan = scan.percentile_window(0.5, 99.5, &head)?.crop_to(&head, 4)?;
    if scan.grid().orientation().is_some() {
        scan = scan.reorient("RAS")?;
    }
    scan.to_spacing([spacing; 3])?.pad_to([1, 1, 12])
}
