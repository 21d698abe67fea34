//! Printing, with NumPy's layout and abridgement.

use std::fmt::{self, Write};

use super::Tensor;
use crate::dtype::with_any;
use crate::shape::Layout;
use crate::{DType, Device, Element, Result};

/// Tensors with more elements show only the ends of each axis.
const ABRIDGE_ABOVE: usize = 1000;
const EDGE_ITEMS: usize = 3;
const LINE_WIDTH: usize = 75;
const DEFAULT_PRECISION: usize = 8;
/// Abridging cannot shorten a tensor of many short axes. Past this many shown elements, none is.
const MOST_SHOWN: usize = 100_000;

impl Tensor {
    /// Writes `name(values, shape=…, dtype=…)`, for types that wrap a tensor and print like one.
    pub fn fmt_as(&self, name: &str, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_abridged = self.len() > ABRIDGE_ABOVE;
        let shown = |&length: &usize| if is_abridged { length.min(2 * EDGE_ITEMS) } else { length };
        let mut text = format!("{name}(");
        if self.is_empty() {
            text.push_str("[]");
        } else if self.shape().iter().map(shown).product::<usize>() > MOST_SHOWN {
            text.push_str("[...]");
        } else {
            // Formatting must not fail, though reading a GPU can.
            match with_any!(self.dtype(), T => self.words::<T>(is_abridged, f.precision())) {
                Ok(words) => {
                    let mut printer = Printer { words: words.into_iter(), is_abridged, text: &mut text };
                    printer.nest(self.shape(), name.len() + 1, LINE_WIDTH - 1);
                }
                Err(error) => write!(text, "<{error}>")?,
            }
        }
        if self.rank() > 0 {
            write!(text, ", shape={}", self.shape())?;
        }
        write!(text, ", dtype={}", self.dtype())?;
        if self.device() != Device::CPU {
            write!(text, ", device={}", self.device())?;
        }
        write!(f, "{text})")
    }

    /// The shown elements in order, as words of one width.
    fn words<T: Element>(&self, is_abridged: bool, precision: Option<usize>) -> Result<Vec<String>> {
        let mut positions = vec![self.layout().offset];
        for (length, stride) in self.layout().axes() {
            let shown = || shown_indices(length, is_abridged).flatten();
            positions = positions.iter().flat_map(|&start| shown().map(move |i| start + i as isize * stride)).collect();
        }
        let values: Vec<T> = if self.is_cuda() {
            // Only what is shown comes to the host.
            let storage = self.with_layout(Layout::row_major([self.whole().len()].into()));
            storage.index_select(0, &Tensor::from_fn([positions.len()], |index| positions[index] as i64)?)?.to_vec()?
        } else {
            let data = self.storage::<T>()?;
            positions.iter().map(|&position| data[position as usize]).collect()
        };
        let words = if T::DTYPE.is_float() {
            float_words(&values, precision.unwrap_or(DEFAULT_PRECISION).min(30))
        } else {
            values.iter().map(T::to_string).collect()
        };
        let width = words.iter().map(String::len).max().unwrap_or(0);
        Ok(words.iter().map(|word| format!("{word:>width$}")).collect())
    }
}

/// The shown indices of an axis, with `None` for the gap.
fn shown_indices(length: usize, is_abridged: bool) -> impl Iterator<Item = Option<usize>> {
    let has_gap = is_abridged && length > 2 * EDGE_ITEMS;
    let (head, tail) = if has_gap { (EDGE_ITEMS, length - EDGE_ITEMS) } else { (length, length) };
    (0..head).map(Some).chain(has_gap.then_some(None)).chain((tail..length).map(Some))
}

/// The fewest digits that identify each value, up to `precision`, with the points in line.
fn float_words<T: Element>(values: &[T], precision: usize) -> Vec<String> {
    let is_single = T::DTYPE.widened() == DType::F32;
    let sizes =
        || values.iter().map(|value| value.as_f64().abs()).filter(|size| size.is_normal() || size.is_subnormal());
    let (smallest, largest) = (sizes().fold(f64::INFINITY, f64::min), sizes().fold(0.0, f64::max));
    let is_scientific = largest >= if is_single { 1e6 } else { 1e8 } || smallest < 1e-4 || largest / smallest > 1e3;

    // The whole part, the fraction and the exponent of each finite value.
    let split = |value: &T| {
        let wide = Some(value.as_f64()).filter(|wide| wide.is_finite())?;
        let parts = |text: String| {
            let (digits, exponent) = text.split_once('e').unwrap_or((&text, "0"));
            let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
            (whole.to_owned(), fraction.trim_end_matches('0').to_owned(), exponent.parse().unwrap_or(0i32))
        };
        let (shortest, rounded) = match (is_scientific, is_single) {
            (false, _) => (value.to_string(), format!("{wide:.precision$}")),
            (true, true) => (format!("{:e}", wide as f32), format!("{wide:.precision$e}")),
            (true, false) => (format!("{wide:e}"), format!("{wide:.precision$e}")),
        };
        Some(parts(shortest)).filter(|(_, fraction, _)| fraction.len() <= precision).or_else(|| Some(parts(rounded)))
    };
    let parts: Vec<_> = values.iter().map(split).collect();
    let places = parts.iter().flatten().map(|(_, fraction, _)| fraction.len()).max().unwrap_or(0);
    let has_long_exponent = parts.iter().flatten().any(|(.., exponent)| exponent.abs() >= 100);
    let exponent_width = 3 + usize::from(has_long_exponent);
    let word = |(value, parts): (&T, Option<(String, String, i32)>)| match parts {
        Some((whole, fraction, exponent)) if is_scientific => {
            format!("{whole}.{fraction:0<places$}e{exponent:+0exponent_width$}")
        }
        Some((whole, fraction, _)) => format!("{whole}.{fraction:places$}"),
        None => value.to_string().to_lowercase(),
    };
    values.iter().zip(parts).map(word).collect()
}

struct Printer<'a> {
    words: std::vec::IntoIter<String>,
    is_abridged: bool,
    text: &'a mut String,
}

impl Printer<'_> {
    /// Writes the next block of this shape. Its bracket stands at column `indent`, and its lines end by `width`.
    fn nest(&mut self, shape: &[usize], indent: usize, width: usize) {
        let Some((&length, inner)) = shape.split_first() else {
            return self.text.extend(self.words.next());
        };
        self.text.push('[');
        for (place, index) in shown_indices(length, self.is_abridged).enumerate() {
            if place > 0 {
                let column = self.text.len() - self.text.rfind('\n').map_or(0, |end| end + 1);
                let next = index.and(self.words.as_slice().first()).map_or("...".len(), String::len);
                let line_breaks = if inner.is_empty() { usize::from(column + 2 + next >= width) } else { inner.len() };
                self.text.push(',');
                self.text.push_str(&"\n".repeat(line_breaks));
                self.text.push_str(&" ".repeat(if line_breaks > 0 { indent + 1 } else { 1 }));
            }
            match index {
                Some(_) => self.nest(inner, indent + 1, width - 1),
                None => self.text.push_str("..."),
            }
        }
        self.text.push(']');
    }
}

/// Always names the type, so that a tensor of rank 0 is not taken for a float: `Tensor(14., dtype=f32)`. A
/// precision, as in `{:.3}`, limits the digits.
impl fmt::Display for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.fmt_as("Tensor", f)
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
