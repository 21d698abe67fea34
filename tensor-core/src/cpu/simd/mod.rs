//! Run-time choice of the instruction set, on top of [`fearless_simd`].
//!
//! [`with_simd!`](crate::with_simd) compiles an expression once for each instruction set. Plain loops in it are
//! vectorised by the compiler, and the token gives explicit vectors. Only inlined code takes part, so mark every
//! function and closure on the way to the inner loop `#[inline(always)]`.
//!
//! `fearless_simd` uses AVX-512 only from Ice Lake and Zen 4 on. A kernel that is bound by its multiplications would then
//! run at half speed on Skylake and Cascade Lake servers, so it uses [`with_arithmetic!`](crate::with_arithmetic), whose
//! vectors do less but are 512 bits wide there too.

mod arithmetic;
#[cfg(target_arch = "x86_64")]
mod avx512;

use std::cell::Cell;
use std::sync::LazyLock;

pub use arithmetic::{Arithmetic, Vector};
pub use fearless_simd::{self, prelude};

thread_local! {
    static CHOSEN: Cell<Option<Level>> = const { Cell::new(None) };
}

static BEST: LazyLock<Level> = LazyLock::new(|| Level {
    general: fearless_simd::Level::new(),
    #[cfg(target_arch = "x86_64")]
    avx512: avx512::Avx512::detect(),
});

/// An instruction set that this processor can run. Its fields are for the macros.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Level {
    #[doc(hidden)]
    pub general: fearless_simd::Level,
    #[doc(hidden)]
    #[cfg(target_arch = "x86_64")]
    pub avx512: Option<avx512::Avx512>,
}

/// The instruction set that kernels use on this thread: the best that the processor has, unless
/// [`with_level`] has chosen another.
#[inline]
pub fn level() -> Level {
    CHOSEN.get().unwrap_or_else(|| *BEST)
}

/// Every instruction set that kernels are compiled for and this processor can run, the best first.
pub fn levels() -> Vec<Level> {
    #[cfg(target_arch = "x86_64")]
    let levels = {
        use fearless_simd::Level::{Avx2, Sse2};
        let narrow = [BEST.general.as_avx2().map(Avx2), BEST.general.as_sse2().map(Sse2)];
        let narrow = narrow.into_iter().flatten().map(|general| Level { general, avx512: None });
        BEST.avx512.map(|_| *BEST).into_iter().chain(narrow).collect()
    };
    #[cfg(not(target_arch = "x86_64"))]
    let levels = vec![*BEST];
    levels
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
        let level = $crate::cpu::simd::level().general;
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
