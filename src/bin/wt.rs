//! `wt`, a second name for the `airlock` program that is installed beside it.

#![forbid(unsafe_code)]

use std::env::{args_os, current_exe};
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

/// As when `airlock run` itself fails.
const FAILED: u8 = 125;

fn main() -> ExitCode {
    let error = match current_exe().and_then(std::fs::canonicalize) {
        Ok(own) => Command::new(own.with_file_name("airlock")).arg0("wt").args(args_os().skip(1)).exec(),
        Err(error) => error,
    };
    eprintln!("airlock: cannot run `airlock`: {error}; install it in the same folder as `wt`");
    ExitCode::from(FAILED)
}
