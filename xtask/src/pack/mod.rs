//! `cargo xtask pack`: the device checks, for a GPU machine that has no Rust and no network.
//!
//! The folder holds the script `run` and one archive. In that, a copy of xtask finds its targets in `programs`, where it
//! would otherwise have asked cargo.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use harness::protocol::reference_files;
use tensor_core::{Context, Result, ensure};

use crate::targets::{Artifact, Packages};
use crate::terminal::mebibytes;
use crate::workspace_root;

/// Set by `run` to where it has unpacked the archive.
const UNPACKED_VARIABLE: &str = "TAPEWORKS_UNPACKED";
const ARCHIVE: &str = "tapeworks.tar.xz";
const MOST_BYTES: u64 = 50_000_000;

#[derive(clap::Args)]
pub(crate) struct Options {
    /// Further reference files, or folders of them, beside the crates' own fixtures.
    #[arg(value_name = "PATH")]
    references: Vec<PathBuf>,
    /// The folder to write. The default is `target/pack`.
    #[arg(long, value_name = "DIR")]
    path: Option<PathBuf>,
    #[command(flatten)]
    packages: Packages,
}

/// The unpacked archive, if this is the copy of xtask in it.
pub(crate) fn unpacked() -> Option<PathBuf> {
    env::var_os(UNPACKED_VARIABLE).map(PathBuf::from)
}

/// The programs of one kind in an unpacked archive.
pub(crate) fn programs(root: &Path, kind: &str) -> Result<Vec<PathBuf>> {
    let folder = root.join("programs").join(kind);
    let entries = fs::read_dir(&folder).context(folder.display())?;
    let mut programs = entries.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    programs.sort();
    Ok(programs)
}

pub(crate) fn run(options: &Options) -> Result<()> {
    ensure!(cfg!(target_os = "linux"), Io, "a pack is made on Linux, and runs on Linux");
    let folder = options.path.clone().unwrap_or_else(|| workspace_root().join("target/pack"));
    fs::create_dir_all(&folder).context(folder.display())?;
    let draft = tempfile::tempdir_in(&folder).context(folder.display())?;
    let contents = draft.path().join("contents");

    add_references(&contents.join("reference"), &options.references)?;
    add_programs(&contents, &options.packages)?;
    for entry in fs::read_dir(workspace_root().join("peers"))? {
        let entry = entry?;
        if entry.path().extension().is_some_and(|extension| extension == "py") {
            copy(&entry.path(), &contents.join("peers").join(entry.file_name()))?;
        }
    }
    let archive = draft.path().join(ARCHIVE);
    // The programs share most of their code, which xz's long window finds and gzip's does not.
    execute(Command::new("tar").arg("-cJf").arg(std::path::absolute(&archive)?).arg(".").current_dir(&contents))?;
    let bytes = fs::metadata(&archive)?.len();
    ensure!(bytes < MOST_BYTES, Limit, "a pack must stay under {MOST_BYTES} bytes, got {bytes}; choose crates with -p");

    // A copy keeps the right to execute.
    copy(&workspace_root().join("xtask/src/pack/run"), &draft.path().join("run"))?;
    for name in [ARCHIVE, "run"] {
        fs::rename(draft.path().join(name), folder.join(name)).context(folder.display())?;
    }
    let (folder, size) = (folder.display(), mebibytes(bytes as usize));
    println!("{folder} holds {size:.1} MiB. Copy it to the GPU machine, and start `run` in it.");
    Ok(())
}

/// These are the builds of `cargo test` and of the other tasks, so whatever those have built is used again.
fn add_programs(contents: &Path, packages: &Packages) -> Result<()> {
    // This comes first, because building the tests replaces the running program's file.
    strip(&env::current_exe()?, &contents.join("xtask"))?;
    let add = |kind: &str, artifact: &Artifact| {
        let name = format!("{}-{}", artifact.crate_name(), artifact.target.name);
        strip(&artifact.executable, &contents.join("programs").join(kind).join(name))
    };
    // A crate need not have all three kinds, and naming one that it lacks would be an error.
    let mut benches = packages.build(&["--release", "--bench=*"], "bench")?;
    benches.retain(|artifact| ["leaks", "workloads", "reference"].contains(&artifact.target.name.as_str()));
    for artifact in benches {
        add(&artifact.target.name, &artifact)?;
        if artifact.target.name == "reference" {
            let fixtures = artifact.manifest_path.with_file_name("tests").join("fixtures");
            add_references(&contents.join("reference").join(artifact.crate_name()), &[fixtures])?;
        }
    }
    for artifact in packages.build(&["--test=*"], "test")? {
        let listed = Command::new(&artifact.executable).args(["--list", "cuda::"]).output();
        if String::from_utf8_lossy(&listed.context(artifact.executable.display())?.stdout).contains(": test") {
            add("tests", &artifact)?;
        }
    }
    Ok(())
}

/// Files are numbered, since those of different folders may have one name.
fn add_references(folder: &Path, paths: &[PathBuf]) -> Result<()> {
    let files = paths.iter().map(|path| reference_files(path)).collect::<Result<Vec<_>>>()?.concat();
    files.iter().enumerate().try_for_each(|(number, file)| {
        let name = file.file_stem().unwrap_or_default().display();
        copy(file, &folder.join(format!("{number:02}-{name}.safetensors")))
    })
}

fn copy(from: &Path, to: &Path) -> Result<()> {
    fs::create_dir_all(to.parent().expect("it lies in a folder")).context(to.display())?;
    fs::copy(from, to).map(drop).context(from.display())
}

fn strip(program: &Path, to: &Path) -> Result<()> {
    copy(program, to)?;
    execute(Command::new("strip").arg("--").arg(to))
}

fn execute(command: &mut Command) -> Result<()> {
    let program = command.get_program().display().to_string();
    let status = command.status().context(&program)?;
    ensure!(status.success(), Io, "`{program}` failed, with {status}");
    Ok(())
}
