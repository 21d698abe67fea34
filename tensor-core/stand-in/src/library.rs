//! Building the shared library, once for each version of its sources.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Mutex, PoisonError};
use std::{env, fs, io};

macro_rules! sources {
    ($($name:literal),+ $(,)?) => { &[$(($name, include_str!(concat!("../native/", $name)))),+] };
}

const SOURCES: &[(&str, &str)] = sources![
    "library.cpp",
    "interface.hpp",
    "system.hpp",
    "api/blas.hpp",
    "api/context.hpp",
    "api/counts.hpp",
    "api/memory.hpp",
    "api/modules.hpp",
    "api/nvrtc.hpp",
    "compiler/compile.hpp",
    "compiler/rewrite.hpp",
    "machine/access.hpp",
    "machine/block.hpp",
    "machine/fault.hpp",
    "machine/fiber.hpp",
    "machine/heap.hpp",
    "machine/module.hpp",
    "machine/order.hpp",
    "machine/region.hpp",
    "machine/warp.hpp",
    "prelude/atomics.hpp",
    "prelude/bits.hpp",
    "prelude/entry.hpp",
    "prelude/maths.hpp",
    "prelude/prelude.hpp",
    "prelude/threads.hpp",
    "prelude/vectors.hpp",
];

/// The library must outlive `dlclose`, since cudarc opens it once just to see that it is there.
const OPTIONS: &str = "-std=c++17 -O2 -fvect-cost-model=dynamic -Wall -Wextra -pipe -shared -fPIC -fvisibility=hidden \
    -fcf-protection=none -Wl,-z,nodelete,-z,defs,-Bsymbolic,-soname,libstand_in.so -o libstand_in.so library.cpp \
    -ldl -pthread";

/// The folder that holds the library under the names of NVIDIA's three.
pub(crate) fn build() -> io::Result<PathBuf> {
    static BUILDING: Mutex<()> = Mutex::new(());
    if !cfg!(all(target_os = "linux", target_arch = "x86_64")) {
        return Err(io::Error::new(io::ErrorKind::Unsupported, "the CUDA stand-in runs only on x86-64 Linux"));
    }
    let mut hasher = DefaultHasher::new();
    (SOURCES, OPTIONS).hash(&mut hasher);
    let cache = target_folder()?.join("stand-in");
    let folder = cache.join(format!("{:016x}", hasher.finish()));

    let _alone = BUILDING.lock().unwrap_or_else(PoisonError::into_inner);
    if !folder.exists() {
        fs::create_dir_all(&cache)?;
        let draft = tempfile::tempdir_in(&cache)?;
        compile_in(draft.path())?;
        // Another process may have been quicker.
        fs::rename(&draft, &folder).or_else(|error| if folder.exists() { Ok(()) } else { Err(error) })?;
    }
    Ok(folder)
}

fn target_folder() -> io::Result<PathBuf> {
    let workspace = Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).expect("the crate is two folders deep");
    std::path::absolute(workspace.join(env::var_os("CARGO_TARGET_DIR").unwrap_or_else(|| "target".into())))
}

fn compile_in(folder: &Path) -> io::Result<()> {
    for (name, text) in SOURCES {
        let path = folder.join(name);
        fs::create_dir_all(path.parent().expect("it lies in the folder"))?;
        fs::write(path, text)?;
    }
    let output = Command::new("g++").args(OPTIONS.split_whitespace()).current_dir(folder).output();
    let output = output.map_err(|error| io::Error::new(error.kind(), format!("the stand-in needs g++: {error}")))?;
    if !output.status.success() {
        let log = String::from_utf8_lossy(&output.stderr);
        return Err(io::Error::other(format!("the stand-in did not compile:\n{log}")));
    }
    // The loader sees that these are one file, and loads it once.
    let link = |name| fs::hard_link(folder.join("libstand_in.so"), folder.join(name));
    ["libcuda.so", "libnvrtc.so", "libcublas.so"].into_iter().try_for_each(link)
}
