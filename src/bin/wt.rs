//! `wt`, another name for `airlock`. It executes the `airlock` program in its own directory.

#![forbid(unsafe_code)]

use std::env::{args_os, current_exe};
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

/// The status that `airlock run` uses for Airlock's own failures.
const FAILURE_STATUS: u8 = 125;

fn main() -> ExitCode {
    let error = match current_exe().and_then(std::fs::canonicalize) {
        Ok(path) => Command::new(path.with_file_name("airlock")).arg0("wt").args(args_os().skip(1)).exec(),
        Err(error) => error,
    };
    eprintln!("airlock: cannot run `airlock`: {error}; install it in the same folder as `wt`");
    ExitCode::from(FAILURE_STATUS)
}
