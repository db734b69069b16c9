//! The program: policy files, the command line, the control protocol and the daemon's process.

#![forbid(unsafe_code)]
#![allow(missing_docs, reason = "what `for_roost` exports is no interface of the library")]

mod accepted_gaps;
mod access;
mod audit_log;
mod blueprint;
mod cli;
mod control;
mod daemon;
mod doctor;
mod error;
mod explain;
#[doc(hidden)]
pub mod for_roost;
#[cfg(feature = "faults")]
pub mod fuzz;
mod git_config;
mod init;
mod launcher;
mod mcp;
mod one_thread;
mod operations;
mod order;
mod output;
mod policy;
mod profile;
mod reload;
mod remote;
mod report;
mod session_match;
mod setting;
mod state_dir;
mod stream_copy;
mod tether;
mod tool_client;
mod trust;

#[cfg(not(any(target_os = "linux", target_os = "macos")))]
compile_error!("Airlock runs on Linux and macOS; on Windows, install it in WSL2");

use std::alloc::System;
use std::ffi::OsString;
use std::path::Path;
use std::process::ExitCode;

#[cfg(target_os = "linux")]
use airlock_sandbox::linux::bwrap;
use cli::roost::{Handler, RoostCommand};
use error::{Context, Error};
use zeroizing_alloc::ZeroAlloc;

/// Secrets pass through buffers that are not ours to wipe: a parser's, an automaton's, a vector's before it
/// grew. So all memory is wiped when it is freed.
#[global_allocator]
static ALLOCATOR: ZeroAlloc<System> = ZeroAlloc(System);

/// The names under which the program is itself rather than a tool.
const PROGRAM_NAMES: [&str; 2] = ["airlock", "wt"];

/// Runs the program with this process's arguments.
pub fn main() -> ExitCode {
    run(None)
}

/// Without a handler, the roost's commands go to the program that has one.
fn run(handler: Option<Handler>) -> ExitCode {
    let args: Vec<OsString> = std::env::args_os().collect();
    let called_as = args.first().and_then(|path| Path::new(path).file_name()).unwrap_or_default();
    let status = match args.get(1).and_then(|word| word.to_str()) {
        _ if tool_client::is_tool_name(called_as) => {
            cli::finish(tool_client::exec(called_as, &args[1..]), true)
        }
        Some(airlock_actors::HELPER_ARGUMENT) => cli::finish(helper(), false),
        Some(airlock_actors::PROBE_ARGUMENT) => {
            cli::finish(doctor::serve_probe(&args[2..]).map(|()| 0), false)
        }
        #[cfg(target_os = "linux")]
        Some(bwrap::INIT_ARGUMENT) => {
            cli::finish(bwrap::serve_as_init().map(|status| status as u8).context("serve as PID 1"), false)
        }
        Some(daemon::DETACHED_ARGUMENT) => cli::finish(daemon::serve_detached(&args[2..]).map(|()| 0), false),
        Some(remote::uplink::ARGUMENT) if handler.is_some() => {
            cli::finish(handler.map_or(Ok(()), |handle| handle(RoostCommand::Uplink)).map(|()| 0), false)
        }
        _ => cli::run(args, handler),
    };
    ExitCode::from(status)
}

fn helper() -> Result<u8, Error> {
    airlock_sandbox::platform::this_process::set_name(c"airlock-helper").context("name the helper")?;
    airlock_sandbox::process::helper::serve().context("serve as the helper").map(|()| 0)
}
