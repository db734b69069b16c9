//! Links the unwinder into the program where the C compiler has a static one. Loading it slows every launch.

use std::env;
use std::path::Path;
use std::process::Command;

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let target = env::var("TARGET").unwrap_or_default();
    if !target.ends_with("-linux-gnu") || env::var("HOST") != Ok(target) {
        return;
    }
    let found = Command::new("cc").arg("-print-file-name=libgcc_eh.a").output();
    let found = found.ok().and_then(|ran| String::from_utf8(ran.stdout).ok()).unwrap_or_default();
    if Path::new(found.trim()).is_absolute() {
        println!("cargo::rustc-link-lib=static:-bundle,+whole-archive=gcc_eh");
    }
}
