//! Reference cases: safetensors files of inputs, options and expected results.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::process::ExitCode;

use serde::de::DeserializeOwned;
use tensor_core::files::safetensors::{self, Contents};
use tensor_core::{DType, Device, Error, ErrorKind, Result, Tensor, bail, ensure};

use crate::protocol::{self, CaseOutcome, Message, Request, Status};
use crate::serve::serve;

/// What a runner says of a case that gave no error.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict {
    /// Every comparison held. Having made none is a failure.
    Passed,
    /// The case cannot run in this dtype or on this device, for this reason.
    Skipped(&'static str),
    /// By its metadata, the case belongs to another crate.
    Unknown,
}

/// How far a result may be from the expected one. NaNs and infinities must always match.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Tolerance {
    /// Not at all.
    Exact,
    /// |got − want| ≤ T·max(1, |want|).
    Mixed(f64),
    /// |got − want| ≤ T·max(floor, |want|), given as `(T, floor)`.
    Relative(f64, f64),
    /// |got − want| ≤ T·s, where s is the tensor's largest |want|, or 1 if that is below 10⁻¹².
    OfLargest(f64),
}

/// One case of a file, to be run in one dtype. A name is looked up as `case.name` first, and then as it is.
#[derive(Debug)]
pub struct Case<'a> {
    contents: &'a Contents,
    name: &'a str,
    dtype: DType,
    device: Device,
    comparisons: Cell<usize>,
}

impl Case<'_> {
    /// The case's name, which is empty for a file that is one case.
    pub fn name(&self) -> &str {
        self.name
    }

    /// The whole file.
    pub fn contents(&self) -> &Contents {
        self.contents
    }

    /// The dtype to compute in.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The device to compute on.
    pub fn device(&self) -> Device {
        self.device
    }

    /// One of two values, by the dtype.
    pub fn by_dtype<T>(&self, for_f64: T, for_f32: T) -> T {
        if self.dtype == DType::F64 { for_f64 } else { for_f32 }
    }

    /// An option as it is written, if the file has it.
    pub fn text(&self, key: &str) -> Option<&str> {
        let metadata = &self.contents.metadata;
        metadata.get(&format!("{}.{key}", self.name)).or_else(|| metadata.get(key)).map(String::as_str)
    }

    /// An option, read as JSON or else as plain text. An absent one is `None` for an `Option`, and otherwise an error.
    pub fn option<T: DeserializeOwned>(&self, key: &str) -> Result<T> {
        let text = self.text(key);
        let value = serde_json::from_str(text.unwrap_or("null"))
            .or_else(|error| serde_json::from_value(text.into()).or(Err(error)));
        value.map_err(|error| Error::new(ErrorKind::Format, format!("the option `{key}` is {text:?}: {error}")))
    }

    /// Whether the file has this tensor.
    pub fn has(&self, name: &str) -> bool {
        self.stored(name).is_ok()
    }

    /// A tensor as the file holds it.
    pub fn stored(&self, name: &str) -> Result<Tensor> {
        let tensors = &self.contents.tensors;
        let found = tensors.get(&format!("{}.{name}", self.name)).or_else(|| tensors.get(name));
        found.cloned().ok_or_else(|| Error::new(ErrorKind::Format, format!("there is no tensor `{name}`")))
    }

    /// A tensor on the case's device and, if it holds floats, in the case's dtype.
    pub fn input(&self, name: &str) -> Result<Tensor> {
        let stored = self.stored(name)?;
        stored.to_dtype(if stored.dtype().is_float() { self.dtype } else { stored.dtype() })?.to_device(self.device)
    }

    /// Compares a result with the stored tensor of this name.
    pub fn expect(&self, name: &str, got: &Tensor, tolerance: Tolerance) -> Result<()> {
        self.compare(name, got, &self.stored(name)?, tolerance)
    }

    /// Compares a result with any tensor, both as `f64`. The error names `what` and the first element that is too far off.
    pub fn compare(&self, what: &str, got: &Tensor, want: &Tensor, tolerance: Tolerance) -> Result<()> {
        self.require(
            got.shape() == want.shape(),
            format_args!("`{what}` has the shape {}, not {}", got.shape(), want.shape()),
        )?;
        let values = |tensor: &Tensor| tensor.to_device(Device::CPU)?.to_dtype(DType::F64)?.to_vec::<f64>();
        let (got, want) = (values(got)?, values(want)?);
        let largest =
            want.iter().filter(|want| want.is_finite()).fold(0.0, |largest: f64, want| largest.max(want.abs()));
        for (index, (&got, &want)) in got.iter().zip(&want).enumerate() {
            let allowed = match tolerance {
                _ if !want.is_finite() => 0.0,
                Tolerance::Exact => 0.0,
                Tolerance::Mixed(share) => share * want.abs().max(1.0),
                Tolerance::Relative(share, floor) => share * want.abs().max(floor),
                Tolerance::OfLargest(share) => share * if largest < 1e-12 { 1.0 } else { largest },
            };
            let is_close = got == want || (got - want).abs() <= allowed || (got.is_nan() && want.is_nan());
            ensure!(is_close, Check, "element {index} of `{what}` is {got:e}, not {want:e} within {allowed:.1e}");
        }
        Ok(())
    }

    /// Counts a comparison of another kind, which fails with this message.
    pub fn require(&self, holds: bool, otherwise: impl std::fmt::Display) -> Result<()> {
        self.comparisons.update(|count| count + 1);
        ensure!(holds, Check, "{otherwise}");
        Ok(())
    }
}

/// The `main` of a `reference` target. `runner` gets each case in `f64` and in `f32`, and knows its own by their
/// metadata, never by a file's name.
///
/// A reference file is a safetensors file of inputs and expected results, with the options in its metadata. The key
/// `cases` lists its cases, as a JSON list or with commas, and a file without that key is one case. Without a request
/// from xtask, the target runs the files in `fixtures`, all of which it must know.
///
/// ```no_run
/// use harness::{Tolerance, Verdict};
///
/// fn main() -> std::process::ExitCode {
///     harness::run_reference("tests/fixtures", |case| {
///         if case.text("op") != Some("exp") {
///             return Ok(Verdict::Unknown);
///         }
///         case.expect("y", &case.input("x")?.exp()?, Tolerance::Mixed(case.by_dtype(1e-14, 1e-6)))?;
///         Ok(Verdict::Passed)
///     })
/// }
/// ```
pub fn run_reference(fixtures: impl AsRef<Path>, runner: impl Fn(&Case) -> Result<Verdict>) -> ExitCode {
    let answer = |request| {
        let Request::Compare { file, device } = request else { bail!(Argument, "a `reference` target only compares") };
        run_file(&file, device.open()?, &runner).into_iter().for_each(|outcome| Message::Case(outcome).send());
        Ok(())
    };
    serve(answer, || {
        let mut counts = [0, 0];
        for file in protocol::reference_files(fixtures.as_ref())? {
            for CaseOutcome { case, status } in run_file(&file, Device::CPU, &runner) {
                let has_passed = matches!(status, Status::Passed(_));
                if !has_passed {
                    println!("{} {case}: {status:?}", file.display());
                }
                counts[usize::from(!has_passed)] += 1;
            }
        }
        ensure!(counts != [0, 0], Argument, "{} holds no case", fixtures.as_ref().display());
        Ok(counts)
    })
}

fn run_file(file: &Path, device: Device, runner: &dyn Fn(&Case) -> Result<Verdict>) -> Vec<CaseOutcome> {
    let outcome = |case: &str, status| CaseOutcome { case: case.to_owned(), status };
    let contents = match safetensors::read(file) {
        Ok(contents) => contents,
        Err(error) => return vec![outcome("", Status::Failed(error.to_string()))],
    };
    let listed = contents.metadata.get("cases").map_or("", String::as_str);
    let mut names: Vec<String> =
        serde_json::from_str(listed).unwrap_or_else(|_| listed.split(',').map(|name| name.trim().to_owned()).collect());
    if names.is_empty() {
        names.push(String::new());
    }
    names.iter().map(|name| outcome(name, run_case(&contents, name, device, runner))).collect()
}

fn run_case(contents: &Contents, name: &str, device: Device, runner: &dyn Fn(&Case) -> Result<Verdict>) -> Status {
    let (mut status, mut passed) = (Status::Unknown, Vec::new());
    for dtype in [DType::F64, DType::F32] {
        let case = Case { contents, name, dtype, device, comparisons: 0.into() };
        match catch_unwind(AssertUnwindSafe(|| runner(&case))) {
            Ok(Ok(Verdict::Passed)) if case.comparisons.get() > 0 => passed.push(dtype.to_string()),
            Ok(Ok(Verdict::Passed)) => return Status::Failed(format!("{dtype}: nothing was compared")),
            Ok(Ok(Verdict::Skipped(reason))) => status = Status::Skipped(reason.to_owned()),
            Ok(Ok(Verdict::Unknown)) => {}
            Ok(Err(error)) if device.is_cuda() && lacks_kernel(&error) => status = Status::Skipped(error.to_string()),
            Ok(Err(error)) => return Status::Failed(format!("{dtype}: {error}")),
            Err(_) => return Status::Failed(format!("{dtype}: the runner panicked")),
        }
    }
    if passed.is_empty() { status } else { Status::Passed(passed.join(", ")) }
}

/// Tensors on different devices give the same kind of error, and that is a failure.
fn lacks_kernel(error: &Error) -> bool {
    error.kind() == ErrorKind::Device && error.to_string().contains("no kernel")
}
