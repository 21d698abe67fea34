//! Run-time choice of the instruction set, on top of [`fearless_simd`].
//!
//! [`with_simd!`](crate::with_simd) compiles an expression once for each instruction set. Plain loops in it are
//! vectorised by the compiler, and the token gives explicit vectors. Only inlined code takes part, so mark every
//! function and closure on the way to the inner loop `#[inline(always)]`.

use std::cell::Cell;

pub use fearless_simd::{self, Level, prelude};
use fearless_simd::{Simd, SimdBase};

thread_local! {
    static CHOSEN: Cell<Option<Level>> = const { Cell::new(None) };
}

/// The instruction set that kernels use on this thread: the best that the processor has, unless
/// [`with_level`] has chosen another.
#[inline]
pub fn level() -> Level {
    CHOSEN.get().unwrap_or_else(Level::new)
}

/// Every instruction set that kernels are compiled for and this processor can run, the best first.
pub fn levels() -> Vec<Level> {
    let best = Level::new();
    #[cfg(target_arch = "x86_64")]
    let levels =
        [best.as_avx512().map(Level::Avx512), best.as_avx2().map(Level::Avx2), best.as_sse2().map(Level::Sse2)];
    #[cfg(not(target_arch = "x86_64"))]
    let levels = [Some(best)];
    levels.into_iter().flatten().collect()
}

/// Runs `work` with one of [`levels`], so that a test reaches every path.
pub fn with_level<R>(level: Level, work: impl FnOnce() -> R) -> R {
    struct Restore(Option<Level>);
    impl Drop for Restore {
        fn drop(&mut self) {
            CHOSEN.set(self.0);
        }
    }
    let _restore = Restore(CHOSEN.replace(Some(level)));
    work()
}

/// How many vector registers `S` has, which bounds the accumulators of a register-blocked kernel.
pub const fn registers<S: Simd>() -> usize {
    if S::f32s::LEN == 16 || cfg!(target_arch = "aarch64") { 32 } else { 16 }
}

/// Evaluates an expression, compiled for the instruction set of [`simd::level`](crate::cpu::simd::level).
///
/// ```
/// use tensor_core::cpu::simd::prelude::*;
/// use tensor_core::{Float, with_simd};
///
/// #[inline(always)]
/// fn double<S: Simd, T: Float>(simd: S, values: &mut [T]) {
///     let mut chunks = values.chunks_exact_mut(T::Native::<S>::LEN);
///     for chunk in &mut chunks {
///         let vector = T::Native::<S>::from_slice(simd, chunk);
///         (vector + vector).store_slice(chunk);
///     }
///     chunks.into_remainder().iter_mut().for_each(|value| *value += *value);
/// }
/// let mut values = [1.5f32; 21];
/// with_simd!(simd => double(simd, &mut values));
/// assert_eq!(values, [3.0; 21]);
/// ```
#[macro_export]
macro_rules! with_simd {
    ($simd:pat => $body:expr) => {{
        let level = $crate::cpu::simd::level();
        // SSE4.2 gets no copy of its own: it would add a third to the build, for processors older than 2013.
        #[cfg(target_arch = "x86_64")]
        let result = match (level.as_avx512(), level.as_avx2(), level.as_sse2()) {
            (Some(token), ..) => $crate::with_simd!(@token token, $simd => $body),
            (_, Some(token), _) => $crate::with_simd!(@token token, $simd => $body),
            (.., token) => $crate::with_simd!(@token token.expect("x86-64 has SSE2"), $simd => $body),
        };
        #[cfg(not(target_arch = "x86_64"))]
        let result = $crate::cpu::simd::fearless_simd::dispatch!(level, $simd => $body);
        result
    }};
    (@token $token:expr, $simd:pat => $body:expr) => {{
        let token = $token;
        $crate::cpu::simd::fearless_simd::Simd::vectorize(
            token,
            #[inline(always)]
            || {
                let $simd = token;
                $body
            },
        )
    }};
}
