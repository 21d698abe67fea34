//! serde, in a versioned form: `{"version": 1, "shape": [2], "values": {"f32": [1.5, "NaN"]}}`.

use std::fmt;
use std::marker::PhantomData;

use serde::de::{self, Deserializer, Visitor};
use serde::ser::{self, Serializer};
use serde::{Deserialize, Serialize};

use super::Tensor;
use crate::{DType, Element, Float, Result};

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
#[serde(rename = "Tensor")]
struct Stored {
    #[serde(deserialize_with = "known_version")]
    version: u32,
    shape: Vec<usize>,
    values: Values,
}

/// The version is the first field, so a newer form is refused for that and not for what follows.
fn known_version<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u32, D::Error> {
    match u32::deserialize(deserializer)? {
        VERSION => Ok(VERSION),
        other => Err(de::Error::custom(format_args!(
            "the tensor has format version {other}, and this release of Tapeworks reads {VERSION}"
        ))),
    }
}

/// The elements in row-major order. Binary formats store a variant's index, so new ones go last.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Values {
    F32(Vec<AnyFloat<f32>>),
    F64(Vec<AnyFloat<f64>>),
    I64(Vec<i64>),
    U32(Vec<u32>),
    U8(Vec<u8>),
    Bool(Vec<bool>),
    /// Halves are written as the `f32`s that they equal.
    BF16(Vec<AnyFloat<f32>>),
    F16(Vec<AnyFloat<f32>>),
}

impl Stored {
    fn new(tensor: &Tensor) -> Result<Self> {
        let singles = || tensor.widened()?.to_vec().map(|values| values.into_iter().map(AnyFloat).collect());
        let values = match tensor.dtype() {
            DType::F32 => Values::F32(singles()?),
            DType::BF16 => Values::BF16(singles()?),
            DType::F16 => Values::F16(singles()?),
            DType::F64 => Values::F64(tensor.to_vec()?.into_iter().map(AnyFloat).collect()),
            DType::I64 => Values::I64(tensor.to_vec()?),
            DType::U32 => Values::U32(tensor.to_vec()?),
            DType::U8 => Values::U8(tensor.to_vec()?),
            DType::Bool => Values::Bool(tensor.to_vec()?),
        };
        Ok(Self { version: VERSION, shape: tensor.shape().to_vec(), values })
    }

    fn into_tensor(self) -> Result<Tensor> {
        fn adopt<T: Element>(mut values: Vec<T>, shape: Vec<usize>) -> Result<Tensor> {
            values.shrink_to_fit();
            Tensor::from_vec(values, shape)
        }
        let Self { shape, values, .. } = self;
        let singles =
            |values: Vec<AnyFloat<f32>>, shape| adopt(values.into_iter().map(|value| value.0).collect(), shape);
        match values {
            Values::F32(values) => singles(values, shape),
            Values::BF16(values) => singles(values, shape)?.to_dtype(DType::BF16),
            Values::F16(values) => singles(values, shape)?.to_dtype(DType::F16),
            Values::F64(values) => adopt(values.into_iter().map(|value| value.0).collect(), shape),
            Values::I64(values) => adopt(values, shape),
            Values::U32(values) => adopt(values, shape),
            Values::U8(values) => adopt(values, shape),
            Values::Bool(values) => adopt(values, shape),
        }
    }
}

/// Writes the format's version, the shape, and the elements under the name of their dtype. In text formats, floats
/// that are not finite become the strings `"NaN"`, `"inf"` and `"-inf"`, since JSON has no such numbers.
impl Serialize for Tensor {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Stored::new(self).map_err(ser::Error::custom)?.serialize(serializer)
    }
}

/// Reads a contiguous tensor on the CPU. Fields that it does not know are skipped, and another version is an error.
impl<'de> Deserialize<'de> for Tensor {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Stored::deserialize(deserializer)?.into_tensor().map_err(de::Error::custom)
    }
}

/// Text is read as `f64`. This is the one `f32` whose shortest digits then round to its neighbour.
const ROUNDS_TWICE: f32 = 7.038531e-26;

/// A float that survives a text format even if it is not finite.
struct AnyFloat<T>(T);

impl<T: Float + Serialize> Serialize for AnyFloat<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            value if !serializer.is_human_readable() => value.serialize(serializer),
            value if !value.is_finite() => serializer.collect_str(&value),
            value if value.as_f64().abs() == f64::from(ROUNDS_TWICE) => serializer.serialize_f64(value.as_f64()),
            value => value.serialize(serializer),
        }
    }
}

impl<'de, T: Float + Deserialize<'de>> Deserialize<'de> for AnyFloat<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        if deserializer.is_human_readable() {
            deserializer.deserialize_any(FloatVisitor(PhantomData)).map(Self)
        } else {
            T::deserialize(deserializer).map(Self)
        }
    }
}

struct FloatVisitor<T>(PhantomData<T>);

impl<T: Float> Visitor<'_> for FloatVisitor<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(r#"a number, "NaN", "inf" or "-inf""#)
    }

    fn visit_f64<E>(self, value: f64) -> Result<T, E> {
        Ok(T::from_f64(value))
    }

    fn visit_i64<E>(self, value: i64) -> Result<T, E> {
        Ok(T::from_i64(value))
    }

    fn visit_u64<E>(self, value: u64) -> Result<T, E> {
        Ok(T::from_f64(value as f64))
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
        text.parse().map_err(|_| E::invalid_value(de::Unexpected::Str(text), &self))
    }
}
