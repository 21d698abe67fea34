//! How a displacement changes volumes.

use autograd::Var;
use tensor_core::{Context, Result, ensure, located};

use crate::layout::field_rank;

/// det(I + ∇u) at each voxel, as `[N, sides…]`, for a displacement u as [`warp`](crate::warp) takes it. It is 1 where volumes are
/// kept, and not positive where the map folds.
///
/// The derivatives are those of NumPy's `gradient`: central, and one-sided at the ends.
#[located]
pub fn jacobian_determinant(displacement: Var<'_>) -> Result<Var<'_>> {
    let displacement = displacement.widened()?;
    let run = || {
        let (rank, shape) = (field_rank(displacement.value(), "displacement")?, displacement.shape());
        ensure!(
            shape[2..].iter().all(|&side| side >= 2),
            Shape,
            "every side must be at least 2, got the shape {shape}"
        );
        let entry = |row: usize, column: usize| {
            let slopes = derivative(displacement.clone().select(1, row)?, column + 1);
            if row == column { slopes? + 1.0 } else { slopes }
        };
        // Of the last two rows.
        let minor = |[left, right]: [usize; 2]| {
            (entry(rank - 2, left)? * entry(rank - 1, right)?)? - (entry(rank - 2, right)? * entry(rank - 1, left)?)?
        };
        if rank == 2 {
            return minor([0, 1]);
        }
        let term = |column: usize| minor([(column + 1) % 3, (column + 2) % 3])? * entry(0, column)?;
        (term(0)? + term(1)?)? + term(2)?
    };
    run().context("jacobian_determinant")
}

fn derivative(x: Var<'_>, axis: usize) -> Result<Var<'_>> {
    let side = x.shape()[axis];
    let difference = |start: usize, count: usize, gap: usize| {
        (x.clone().narrow(axis, start + gap..start + gap + count)? - x.clone().narrow(axis, start..start + count)?)?
            / gap as f64
    };
    Var::cat([difference(0, 1, 1)?, difference(0, side - 2, 2)?, difference(side - 2, 1, 1)?], axis)
}
