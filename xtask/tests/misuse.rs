//! Programs that would leak must not compile. The test runs cargo, so it is here, and a library's tests can run on another platform.
//!
//! Each rejected program has a line `// Rejected with CODE: words.` The compiler's wording changes between versions, so
//! only its error codes are compared, and the words only where they are our own.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::Value;
use tensor_core::Result;

const AUTOGRAD: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../autograd");

/// Checks the programs as the binaries of one package, and gives cargo's errors.
fn errors_in(programs: &Path) -> Result<Vec<Value>> {
    let package = Path::new(env!("CARGO_TARGET_TMPDIR")).join("misuse");
    let quoted = |path: &Path| Value::from(path.to_string_lossy());
    let mut manifest = format!(
        "[workspace]\n[package]\nname = 'misuse'\nedition = '2024'\n[dependencies]\ntapeworks-autograd.path = {}\n",
        quoted(AUTOGRAD.as_ref())
    );
    for program in fs::read_dir(programs)? {
        let path = program?.path();
        manifest +=
            &format!("[[bin]]\nname = {}\npath = {}\n", quoted(path.file_stem().unwrap().as_ref()), quoted(&path));
    }
    fs::create_dir_all(&package)?;
    fs::write(package.join("Cargo.toml"), manifest)?;
    fs::copy(Path::new(AUTOGRAD).join("../Cargo.lock"), package.join("Cargo.lock"))?;
    let arguments = ["check", "--offline", "--bins", "--keep-going", "--message-format=json", "--target-dir=target"];
    let output = Command::new(env!("CARGO")).args(arguments).current_dir(package).output()?;
    let messages = serde_json::Deserializer::from_slice(&output.stdout).into_iter::<Value>().map(Result::unwrap);
    let errors: Vec<Value> = messages.filter(|message| message["message"]["level"] == "error").collect();
    assert!(!errors.is_empty(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(errors)
}

#[test]
fn misuse_does_not_compile() -> Result<()> {
    let programs = Path::new(AUTOGRAD).join("tests/misuse/rejected");
    let errors = errors_in(&programs)?;
    for program in fs::read_dir(programs)? {
        let path = program?.path();
        let (name, source) = (path.file_stem().unwrap().to_str(), fs::read_to_string(&path)?);
        let expected =
            source.lines().find_map(|line| line.strip_prefix("// Rejected with ")).unwrap().trim_end_matches('.');
        let (expected_codes, words) = expected.split_once(": ").unwrap_or((expected, ""));

        let own =
            || errors.iter().filter(|error| error["target"]["name"].as_str() == name).map(|error| &error["message"]);
        let codes: BTreeSet<_> = own().map(|error| error["code"]["code"].as_str().unwrap_or("no code")).collect();
        let shown: String = own().filter_map(|error| error["rendered"].as_str()).collect();
        assert!(
            codes == expected_codes.split(" and ").collect() && shown.contains(words),
            "{name:?} must fail with {expected}, got:\n{shown}"
        );
    }
    Ok(())
}
