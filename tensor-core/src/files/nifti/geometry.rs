//! The fields of a header that say where its voxels lie.

use std::array;

use super::fields::{FORM_CODES, Fields, PIXDIM, QFORM, SFORM, TOFFSET, XYZT_UNITS};
use crate::geometry::{Affine, Geometry, Qform, Sform};
use crate::{Result, ensure};

/// A header rounds to `f32`, and many programs round the spacing to four digits.
const SPACING_TOLERANCE: f64 = 1e-3;

impl Geometry {
    /// Analyze has only the spacing, and keeps other things where NIfTI has the rest.
    pub(super) fn from_fields(fields: &Fields, is_analyze: bool) -> Self {
        let [handedness, spacing @ ..] = fields.get::<8>(PIXDIM);
        if is_analyze {
            return Self { spacing, ..Self::default() };
        }
        let [qform_space, sform_space] = fields.get(FORM_CODES).map(|code| Some(code as i16).filter(|&code| code > 0));
        let ([units], [time_offset]) = (fields.get(XYZT_UNITS), fields.get(TOFFSET));
        let ([b, c, d, offset @ ..], rows) = (fields.get::<6>(QFORM), fields.get::<12>(SFORM));
        let affine = array::from_fn(|row| rows.as_chunks().0[row]);
        let is_mirrored = handedness < 0.0;
        let geometry = Self {
            spacing,
            units: units as u8,
            time_offset,
            sform: sform_space.map(|space| Sform { space, affine }),
            qform: qform_space.map(|space| Qform { space, quaternion: [b, c, d], offset, is_mirrored }),
            inherited_conflict: None,
        };
        Self { inherited_conflict: geometry.conflict(), ..geometry }
    }

    pub(super) fn store(&self, fields: &mut Fields) -> Result<()> {
        let bits = |conflict: Option<([f64; 3], Affine)>| {
            conflict.map(|(sizes, affine)| (sizes.map(f64::to_bits), affine.map(|row| row.map(f64::to_bits))))
        };
        ensure!(
            self.conflict().is_none() || bits(self.conflict()) == bits(self.inherited_conflict),
            Argument,
            "the spacing must be that of the affine, {:?}, got {:?}; change both with `set_affine`",
            self.voxel_sizes(),
            &self.spacing[..3]
        );
        let handedness = if self.qform.is_some_and(|qform| qform.is_mirrored) { -1.0 } else { 1.0 };
        fields.set(PIXDIM, &[&[handedness], &self.spacing[..]].concat());
        fields.set(XYZT_UNITS, &[self.units.into()]);
        fields.set(TOFFSET, &[self.time_offset]);
        let spaces = [self.qform.map(|qform| qform.space), self.sform.map(|sform| sform.space)];
        // Readers take any other code to mean that there is no transform.
        for space in spaces.into_iter().flatten() {
            ensure!(space > 0, Argument, "the code of a transform's space must be positive, got {space}");
        }
        fields.set(FORM_CODES, &spaces.map(|space| space.unwrap_or(0).into()));
        if let Some(qform) = self.qform {
            fields.set(QFORM, [qform.quaternion, qform.offset].as_flattened());
        }
        if let Some(sform) = self.sform {
            fields.set(SFORM, sform.affine.as_flattened());
        }
        Ok(())
    }

    /// The spacing and the sform, if they give the voxels different sizes. A qform is made from the spacing.
    fn conflict(&self) -> Option<([f64; 3], Affine)> {
        let (stated, actual) = ([0, 1, 2].map(|axis| self.spacing[axis]), self.voxel_sizes());
        let agrees = |axis: usize| (stated[axis].abs() - actual[axis]).abs() <= SPACING_TOLERANCE * actual[axis];
        self.sform.filter(|_| !(0..3).all(agrees)).map(|sform| (stated, sform.affine))
    }
}
