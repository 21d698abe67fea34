//! The tasks, run as a user would. They build the optimised targets, which `cargo xtask leaktest` then reuses.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::Value;
use tensor_core::files::safetensors::{self, Contents};

/// The exit status, standard output and standard error.
fn run(command: &mut Command) -> (Option<i32>, String, String) {
    let output = command.output().unwrap();
    let [out, error] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    (output.status.code(), out, error)
}

fn xtask(arguments: &[&str]) -> (Option<i32>, String, String) {
    run(Command::new(env!("CARGO_BIN_EXE_xtask")).args(arguments))
}

/// Runs one scenario. Its chart goes to a file of its own, so that the tests leave the user's alone.
fn leaktest(arguments: &[&str]) -> (Option<i32>, String, String) {
    let folder = tempfile::tempdir().unwrap();
    let chart = folder.path().join("chart.svg");
    let outcome = xtask(&[&["leaktest", "--chart", text(&chart)], arguments].concat());
    assert!(fs::read_to_string(chart).is_ok_and(|svg| svg.contains(arguments[0])), "{outcome:?}");
    outcome
}

fn text(path: &Path) -> &str {
    path.to_str().unwrap()
}

#[test]
fn each_planted_leak_fails_and_names_its_meter() {
    let mut planted = vec![
        ("planted-tensor", "ledger: grew by 3200 bytes in 200 steps, which is 16.0 bytes a step"),
        ("planted-heap", "heap: grew by"),
        ("planted-log", "heap: grew by"),
        ("planted-peak", "heap peak: "),
    ];
    planted.extend(cfg!(target_os = "linux").then_some(("planted-rss", "RSS: grew by")));
    let (_, listed, _) = xtask(&["leaktest", "--list"]);
    assert!(listed.lines().any(|name| name == "broadcast-grad") && !listed.contains("planted"), "{listed}");
    for (name, finding) in planted {
        let (status, out, error) = leaktest(&[name]);
        assert!(status == Some(1) && out.contains(&format!("{name} failed: {finding}")), "{out}{error}");
    }
}

#[test]
fn lazy_set_up_passes_and_json_is_one_object_a_line() {
    let (status, out, error) = leaktest(&["lazy-set-up", "--json", "--steps", "150"]);
    let line: Value = serde_json::from_str(&out).expect(&error);
    let keys =
        ["end_bytes", "growth_bytes", "heap_growth_bytes", "name", "passed", "peak_bytes", "rss_growth_bytes", "steps"];
    assert!(line.as_object().unwrap().keys().eq(keys), "{line}");
    assert_eq!((status, &line["passed"], &line["steps"]), (Some(0), &true.into(), &150.into()));

    let (status, _, error) = xtask(&["leaktest", "no-such-loop"]);
    assert!(status == Some(1) && error.contains("nothing is named `no-such-loop`"), "{error}");
}

#[test]
#[ignore = "needs g++ and x86-64 Linux"]
fn an_emulated_run_says_so_and_finds_a_leak_on_the_device() {
    let (status, out, error) = leaktest(&["planted-tensor", "--device", "emulated"]);
    assert!(
        status == Some(1) && out.contains("ledger: grew by 3200 bytes") && out.contains("EMULATED"),
        "{out}{error}"
    );
    assert!(error.contains("CUDA stand-in: a leak"), "{error}");
    let (status, out, error) = leaktest(&["planted-pool", "--device", "emulated"]);
    assert!(status == Some(1) && out.contains("device pool: grew by"), "{out}{error}");

    let (status, out, error) = xtask(&["bench", "matmul", "--json", "--device", "emulated"]);
    assert!(status == Some(0) && out.contains(r#""emulated":true"#) && error.contains("shrunk"), "{out}{error}");
    let (status, _, error) = xtask(&["emulate", env!("CARGO_BIN_EXE_xtask"), "bench", "matmul", "--device", "cuda"]);
    assert!(status == Some(1) && error.contains("`cuda` was asked for, but got Tapeworks stand-in"), "{error}");
}

#[test]
fn reference_goes_by_metadata_and_fails_on_a_mismatch_an_unknown_case_or_none() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("any name.safetensors");
    let verdict = |contents: &Contents| {
        safetensors::write(&file, contents).unwrap();
        let (status, out, error) = xtask(&["reference", text(folder.path())]);
        (status, out + &error)
    };
    assert_eq!(xtask(&["reference", text(folder.path())]).0, Some(1));
    let (status, out) = verdict(&Contents::default());
    assert!(status == Some(1) && out.contains("no crate knows"), "{out}");

    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("../ops-nn/tests/fixtures/activations.safetensors");
    let mut contents = safetensors::read(fixture).unwrap();
    let (status, out) = verdict(&contents);
    assert!(status == Some(0) && out.contains("relu: ok in f64, f32"), "{out}");
    contents.tensors.entry("relu.y".to_owned()).and_modify(|y| *y = (&*y + 1e-6).unwrap());
    let (status, out) = verdict(&contents);
    assert!(status == Some(1) && out.contains("relu: FAILED: f64: element"), "{out}");
}

#[test]
#[cfg(target_os = "linux")]
fn a_packs_script_prefers_the_libraries_of_pytorch() {
    let folder = tempfile::tempdir().unwrap();
    // This xtask shows what the first folder of its library path leads to, and this Python where its wheels are.
    let script = r#"
        mkdir -p "my wheels/cu13/lib" && touch "my wheels/cu13/lib/"lib{nvrtc,cublas}.so.13
        echo 'readlink "${LD_LIBRARY_PATH%%:*}"/lib{nvrtc,cublas}.so' > xtask
        echo 'echo "$PWD/my wheels"' > python
        chmod +x xtask python && tar -cJf tapeworks.tar.xz xtask && cp "$0" run
        PEERS_PYTHON=./python TAPEWORKS_STAND_IN= bash ./run xtask
    "#;
    let arguments = ["-ec", script, concat!(env!("CARGO_MANIFEST_DIR"), "/src/pack/run")];
    let (status, out, error) = run(Command::new("bash").args(arguments).current_dir(&folder));
    let has = |library: &str| out.contains(&format!("my wheels/cu13/lib/{library}.so.13\n"));
    assert!(status == Some(0) && has("libnvrtc") && has("libcublas"), "{out}{error}");
}

#[test]
fn a_new_op_crate_outside_the_checkout_passes_its_tests() {
    let parent = tempfile::tempdir().unwrap();
    let folder = parent.path().join("my $ops' (Ünïcode)");
    assert_eq!(xtask(&["new-op", "ops-trial", "--path", text(&folder)]).0, Some(0));
    // The workspace's versions are downloaded already, and its dependencies need building only once.
    fs::copy(Path::new(env!("CARGO_MANIFEST_DIR")).join("../Cargo.lock"), folder.join("Cargo.lock")).unwrap();
    let test = |arguments: &[&str]| {
        let mut cargo = Command::new(env!("CARGO"));
        cargo.args(["test", "--offline", "--target-dir", concat!(env!("CARGO_TARGET_TMPDIR"), "/new-op")]);
        // Unoptimised, the core builds several times as fast, and these tests are small.
        run(cargo.args(arguments).current_dir(&folder).env("CARGO_PROFILE_DEV_OPT_LEVEL", "0"))
    };
    let (status, out, error) = test(&["--", "--test-threads", "2"]);
    assert!(status == Some(0) && !error.contains("warning"), "{out}{error}");
    assert!(out.contains("4 passed") && out.contains("leak scenario ops-trial"), "{out}");
    let (status, out, error) = test(&["--bench", "leaks", "another"]);
    assert!(status == Some(0) && out.contains("0 passed"), "{out}{error}");

    let missing = folder.join("missing").join("Cargo.toml");
    let (status, _, error) = xtask(&["leaktest", "--manifest-path", text(&missing)]);
    assert!(status == Some(1) && error.contains(text(&missing)), "{error}");
}

#[test]
fn a_bad_name_or_an_occupied_folder_is_refused_and_nothing_is_written() {
    let folder = tempfile::tempdir().unwrap();
    let malformed = ["", "Ops", "9lives", "../escape", "two words", "a\"b", "née", "a--b", "a-"];
    for name in malformed.into_iter().chain(["fn", "autograd", "tensor-core", "cuda-stand-in"]) {
        let (status, _, error) = xtask(&["new-op", name, "--path", text(folder.path())]);
        assert!(status == Some(1) && error.contains("name"), "{name:?}: {error}");
    }
    let (status, _, error) = xtask(&["new-op", "fine", "--path", text(&folder.path().join("a:\"b"))]);
    assert!(status == Some(1) && error.contains("cargo needs a folder"), "{error}");
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);

    let own_file = folder.path().join("Cargo.toml");
    fs::write(&own_file, "mine").unwrap();
    for arguments in [
        &["new-op", "fine", "--path", text(folder.path())][..],
        &["new-op", "fine", "--path", text(&own_file)],
        &["new-op", "ops-nn"],
    ] {
        let (status, _, error) = xtask(arguments);
        assert!(status == Some(1) && error.contains("occupied"), "{error}");
    }
    assert_eq!(
        (fs::read_to_string(own_file).unwrap().as_str(), fs::read_dir(folder.path()).unwrap().count()),
        ("mine", 1)
    );
}
