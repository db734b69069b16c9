//! Links the programs of a debug build at a fixed address on Linux. Release builds stay position-independent.
//!
//! Unoptimised code has about 300,000 relocations, which the dynamic loader would apply at each of the many thousand
//! starts in a run of the tests.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let is = |name: &str, value: &str| std::env::var(name).is_ok_and(|actual| actual == value);
    if is("PROFILE", "debug") && is("CARGO_CFG_TARGET_OS", "linux") {
        println!("cargo::rustc-link-arg-bins=-no-pie");
    }
}
