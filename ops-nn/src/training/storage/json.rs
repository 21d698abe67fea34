//! A checkpoint's values as JSON that is known to read back.

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde::ser::{self, Error as _, Serializer};
use serde_json::{Error, Result};

/// The JSON of `value`, or an error if reading that would fail or lose a float.
pub(super) fn to_json<T: Serialize + DeserializeOwned>(value: &T) -> Result<String> {
    value.serialize(FiniteFloats)?;
    let text = serde_json::to_string(value)?;
    serde_json::from_str::<T>(&text).map(|_| text)
}

/// Visits a value and refuses a float that is not finite. JSON would write `null`, which an `Option` reads as `None`.
struct FiniteFloats;

/// Methods of [`Serializer`] that have nothing to look at, and give `$value`.
macro_rules! skip {
    ($output:ty = $value:expr; $($method:ident($($argument:ty),*))+) => {$(
        fn $method(self, $(_: $argument),*) -> Result<$output> {
            Ok($value)
        }
    )+};
}

/// Methods that visit their last argument.
macro_rules! visit {
    ($receiver:ty; $($method:ident($($argument:ty),*))+) => {$(
        fn $method<T: Serialize + ?Sized>(self: $receiver, $(_: $argument,)* value: &T) -> Result<()> {
            value.serialize(FiniteFloats)
        }
    )+};
}

/// The traits for the parts of a compound value.
macro_rules! compounds {
    ($($name:ident { $($methods:tt)+ })+) => {$(
        impl ser::$name for FiniteFloats {
            type Ok = ();
            type Error = Error;

            visit!(&mut Self; $($methods)+);
            skip!(() = (); end());
        }
    )+};
}

impl Serializer for FiniteFloats {
    type Ok = ();
    type Error = Error;
    type SerializeSeq = Self;
    type SerializeTuple = Self;
    type SerializeTupleStruct = Self;
    type SerializeTupleVariant = Self;
    type SerializeMap = Self;
    type SerializeStruct = Self;
    type SerializeStructVariant = Self;

    fn serialize_f32(self, value: f32) -> Result<()> {
        self.serialize_f64(value.into())
    }

    fn serialize_f64(self, value: f64) -> Result<()> {
        if value.is_finite() {
            Ok(())
        } else {
            Err(Error::custom(format_args!("its floats must be finite, got {value}")))
        }
    }

    skip! { () = ();
        serialize_i8(i8) serialize_i16(i16) serialize_i32(i32) serialize_i64(i64) serialize_i128(i128)
        serialize_u8(u8) serialize_u16(u16) serialize_u32(u32) serialize_u64(u64) serialize_u128(u128)
        serialize_bool(bool) serialize_char(char) serialize_str(&str) serialize_bytes(&[u8])
        serialize_none() serialize_unit() serialize_unit_struct(&str) serialize_unit_variant(&str, u32, &str)
    }

    skip! { Self = Self;
        serialize_seq(Option<usize>) serialize_map(Option<usize>) serialize_tuple(usize)
        serialize_struct(&str, usize) serialize_struct_variant(&str, u32, &str, usize)
        serialize_tuple_struct(&str, usize) serialize_tuple_variant(&str, u32, &str, usize)
    }

    visit! { Self; serialize_some() serialize_newtype_struct(&str) serialize_newtype_variant(&str, u32, &str) }
}

compounds! {
    SerializeSeq { serialize_element() }
    SerializeTuple { serialize_element() }
    SerializeTupleStruct { serialize_field() }
    SerializeTupleVariant { serialize_field() }
    SerializeMap { serialize_key() serialize_value() }
    SerializeStruct { serialize_field(&str) }
    SerializeStructVariant { serialize_field(&str) }
}
