//! An input of an elementwise kernel.

use crate::cuda::launch::Walk;
use crate::cuda::storage::word;
use crate::shape::Layout;
use crate::{DType, Result, Tensor};

/// How four neighbours are read. The order is that of `operand.cu`.
enum Access {
    Constant,
    Packed,
    Repeated,
    Scattered,
}

/// The `Form` of `operand.cu`.
pub(in crate::cuda) fn form(dtype: DType) -> u64 {
    match dtype {
        DType::BF16 => 1,
        DType::F16 => 2,
        _ => 0,
    }
}

/// The words of an `Operand` of `operand.cu`. They hold an address, so the tensor must live until the launch.
pub(in crate::cuda) struct Operand(pub [u64; 3 + Walk::WORDS]);

impl Operand {
    /// Reads `x`, broadcast to the shape of `leader`, in the order in which that lies in memory. If that takes a
    /// copy, it is left in `copies`.
    pub(in crate::cuda) fn along(x: &Tensor, leader: &Layout, copies: &mut Vec<Tensor>) -> Result<Self> {
        let (layout, order) = (x.layout().broadcast_to(&leader.shape)?, leader.memory_order());
        let axes = || order.iter().map(|&axis| layout.axis(axis));
        if Walk::can_take(axes()) {
            return Self::new(x, Walk::new(axes(), 0)?);
        }
        let copy = x.with_layout(Layout::from_axes(axes(), layout.offset)).copy()?;
        let operand = Self::new(&copy, Walk::of(&copy)?);
        copies.push(copy);
        operand
    }

    pub(super) fn new(x: &Tensor, walk: Walk) -> Result<Self> {
        let (address, mut constant) = (x.address()?, x.device_storage()?.constant());
        if x.dtype().is_half() {
            constant = constant.map(|_| word(x.uniform_value().unwrap_or_default() as f32));
        }
        let access = match constant {
            Some(_) => Access::Constant,
            None if walk.is_packed(address, x.dtype().size()) => Access::Packed,
            None if walk.inner_stride() == 0 && walk.runs_hold_packs() => Access::Repeated,
            None => Access::Scattered,
        };
        let mut words = [0; 3 + Walk::WORDS];
        words[..3].copy_from_slice(&[
            address,
            u64::from_ne_bytes(constant.unwrap_or_default()),
            access as u64 | form(x.dtype()) << 32,
        ]);
        words[3..].copy_from_slice(&walk.words());
        Ok(Self(words))
    }
}
