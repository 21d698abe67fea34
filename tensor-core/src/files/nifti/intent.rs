//! What a header says that its values mean.

use super::fields::{Fields, INTENT_CODE, INTENT_NAME, INTENT_PARAMETERS};

/// What the voxels stand for, by which other programs know a displacement field or a map of some statistic. The default says nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Intent {
    /// NIfTI's `intent_code`: 3 is Student's t, 1002 labels, 1006 displacements and 1007 other vectors.
    pub code: i16,
    /// What the code needs besides, such as degrees of freedom.
    pub parameters: [f64; 3],
    /// Free text, filled up with zeros.
    pub name: [u8; 16],
}

impl Intent {
    pub(super) fn from_fields(fields: &Fields) -> Self {
        let ([code], name) = (fields.get(INTENT_CODE), fields.get(INTENT_NAME));
        Self { code: code as i16, parameters: fields.get(INTENT_PARAMETERS), name: name.map(|byte| byte as u8) }
    }

    pub(super) fn store(&self, fields: &mut Fields) {
        fields.set(INTENT_CODE, &[self.code.into()]);
        fields.set(INTENT_PARAMETERS, &self.parameters);
        fields.set(INTENT_NAME, &self.name.map(f64::from));
    }
}
