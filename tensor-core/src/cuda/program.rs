//! Declaring kernel text, and compiling it on first use.

use std::sync::{Arc, Mutex, PoisonError};

use super::driver::{Compiler, Module};
use super::launch::{Entry, signature};
use super::{Gpu, Kernel, PRELUDE};
use crate::cpu::parallel;
use crate::{Context, DType, Device, Result, Tensor, bail, ensure, located};

/// Declares [`Program`]s: CUDA text, and the dtypes that it is compiled for.
///
/// The texts in the list are joined, so that programs can share a file. With `variants`, the program is also compiled
/// once for each of those lines, which goes in front of the texts. So does what the `fn() -> String` after
/// `generated` gives, such as a table that the host computes. Every declaration is known to
/// [`compile_all`](crate::cuda::compile_all).
///
/// ```
/// use tensor_core::cuda;
///
/// const FILL: &str = r#"extern "C" __global__ void fill(T* out) { out[thread_index()] = VALUE; }"#;
///
/// cuda::program! {
///     static ONES: cuda::FLOATS = ["constexpr int VALUE = 1;", FILL];
///     static DIGITS: cuda::NUMBERS = [FILL], variants = ["constexpr int VALUE = 2;", "constexpr int VALUE = 3;"];
/// }
/// ```
#[doc(hidden)]
#[macro_export]
macro_rules! __cuda_program {
    ($(
        $(#[$attribute:meta])*
        $visibility:vis static $name:ident: $dtypes:path = $texts:expr $(, variants = $variants:expr)?
            $(, generated = $generate:path)?;
    )+) => {$(
        $(#[$attribute])*
        $visibility static $name: $crate::cuda::Program = $crate::cuda::Program::__new(
            ::std::concat!(::std::module_path!(), "::", ::std::stringify!($name)),
            $dtypes,
            &$texts,
            [$(&$variants as &[&str],)? &[""]][0],
        )$(.__generated($generate))?;
        $crate::__cuda_register!(&$name);
    )+};
}

#[cfg(feature = "cuda-unversioned")]
#[doc(hidden)]
#[macro_export]
macro_rules! __cuda_register {
    ($program:expr) => {
        $crate::cuda::__inventory::submit!($crate::cuda::__Registered($program));
    };
}

#[cfg(not(feature = "cuda-unversioned"))]
#[doc(hidden)]
#[macro_export]
macro_rules! __cuda_register {
    ($program:expr) => {};
}

/// An entry in the list of all programs that are linked into this process.
#[derive(Debug)]
pub struct Registered(pub &'static Program);

#[cfg(feature = "cuda-unversioned")]
inventory::collect!(Registered);

/// The text of some kernels, from [`program!`](crate::cuda::program).
///
/// A kernel is declared as `extern "C" __global__ void name(…)`, in plain text and not by a macro, because a launch
/// reads the parameters' types from there. For the same reason those types must not depend on an `#if`.
pub struct Program {
    name: &'static str,
    dtypes: &'static [DType],
    texts: &'static [&'static str],
    variants: &'static [&'static str],
    generate: fn() -> String,
    loaded: Mutex<Vec<Loaded>>,
}

/// One instance of a program on one device, with the kernels that have been asked for.
struct Loaded {
    key: (Device, DType, usize),
    module: Module,
    entries: Vec<Arc<Entry>>,
}

#[located]
impl Program {
    #[doc(hidden)]
    pub const fn __new(
        name: &'static str,
        dtypes: &'static [DType],
        texts: &'static [&'static str],
        variants: &'static [&'static str],
    ) -> Self {
        Self { name, dtypes, texts, variants, generate: String::new, loaded: Mutex::new(Vec::new()) }
    }

    #[doc(hidden)]
    pub const fn __generated(mut self, generate: fn() -> String) -> Self {
        self.generate = generate;
        self
    }

    /// The kernel `name` on the device of `like`, with its dtype as `Stored`, and as `T` unless it is a half.
    pub fn kernel(&self, name: &'static str, like: &Tensor) -> Result<Kernel> {
        self.variant(0, name, like)
    }

    /// Like [`Program::kernel`], for the variant at this place in the declaration.
    pub fn variant(&self, variant: usize, name: &'static str, like: &Tensor) -> Result<Kernel> {
        self.instance(variant, name, like.device(), like.dtype())
    }

    /// [`Program::kernel`] in the dtype that `like` is computed in, for a kernel that reads it as an `Operand`.
    pub(super) fn widened_kernel(&self, name: &'static str, like: &Tensor) -> Result<Kernel> {
        self.instance(0, name, like.device(), like.dtype().widened())
    }

    fn instance(&self, variant: usize, name: &'static str, device: Device, dtype: DType) -> Result<Kernel> {
        self.ensure_takes(dtype)?;
        ensure!(variant < self.variants.len(), Argument, "{} has no variant {variant}", self.name);
        // The lock is held while compiling, so that threads do not compile the same text side by side.
        let mut loaded = self.loaded.lock().unwrap_or_else(PoisonError::into_inner);
        let key = (device, dtype, variant);
        let place = loaded.iter().position(|loaded| loaded.key == key).unwrap_or(loaded.len());
        if place == loaded.len() {
            let module = Module::new(Gpu::of(device)?, &self.source(dtype, variant)).context(self.compiling(dtype))?;
            loaded.push(Loaded { key, module, entries: Vec::new() });
        }
        let Loaded { module, entries, .. } = &mut loaded[place];
        if let Some(entry) = entries.iter().find(|entry| entry.name == name) {
            return Ok(Kernel(Arc::clone(entry)));
        }
        let parameters = signature::parameters(&self.source(dtype, variant), name)
            .or_else(|flaw| bail!(Argument, "{} {flaw}", self.name))?;
        let entry = Arc::new(Entry { name, device, parameters, function: module.function(name).context(name)? });
        entries.push(Arc::clone(&entry));
        Ok(Kernel(entry))
    }

    pub(super) fn ensure_takes(&self, dtype: DType) -> Result<()> {
        let names = || self.dtypes.iter().map(DType::to_string).collect::<Vec<_>>().join(" or ");
        ensure!(self.dtypes.contains(&dtype), DType, "on CUDA the dtype must be {}, got {dtype}", names());
        Ok(())
    }

    fn source(&self, dtype: DType, variant: usize) -> String {
        let (is_float, wide) = if dtype.is_float() { (true, "f64") } else { (false, "i64") };
        format!(
            "using f32 = float;\nusing f64 = double;\nusing i32 = int;\nusing u32 = unsigned;\nusing i64 = long long;\n\
             using u64 = unsigned long long;\nusing u8 = unsigned char;\nusing T = {};\nusing Wide = {wide};\n\
             struct bf16;\nstruct f16;\nusing Stored = {dtype};\nconstexpr bool IS_FLOAT = {is_float};\n{PRELUDE}\n{}\n{}\n#line 1\n{}\n",
            dtype.widened(),
            self.variants[variant],
            (self.generate)(),
            self.texts.join("\n")
        )
    }

    fn compiling(&self, dtype: DType) -> String {
        format!("compiling {} for {dtype}", self.name)
    }
}

impl std::fmt::Debug for Program {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Program").field("name", &self.name).field("dtypes", &self.dtypes).finish_non_exhaustive()
    }
}

/// An error unless NVRTC can be loaded. It needs no GPU.
#[located]
pub fn ensure_compiler() -> Result<()> {
    Compiler::any().map(drop)
}

/// For tests: compiles every program and formula of `library`, in every dtype and variant, for `sm_90`, and gives
/// their number. A kernel that spills registers is an error. It needs NVRTC and no GPU.
///
/// `library` is the name in `use`. The test's binary must use something of it, or it is not linked.
#[located]
pub fn compile_all(library: &str) -> Result<usize> {
    let compiler = Compiler::any()?;
    #[cfg(feature = "cuda-unversioned")]
    let all = inventory::iter::<Registered>.into_iter();
    #[cfg(not(feature = "cuda-unversioned"))]
    let all = std::iter::empty::<&Registered>();
    let mut instances = Vec::new();
    for Registered(program) in all.filter(|entry| entry.0.name.split("::").next() == Some(library)) {
        for variant in 0..program.variants.len() {
            instances.extend(program.dtypes.iter().map(|&dtype| (program, dtype, variant)));
        }
    }
    ensure!(!instances.is_empty(), Check, "no program of `{library}` is linked");
    let strict = ["--ptxas-options=--warn-on-spills", "--ptxas-options=--warning-as-error"];
    let outcomes = parallel::try_map(instances.iter(), |&(program, dtype, variant)| {
        Ok(compiler.compile(&program.source(dtype, variant), 90, &strict).context(program.compiling(dtype)).err())
    })?;
    let failures: Vec<String> = outcomes.iter().flatten().map(ToString::to_string).collect();
    ensure!(failures.is_empty(), Check, "{}", failures.join("\n"));
    Ok(instances.len())
}
