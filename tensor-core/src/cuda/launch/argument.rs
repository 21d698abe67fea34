//! What a launch is given.

use bytemuck::NoUninit;

use super::Walk;
use crate::{RandomStream, Tensor};

/// One argument of a [launch](super::Kernel::launch). It is checked against the parameter's type in the kernel's text.
///
/// | Parameter | Takes |
/// |---|---|
/// | `const E*` | A contiguous `&Tensor` of the dtype `E`, or [`Strided`] of any |
/// | `E*` | A `&mut Tensor`, which is copied first if it is shared or not contiguous, or [`Strided`] of one |
/// | `View<const E>`, `View<E>` | A `&Tensor` or `&mut Tensor` with any strides |
/// | `T`, `f32`, `f64` | Any number, which is rounded |
/// | `i32`, `i64`, `u32`, `u64`, `u8` | An integer that fits |
/// | `bool` | A `bool` |
/// | `Divisor` | An integer. 0 counts as 1, since nothing is then divided. |
/// | `RandomStream` | A `&RandomStream`, which should be a [fork](RandomStream::fork) |
/// | A struct of your own | [`ByValue`] of a `#[repr(C)]` twin. Only its size is checked. |
///
/// `None` and an empty tensor give a null pointer. A pointer to `void` or to a struct takes any dtype. C's names for
/// the number types serve too, and so does a global `using` or `typedef`. A type that a macro names counts as a struct.
#[derive(Debug)]
pub struct Argument<'a>(pub(super) Value<'a>);

#[derive(Debug)]
pub(super) enum Value<'a> {
    Null,
    Read { tensor: &'a Tensor, is_strided: bool },
    Write { tensor: &'a mut Tensor, is_strided: bool },
    Float(f64),
    Integer(i128),
    Bool(bool),
    Random([u64; 2]),
    Walk(&'a Walk),
    Bytes(&'a [u8]),
}

/// Passes the address of a tensor's first element whatever its strides, for a kernel that is told them. A tensor that
/// is written this way must not be shared.
#[derive(Debug)]
pub struct Strided<R>(pub R);

/// Passes a struct, an array or a slice by its bytes. A struct derives `bytemuck::NoUninit`, so its padding must be
/// written out as fields.
#[derive(Debug)]
pub struct ByValue<'a, S: ?Sized>(pub &'a S);

macro_rules! conversions {
    ($($type:ty => |$value:pat_param| $converted:expr;)+) => {$(
        impl<'a> From<$type> for Argument<'a> {
            fn from($value: $type) -> Self {
                Self($converted)
            }
        }
    )+};
}

conversions! {
    &'a Tensor => |tensor| Value::Read { tensor, is_strided: false };
    &'a mut Tensor => |tensor| Value::Write { tensor, is_strided: false };
    Strided<&'a Tensor> => |Strided(tensor)| Value::Read { tensor, is_strided: true };
    Strided<&'a mut Tensor> => |Strided(tensor)| Value::Write { tensor, is_strided: true };
    &RandomStream => |stream| Value::Random(stream.state());
    &'a Walk => |walk| Value::Walk(walk);
    bool => |flag| Value::Bool(flag);
    f32 => |number| Value::Float(number.into());
    f64 => |number| Value::Float(number);
    i32 => |number| Value::Integer(number.into());
    i64 => |number| Value::Integer(number.into());
    isize => |number| Value::Integer(number as i128);
    u8 => |number| Value::Integer(number.into());
    u32 => |number| Value::Integer(number.into());
    u64 => |number| Value::Integer(number.into());
    usize => |number| Value::Integer(number as i128);
}

impl<'a, S: NoUninit> From<ByValue<'a, S>> for Argument<'a> {
    fn from(value: ByValue<'a, S>) -> Self {
        Self(Value::Bytes(bytemuck::bytes_of(value.0)))
    }
}

impl<'a, S: NoUninit> From<ByValue<'a, [S]>> for Argument<'a> {
    fn from(values: ByValue<'a, [S]>) -> Self {
        Self(Value::Bytes(bytemuck::cast_slice(values.0)))
    }
}

impl<'a, A: Into<Argument<'a>>> From<Option<A>> for Argument<'a> {
    fn from(argument: Option<A>) -> Self {
        argument.map_or(Self(Value::Null), Into::into)
    }
}

/// The arguments of a launch: a tuple of up to 20 things that become an [`Argument`], or a vector of arguments.
///
/// To put shared arguments in front of others, start a vector with them and push the others.
pub trait Arguments<'a> {
    /// The arguments in order.
    fn into_arguments(self) -> impl ExactSizeIterator<Item = Argument<'a>>;
}

impl<'a> Arguments<'a> for Vec<Argument<'a>> {
    fn into_arguments(self) -> impl ExactSizeIterator<Item = Argument<'a>> {
        self.into_iter()
    }
}

macro_rules! tuples {
    () => {};
    ($first:ident $($rest:ident)*) => {
        impl<'a, $first: Into<Argument<'a>>, $($rest: Into<Argument<'a>>),*> Arguments<'a> for ($first, $($rest),*) {
            #[expect(non_snake_case, reason = "each value is named after its type")]
            fn into_arguments(self) -> impl ExactSizeIterator<Item = Argument<'a>> {
                let ($first, $($rest),*) = self;
                [$first.into(), $($rest.into()),*].into_iter()
            }
        }
        tuples!($($rest)*);
    };
}

tuples!(A B C D E F G H I J K L M N O P Q S U V);
