//! Skipping the tests that need what this machine lacks.

use std::fmt::Display;
use std::io::Write;
use std::str::FromStr;
use std::sync::Once;

/// Set to `1`, this variable makes a test fail where it would be skipped for want of a device.
pub const REQUIRE_CUDA: &str = "TAPEWORKS_REQUIRE_CUDA";

/// Set to `1`, this variable makes a test fail where it would be skipped for want of NVIDIA's compiler.
pub const REQUIRE_NVRTC: &str = "TAPEWORKS_REQUIRE_NVRTC";

/// The device named `cuda`, or `None` and a notice. `D` is `tensor_core::Device`, on which this crate does not depend.
///
/// # Panics
/// If there is none and [`REQUIRE_CUDA`] is set.
#[track_caller]
pub fn device<D: FromStr<Err: Display>>() -> Option<D> {
    cuda_or_skip("cuda".parse())
}

/// What an attempt to reach a device gave, or `None` and a notice.
///
/// # Panics
/// If it failed and [`REQUIRE_CUDA`] is set.
#[track_caller]
pub fn cuda_or_skip<T>(attempt: Result<T, impl Display>) -> Option<T> {
    static NOTICE: Once = Once::new();
    or_skip(attempt, REQUIRE_CUDA, "a CUDA device", &NOTICE)
}

/// What an attempt to load NVIDIA's compiler gave, or `None` and a notice. The stand-in does not count as one.
///
/// # Panics
/// If it failed and [`REQUIRE_NVRTC`] is set.
#[track_caller]
pub fn nvrtc_or_skip<T>(attempt: Result<T, impl Display>) -> Option<T> {
    static NOTICE: Once = Once::new();
    let attempt = match attempt {
        _ if crate::is_active() => Err("the stand-in has taken its place".to_owned()),
        attempt => attempt.map_err(|error| error.to_string()),
    };
    or_skip(attempt, REQUIRE_NVRTC, "NVRTC", &NOTICE)
}

#[track_caller]
fn or_skip<T>(attempt: Result<T, impl Display>, variable: &str, need: &str, notice: &Once) -> Option<T> {
    let error = match attempt {
        Ok(value) => return Some(value),
        Err(error) => error,
    };
    assert!(std::env::var_os(variable).is_none_or(|value| value != "1"), "{variable}=1 asks for {need}: {error}");
    // The test runner would hide what `eprintln!` prints.
    notice.call_once(|| drop(writeln!(std::io::stderr(), "Skipping the tests that need {need}: {error}")));
    None
}
