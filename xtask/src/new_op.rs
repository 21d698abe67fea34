//! `cargo xtask new-op`.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use tensor_core::files::write_atomically;
use tensor_core::{Context, Result, bail, ensure};

use crate::workspace_root;

/// The files of a new crate. `crate_name` stands for its library's name and `crate-name` for its folder's.
const TEMPLATE: [(&str, &str); 6] = [
    ("Cargo.toml", include_str!("../template/Cargo.toml.in")),
    ("README.md", include_str!("../template/README.md")),
    ("src/lib.rs", include_str!("../template/src/lib.rs")),
    ("src/softplus.rs", include_str!("../template/src/softplus.rs")),
    ("tests/ops.rs", include_str!("../template/tests/ops.rs")),
    ("benches/leaks.rs", include_str!("../template/benches/leaks.rs")),
];

/// Names that a library cannot have: Rust's keywords, the crates that it must be able to name, the template's other
/// targets, and the files that Windows keeps for itself.
const RESERVED: &str = "abstract as async await become box break const continue crate do dyn else enum extern false \
    final fn for gen if impl in let loop macro match mod move mut override priv pub ref return self static struct \
    super trait true try type typeof unsafe unsized use virtual where while yield \
    alloc core proc_macro std test autograd autograd_derive cuda_stand_in harness tensor_core tensor_core_macros leaks ops \
    aux con nul prn com1 com2 com3 com4 com5 com6 com7 com8 com9 lpt1 lpt2 lpt3 lpt4 lpt5 lpt6 lpt7 lpt8 lpt9";

const MEMBERS: &str = "\nmembers = [";

#[derive(clap::Args)]
pub(crate) struct Options {
    /// The crate's name, such as `ops-spectral`. Its package is `tapeworks-NAME`.
    name: String,
    /// Make the crate in this new or empty folder, and not in the workspace.
    #[arg(long, value_name = "DIR")]
    path: Option<PathBuf>,
}

pub(crate) fn run(Options { name, path }: &Options) -> Result<()> {
    let library = library_name(name)?;
    let folder = path.clone().unwrap_or_else(|| workspace_root().join(name));
    ensure_usable(&folder)?;

    let (root, ending, workspace_manifest) = match path {
        Some(_) => (workspace_root(), include_str!("../template/standalone.toml.in"), None),
        None => (Path::new(".."), "\n[lints]\nworkspace = true\n", Some(manifest_with_member(name)?)),
    };
    for (file, template) in TEMPLATE.into_iter().chain(path.is_some().then_some((".gitignore", "/target\n"))) {
        let mut text = template.replace("crate_name", &library).replace("crate-name", name);
        if file == "Cargo.toml" {
            text = text.replace("ROOT", &toml_text(root)?) + ending;
        }
        create(&folder.join(file), &text).context(folder.join(file).display())?;
    }
    let made = format!("Made tapeworks-{name} in {}.", folder.display());
    match workspace_manifest {
        Some(manifest) => {
            write_atomically(workspace_root().join("Cargo.toml"), |file| Ok(file.write_all(manifest.as_bytes())?))?;
            println!(
                "{made} Try it:\n    cargo test -p tapeworks-{name}\n    cargo xtask leaktest -p tapeworks-{name}"
            );
        }
        None => println!("{made} Try it, in that folder:\n    cargo test\n    cargo bench --bench leaks"),
    }
    Ok(())
}

fn library_name(name: &str) -> Result<String> {
    let library = name.replace('-', "_");
    let is_allowed = |letter: char| letter.is_ascii_lowercase() || letter.is_ascii_digit();
    ensure!(
        name.starts_with(|first: char| first.is_ascii_lowercase())
            && library.split('_').all(|word| !word.is_empty() && word.chars().all(is_allowed))
            && name.len() <= 50,
        Argument,
        "a name is words of a–z and 0–9 joined by `-` or `_`, with a letter first and 50 characters at most, got {name:?}"
    );
    ensure!(!RESERVED.split_whitespace().any(|word| word == library), Argument, "the name `{name}` is reserved");
    Ok(library)
}

fn ensure_usable(folder: &Path) -> Result<()> {
    let is_free =
        fs::symlink_metadata(folder).is_err() || fs::read_dir(folder).is_ok_and(|mut entries| entries.next().is_none());
    ensure!(is_free, Argument, "{} is occupied; give a new or empty folder", folder.display());
    // Cargo puts the folder on a search path to run a test, and writes it as JSON for the tasks.
    let folder = std::path::absolute(folder).context(folder.display())?;
    ensure!(
        folder.to_str().is_some() && std::env::join_paths([&folder]).is_ok(),
        Argument,
        "cargo needs a folder whose path is UTF-8 and has no `{}`, got {folder:?}",
        if cfg!(windows) { '"' } else { ':' }
    );
    Ok(())
}

/// The workspace's manifest with one more member.
fn manifest_with_member(name: &str) -> Result<String> {
    let path = workspace_root().join("Cargo.toml");
    let manifest = fs::read_to_string(&path).context(path.display())?;
    let Some((before, after)) = manifest.split_once(MEMBERS) else {
        bail!(Format, "{} lists no members", path.display())
    };
    let members = after.split(']').next().unwrap_or_default().replace('-', "_");
    let is_member = members.contains(&format!("\"{}\"", name.replace('-', "_")));
    ensure!(!is_member, Argument, "the workspace has a crate named `{name}` already");
    Ok(format!("{before}{MEMBERS}\n    \"{name}\",{after}"))
}

/// A path as it must stand between the quotes of a TOML string, whose escapes include JSON's.
fn toml_text(path: &Path) -> Result<String> {
    let quoted = serde_json::to_string(path).map_err(std::io::Error::from).context(path.display())?;
    Ok(quoted[1..quoted.len() - 1].to_owned())
}

fn create(path: &Path, text: &str) -> std::io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    File::create_new(path)?.write_all(text.as_bytes())
}
