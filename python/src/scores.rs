//! The scores of a segmentation.

use ops_volume::{Grid, Labels, Score};
use pyo3::prelude::*;
use tensor_core::{Result, Tensor};

use crate::function::Function;

/// It takes the predicted and the true labels. Each constant is a label, followed by the fields of Python's `Score`.
#[pyfunction]
pub fn scores(spacing: [f64; 3], tolerance: f64) -> Function {
    let [x, y, z] = spacing;
    let affine = [[x, 0.0, 0.0, 0.0], [0.0, y, 0.0, 0.0], [0.0, 0.0, z, 0.0]];
    Function::new(move |inputs| {
        let mut labels = || {
            let data = inputs.constant()?;
            let grid = Grid::new(data.shape().to_array()?, affine)?;
            Labels::new(data, grid)
        };
        let row = |score: &Score| {
            let row = [
                score.label.into(),
                score.dice(),
                score.hausdorff(),
                score.hausdorff_95(),
                score.mean_surface_distance(),
                score.surface_dice(tolerance)?,
            ];
            Tensor::from_slice(&row, [row.len()])
        };
        Ok((Vec::new(), ops_volume::scores(&labels()?, &labels()?)?.iter().map(row).collect::<Result<_>>()?))
    })
}
