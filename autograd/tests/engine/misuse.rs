//! Programs that would leak must not compile.

#[path = "../misuse/corrected/mod.rs"]
mod corrected;

/// The expected messages follow the compiler's wording, so they are compared on the project's own Rust version.
#[test]
#[rustversion::attr(not(stable(1.95)), ignore = "the expected messages are those of Rust 1.95")]
fn misuse_does_not_compile() {
    trybuild::TestCases::new().compile_fail("tests/misuse/rejected/*.rs");
}
