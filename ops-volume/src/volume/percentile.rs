//! Exact percentiles with no sort and no copy. Each pass counts the values by the next digit of their bits, and so narrows down those
//! of a wanted rank.

use tensor_core::cpu::parallel;
use tensor_core::memory::Buffer;
use tensor_core::{Float, Result};

const DIGIT_BITS: u32 = 12;
const DIGITS: usize = 1 << DIGIT_BITS;
/// The most parts that are counted apart, and the fewest values of one.
const PARTS: usize = 8;
const JOB: usize = 1 << 16;

/// Bits that order as the value does. An `f32` fills their first half.
fn key<T: Float>(value: T) -> u64 {
    let bits =
        if size_of::<T>() == 4 { u64::from((value.as_f64() as f32).to_bits()) << 32 } else { value.as_f64().to_bits() };
    if value.is_sign_negative() { !bits } else { bits | 1 << 63 }
}

fn value_of<T: Float>(key: u64) -> f64 {
    let bits = if key >> 63 == 0 { !key } else { key ^ 1 << 63 };
    if size_of::<T>() == 4 { f32::from_bits((bits >> 32) as u32).into() } else { f64::from_bits(bits) }
}

/// NumPy's linear percentiles of the finite `values` that `mask` keeps, which are NaN if there are none.
pub(super) fn percentiles<T: Float>(values: &[T], mask: Option<&[bool]>, percents: &[f64]) -> Result<Vec<f64>> {
    let bits = 8 * size_of::<T>() as u32;
    let first = count_digits(values, mask, &[0], 0)?;
    let Some(last) = first.iter().sum::<usize>().checked_sub(1) else { return Ok(vec![f64::NAN; percents.len()]) };
    let places: Vec<f64> = percents.iter().map(|percent| percent / 100.0 * last as f64).collect();
    // The digits so far of each wanted value, and its rank among the values that begin with them.
    let mut wanted: Vec<(u64, usize)> =
        places.iter().flat_map(|place| [place.floor(), place.ceil()]).map(|rank| (0, rank as usize)).collect();
    let (mut prefixes, mut counts) = (vec![0], first);
    for known in (DIGIT_BITS..).step_by(DIGIT_BITS as usize) {
        for (prefix, rank) in &mut wanted {
            let counts = &counts[prefixes.partition_point(|other| other < prefix) * DIGITS..][..DIGITS];
            let mut digit = 0;
            while *rank >= counts[digit] {
                (*rank, digit) = (*rank - counts[digit], digit + 1);
            }
            *prefix |= ((digit as u64) << (64 - DIGIT_BITS)) >> (known - DIGIT_BITS);
        }
        if known >= bits {
            break;
        }
        prefixes = wanted.iter().map(|&(prefix, _)| prefix).collect();
        prefixes.sort_unstable();
        prefixes.dedup();
        counts = count_digits(values, mask, &prefixes, known)?;
    }
    let blend = |(place, pair): (&f64, &[(u64, usize)])| {
        let (low, high) = (value_of::<T>(pair[0].0), value_of::<T>(pair[1].0));
        low + (high - low) * place.fract()
    };
    Ok(places.iter().zip(wanted.chunks(2)).map(blend).collect())
}

/// For each of the sorted `prefixes` of `known` bits, how many values go on with each digit.
fn count_digits<T: Float>(values: &[T], mask: Option<&[bool]>, prefixes: &[u64], known: u32) -> Result<Buffer<usize>> {
    let (len, leading) = (values.len().div_ceil(PARTS).max(JOB), !(u64::MAX >> known));
    let mut parts = parallel::try_map(values.chunks(len).enumerate(), |(job, values)| {
        let mut counts = Buffer::zeroed(prefixes.len() * DIGITS)?;
        for (&value, index) in values.iter().zip(job * len..) {
            if value.is_finite()
                && mask.is_none_or(|mask| mask[index])
                && let Ok(place) = prefixes.binary_search(&(key(value) & leading))
            {
                counts[place * DIGITS + (key(value) << known >> (64 - DIGIT_BITS)) as usize] += 1;
            }
        }
        Ok(counts)
    })?;
    let mut total = parts.pop().expect("a volume has a voxel");
    parts.iter().for_each(|part| total.iter_mut().zip(part.iter()).for_each(|(total, count)| *total += count));
    Ok(total)
}
