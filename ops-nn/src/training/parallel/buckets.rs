//! Tensors on their way between ranks: through the host, in the order given, in buckets of bounded size.

use tensor_core::memory::{Buffer, MIB};
use tensor_core::{DType, Device, Result, Tensor};

use super::collective::{Collective, Summable};

/// Small tensors share a bucket, which saves latency, and a large one spans several, which bounds the scratch.
const BUCKET_BYTES: usize = 4 * MIB;

#[derive(Clone, Copy)]
pub(super) enum Exchange {
    Sum,
    FromFirstRank,
}

/// Every rank must give tensors of the same sizes and dtypes. Each result has its tensor's dtype and device, and its
/// storage too if that is on the host and not shared.
pub(super) fn exchange(collective: &mut dyn Collective, how: Exchange, tensors: Vec<Tensor>) -> Result<Vec<Tensor>> {
    // Halves travel as `f32`, so each is widened only in its turn.
    if tensors.len() > 1 && tensors.iter().any(|tensor| tensor.dtype().is_half()) {
        return tensors.into_iter().map(|tensor| Ok(exchange(collective, how, vec![tensor])?.remove(0))).collect();
    }
    let homes: Vec<(DType, Device)> = tensors.iter().map(|tensor| (tensor.dtype(), tensor.device())).collect();
    let stage = |tensor: Tensor| {
        tensor.to_device(Device::CPU)?.to_dtype(if tensor.dtype().is_float() {
            tensor.dtype().widened()
        } else {
            DType::I64
        })
    };
    let mut staged = tensors.into_iter().map(stage).collect::<Result<Vec<_>>>()?;
    exchange_all::<f32>(collective, how, &mut staged)?;
    exchange_all::<f64>(collective, how, &mut staged)?;
    exchange_all::<i64>(collective, how, &mut staged)?;
    staged.into_iter().zip(homes).map(|(tensor, (dtype, device))| tensor.to_dtype(dtype)?.to_device(device)).collect()
}

/// Exchanges the tensors of one dtype, in place.
fn exchange_all<T: Summable>(collective: &mut dyn Collective, how: Exchange, tensors: &mut [Tensor]) -> Result<()> {
    let tensors = tensors.iter_mut().filter(|tensor| tensor.dtype() == T::DTYPE);
    let slices = tensors.map(Tensor::as_slice_mut::<T>).collect::<Result<Vec<_>>>()?;
    let capacity = BUCKET_BYTES / size_of::<T>();
    let mut pieces = slices.into_iter().flat_map(|slice| slice.chunks_mut(capacity)).peekable();
    let mut send = |values: &mut [T]| match how {
        Exchange::Sum => collective.all_reduce(bytemuck::cast_slice_mut(values), T::SUM),
        Exchange::FromFirstRank => collective.broadcast(bytemuck::cast_slice_mut(values), 0),
    };
    while let Some(first) = pieces.next() {
        let (mut len, mut members) = (first.len(), vec![first]);
        while let Some(piece) = pieces.next_if(|piece| len + piece.len() <= capacity) {
            len += piece.len();
            members.push(piece);
        }
        if let [only] = &mut members[..] {
            send(only)?;
            continue;
        }
        let (mut bucket, mut start) = (Buffer::<T>::dirty(len)?, 0);
        for member in &members {
            bucket[start..][..member.len()].copy_from_slice(member);
            start += member.len();
        }
        send(&mut bucket)?;
        for member in members.into_iter().rev() {
            start -= member.len();
            member.copy_from_slice(&bucket[start..][..member.len()]);
        }
    }
    Ok(())
}

/// The text of rank `root`, on every rank.
pub(super) fn text_of(collective: &mut dyn Collective, root: usize, own: &str) -> Result<String> {
    let mut len = (own.len() as u64).to_le_bytes();
    collective.broadcast(&mut len, root)?;
    let mut bytes = own.as_bytes().to_vec();
    bytes.resize(u64::from_le_bytes(len) as usize, 0);
    bytes.chunks_mut(BUCKET_BYTES).try_for_each(|bucket| collective.broadcast(bucket, root))?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}
