//! The memory behind tensors. Each dtype on the host is a variant, and so is a GPU.

use std::any::Any;

use crate::cuda::DeviceStorage;
use crate::memory::{Buffer, Plain, Reservation};
use crate::{bf16, f16};

/// Elements that belong to someone else.
pub(super) type Lent<T> = Box<dyn AsRef<[T]> + Send + Sync>;

/// Ties an element type to its variant of [`Storage`]. It is not exported, which seals
/// [`Element`](crate::Element).
pub trait Stored: Plain {
    /// Puts host memory into its variant.
    fn wrap(buffer: Buffer<Self>) -> Storage;
    /// The host memory of `storage`, if it holds this type.
    fn host(storage: &Storage) -> Option<&[Self]>;
    /// Like `host`, for writing.
    fn host_mut(storage: &mut Storage) -> Option<&mut [Self]>;

    /// The same elements, if this is `f32`.
    fn as_floats(values: &mut [Self]) -> Option<&mut [f32]>;
}

macro_rules! storage {
    ($($dtype:ident $type:ty $(: $floats:path)?),+) => {
        /// The elements of one or more tensors.
        #[allow(missing_debug_implementations, reason = "it cannot be named outside")]
        pub enum Storage {
            $(
                #[doc = concat!("`", stringify!($type), "` on the host.")]
                $dtype(Buffer<$type>),
            )+
            /// Any dtype on a GPU.
            Cuda(DeviceStorage),
            /// A [`Lent`] of this many elements. It is never written to, and the ledger does not count it.
            Lent(Box<dyn Any + Send + Sync>, usize),
            /// A placeholder for this many elements.
            Absent(usize),
        }

        impl Storage {
            #[inline]
            pub(crate) fn on_device(&self) -> Option<&DeviceStorage> {
                match self {
                    Self::Cuda(storage) if cfg!(feature = "cuda-unversioned") => Some(storage),
                    _ => None,
                }
            }

            #[inline]
            pub(crate) fn len(&self) -> usize {
                match self {
                    $(Self::$dtype(buffer) => buffer.len(),)+
                    Self::Cuda(storage) => storage.len,
                    Self::Lent(_, len) | Self::Absent(len) => *len,
                }
            }

            #[inline]
            pub(crate) fn bytes(&self) -> usize {
                match self {
                    $(Self::$dtype(buffer) => buffer.bytes(),)+
                    Self::Cuda(storage) => storage.bytes(),
                    Self::Lent(..) | Self::Absent(_) => 0,
                }
            }

            pub(crate) fn reservation(&self) -> Option<&Reservation> {
                match self {
                    $(Self::$dtype(buffer) => Some(buffer.reservation()),)+
                    Self::Cuda(storage) => storage.reservation(),
                    Self::Lent(..) | Self::Absent(_) => None,
                }
            }
        }

        $(impl Stored for $type {
            #[inline]
            fn wrap(buffer: Buffer<Self>) -> Storage {
                Storage::$dtype(buffer)
            }

            #[inline]
            fn host(storage: &Storage) -> Option<&[Self]> {
                if let Storage::$dtype(buffer) = storage { Some(buffer) } else { storage.lent() }
            }

            #[inline]
            fn host_mut(storage: &mut Storage) -> Option<&mut [Self]> {
                if let Storage::$dtype(buffer) = storage { Some(buffer) } else { None }
            }

            #[inline]
            fn as_floats(_values: &mut [Self]) -> Option<&mut [f32]> {
                None$(.or($floats(_values)))?
            }
        })+
    };
}

storage!(F32 f32: Some, F64 f64, I64 i64, U32 u32, U8 u8, Bool bool, BF16 bf16, F16 f16);

impl Storage {
    /// A constant on a GPU has no memory to write to.
    #[inline]
    pub(super) fn is_read_only(&self) -> bool {
        matches!(self, Self::Lent(..)) || self.on_device().is_some_and(|storage| storage.constant().is_some())
    }

    #[cold]
    fn lent<T: 'static>(&self) -> Option<&[T]> {
        let Self::Lent(owner, _) = self else { return None };
        owner.downcast_ref::<Lent<T>>().map(|owner| (**owner).as_ref())
    }
}
