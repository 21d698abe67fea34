//! Smooth random fields: cubic B-splines through a coarse lattice of normal values.

use tensor_core::memory::Buffer;
use tensor_core::{DType, RandomStream, Result};

/// A field with a few components on the voxels of a volume.
pub(crate) struct Spline {
    /// The voxels from one knot to the next, and the knots, along each axis.
    spacing: [f64; 3],
    knots: [usize; 3],
    width: usize,
    /// For each component and each knot of the first two axes, the spline along a whole row.
    rows: Buffer<f64>,
}

impl Spline {
    /// The knots are at least a voxel apart, and each component's have their own deviation.
    pub(crate) fn random(
        sides: [usize; 3],
        spacing: [f64; 3],
        deviations: &[f64],
        random: &mut RandomStream,
    ) -> Result<Self> {
        // Closer knots would only add memory.
        let spacing = spacing.map(|voxels| voxels.max(1.0));
        let knots = [0, 1, 2].map(|axis| basis(sides[axis] - 1, spacing[axis]).0 + 4);
        let values = random.normal([deviations.len(), knots[0], knots[1], knots[2]], DType::F64)?;
        let mut rows = Buffer::dirty(values.len() / knots[2] * sides[2])?;
        for (index, (row, values)) in
            rows.chunks_mut(sides[2]).zip(values.as_slice::<f64>()?.chunks(knots[2])).enumerate()
        {
            for (column, value) in row.iter_mut().enumerate() {
                let (first, weights) = basis(column, spacing[2]);
                *value = deviations[index / (knots[0] * knots[1])]
                    * weights.iter().zip(&values[first..]).map(|(weight, value)| weight * value).sum::<f64>();
            }
        }
        Ok(Self { spacing, knots, width: sides[2], rows })
    }

    /// Adds a component's values along a row, from the voxel `first` on.
    #[inline(always)]
    pub(crate) fn add_row(&self, component: usize, [x, y, z]: [usize; 3], out: &mut [f64]) {
        let ((plane, of_planes), (row, [a, b, c, d])) = (basis(x, self.spacing[0]), basis(y, self.spacing[1]));
        for (plane, weight) in (plane..).zip(of_planes) {
            let start = ((component * self.knots[0] + plane) * self.knots[1] + row) * self.width + z;
            let [p, q, r, s] = [0, 1, 2, 3].map(|row| &self.rows[start + row * self.width..][..out.len()]);
            for i in 0..out.len() {
                out[i] += weight * ((a * p[i] + b * q[i]) + (c * r[i] + d * s[i]));
            }
        }
    }
}

/// The first of the four knots around a voxel, and their weights.
#[inline(always)]
fn basis(voxel: usize, spacing: f64) -> (usize, [f64; 4]) {
    let place = voxel as f64 / spacing;
    let (t, s) = (place - place.floor(), 1.0 - (place - place.floor()));
    let inner = |t: f64| (3.0 * t - 6.0) * t * t + 4.0;
    (place as usize, [s * s * s, inner(t), inner(s), t * t * t].map(|weight| weight / 6.0))
}
