//! Links the program so that it starts sooner, as far as the tools at hand allow.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

/// The starts of the names of the functions that a launch calls. `benches/order` writes it.
const LAUNCH_ORDER: &str = include_str!("src/launch-order.txt");

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=build.rs");
    let target = env::var("TARGET").unwrap_or_default();
    if !target.ends_with("-linux-gnu") || env::var("HOST") != Ok(target) {
        return Ok(());
    }
    link_unwinder();
    if env::var("PROFILE").is_ok_and(|profile| profile == "release") { gather_launch() } else { Ok(()) }
}

/// Loading the shared one slows every launch.
fn link_unwinder() {
    let found = Command::new("cc").arg("-print-file-name=libgcc_eh.a").output();
    let found = found.ok().and_then(|ran| String::from_utf8(ran.stdout).ok()).unwrap_or_default();
    if Path::new(found.trim()).is_absolute() {
        println!("cargo::rustc-link-lib=static:-bundle,+whole-archive=gcc_eh");
    }
}

/// The kernel maps code 64 KiB at a time, so functions that lie apart cost page faults and memory.
fn gather_launch() -> io::Result<()> {
    let out = PathBuf::from(env::var_os("OUT_DIR").ok_or(io::ErrorKind::NotFound)?);
    let inputs: String =
        LAUNCH_ORDER.lines().map(|name| format!("*(.text.{name}* .text.unlikely.{name}*)\n")).collect();
    let script = out.join("launch.ld");
    fs::write(&script, format!("SECTIONS {{ .text.launch : {{\n{inputs}}} }} INSERT BEFORE .text;\n"))?;
    let argument = format!("-T{}", script.display());
    if links_with(&argument, &out)? {
        println!("cargo::rustc-link-arg-bin=airlock={argument}");
    } else {
        println!("cargo::warning=this linker cannot order functions, so launches will be a little slower");
    }
    Ok(())
}

/// Whether a program that is linked as ours will be, and with `argument`, runs.
fn links_with(argument: &str, out: &Path) -> io::Result<bool> {
    let (source, program) = (out.join("probe.rs"), out.join("probe"));
    fs::write(&source, "fn main() {}")?;
    let flags = env::var("CARGO_ENCODED_RUSTFLAGS").unwrap_or_default();
    let mut rustc = Command::new(env::var_os("RUSTC").ok_or(io::ErrorKind::NotFound)?);
    rustc.args(flags.split('\x1f').filter(|flag| !flag.is_empty()));
    rustc.args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    rustc.arg(format!("-Clink-arg={argument}")).arg(source).arg("-o").arg(&program);
    Ok(rustc.output()?.status.success() && Command::new(program).status()?.success())
}
