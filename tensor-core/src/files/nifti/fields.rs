//! Where each version of the header keeps its numbers.

use crate::files::Encoding::{F32, F64, I16, I32, I64, U8};
use crate::files::input::Input;
use crate::files::{ByteOrder, Encoding};
use crate::{Result, bail};

/// A version of the header.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Version {
    /// What every program reads. Axes have at most 32,767 voxels, and geometry is rounded to `f32`.
    Nifti1,
    /// Sizes and geometry in 64 bits.
    Nifti2,
}

impl Version {
    /// The bytes of the header, which is also its first field.
    pub(super) const fn size(self) -> usize {
        match self {
            Self::Nifti1 => 348,
            Self::Nifti2 => 540,
        }
    }

    /// The first byte at which the voxels of an `.nii` file may start. Four bytes say whether extensions follow.
    pub(super) const fn least_offset(self) -> usize {
        self.size() + 4
    }

    /// Where the magic string is, and what it says.
    fn magic(self, is_pair: bool) -> (usize, &'static [u8]) {
        match (self, is_pair) {
            (Self::Nifti1, false) => (344, b"n+1\0"),
            (Self::Nifti1, true) => (344, b"ni1\0"),
            (Self::Nifti2, false) => (4, b"n+2\0\r\n\x1a\n"),
            (Self::Nifti2, true) => (4, b"ni2\0\r\n\x1a\n"),
        }
    }
}

/// The byte at which a number or a run of numbers starts, and its type, in NIfTI-1 and in NIfTI-2.
#[derive(Clone, Copy)]
pub(super) struct Field([(usize, Encoding); 2]);

const SIZEOF_HDR: Field = Field([(0, I32), (0, I32)]);
pub(super) const DIM: Field = Field([(40, I16), (16, I64)]);
pub(super) const INTENT_PARAMETERS: Field = Field([(56, F32), (80, F64)]);
pub(super) const INTENT_CODE: Field = Field([(68, I16), (504, I32)]);
pub(super) const INTENT_NAME: Field = Field([(328, U8), (508, U8)]);
pub(super) const DATATYPE: Field = Field([(70, I16), (12, I16)]);
pub(super) const BITPIX: Field = Field([(72, I16), (14, I16)]);
pub(super) const PIXDIM: Field = Field([(76, F32), (104, F64)]);
pub(super) const VOX_OFFSET: Field = Field([(108, F32), (168, I64)]);
/// `scl_slope` and `scl_inter`.
pub(super) const SCALING: Field = Field([(112, F32), (176, F64)]);
pub(super) const XYZT_UNITS: Field = Field([(123, U8), (500, I32)]);
pub(super) const TOFFSET: Field = Field([(136, F32), (216, F64)]);
/// `glmin`, which only NIfTI-1 has.
pub(super) const LONG_LENGTH: Field = Field([(144, I32), (0, I32)]);
/// `qform_code` and `sform_code`.
pub(super) const FORM_CODES: Field = Field([(252, I16), (344, I32)]);
/// `quatern_b` to `quatern_d`, and `qoffset_x` to `qoffset_z`.
pub(super) const QFORM: Field = Field([(256, F32), (352, F64)]);
/// `srow_x` to `srow_z`.
pub(super) const SFORM: Field = Field([(280, F32), (400, F64)]);

/// The bytes of a header.
pub(super) struct Fields {
    pub version: Version,
    pub order: ByteOrder,
    pub bytes: Vec<u8>,
}

impl Fields {
    /// A little-endian header without extensions, all zero but for its size and its magic string.
    pub(super) fn new(version: Version, is_pair: bool) -> Self {
        let mut fields = Self { version, order: ByteOrder::Little, bytes: vec![0; version.least_offset()] };
        fields.set(SIZEOF_HDR, &[version.size() as f64]);
        let (start, magic) = version.magic(is_pair);
        fields.bytes[start..][..magic.len()].copy_from_slice(magic);
        fields
    }

    /// The first field tells the version and the byte order.
    pub(super) fn read(input: &mut Input) -> Result<Self> {
        let first = input.array::<4>("the header")?;
        let kinds =
            [Version::Nifti1, Version::Nifti2].map(|version| [(version, ByteOrder::Little), (version, ByteOrder::Big)]);
        let fits = |&(version, order): &(Version, _)| I32.decode(&first, order) == version.size() as f64;
        let Some((version, order)) = kinds.into_iter().flatten().find(fits) else {
            bail!(
                Format,
                "a NIfTI or Analyze header starts with the number 348 or 540, got \"{}\"",
                first.escape_ascii()
            )
        };
        let mut bytes = first.to_vec();
        bytes.resize(version.size(), 0);
        input.fill(&mut bytes[first.len()..], "the header")?;
        Ok(Self { version, order, bytes })
    }

    /// Whether the header has either magic string. Analyze has none.
    pub(super) fn has_magic(&self) -> bool {
        [false, true].into_iter().any(|is_pair| {
            let (start, magic) = self.version.magic(is_pair);
            self.bytes[start..].starts_with(&magic[..4])
        })
    }

    /// The byte at which the magic string starts.
    pub(super) fn magic_start(&self) -> usize {
        self.version.magic(false).0
    }

    /// The byte at which `field` starts.
    pub(super) fn start(&self, field: Field) -> usize {
        field.0[self.version as usize].0
    }

    pub(super) fn get<const N: usize>(&self, field: Field) -> [f64; N] {
        let (start, encoding) = field.0[self.version as usize];
        std::array::from_fn(|index| encoding.decode(&self.bytes[start + index * encoding.size()..], self.order))
    }

    /// Stores little-endian numbers, which must fit the field's type.
    pub(super) fn set(&mut self, field: Field, values: &[f64]) {
        let (start, encoding) = field.0[self.version as usize];
        for (bytes, &value) in self.bytes[start..].chunks_exact_mut(encoding.size()).zip(values) {
            let bits = match encoding {
                F32 => (value as f32).to_bits().into(),
                F64 => value.to_bits(),
                _ => (value as i64).cast_unsigned(),
            };
            bytes.copy_from_slice(&bits.to_le_bytes()[..encoding.size()]);
        }
    }
}
