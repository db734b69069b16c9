//! The program: policy files, the command line, the control protocol and the daemon's process.

#![forbid(unsafe_code)]
#![allow(missing_docs)]

pub mod commands;
mod doctor;
mod error;
mod explain;
mod first_run;
mod init;
mod launcher;
mod stream_copy;
mod tool_client;
pub use self::error::Error;

#[cfg(not(any(target_os = "linux", target_os = "macos")))]
compile_error!("Airlock runs on Linux and macOS; on Windows, install it in WSL2");

use std::alloc::System;
use std::ffi::OsString;
use std::path::Path;
use std::process::ExitCode;

use airlock_base::Context;
#[cfg(target_os = "linux")]
use airlock_sandbox::linux::bwrap;
use zeroizing_alloc::ZeroAlloc;

use self::commands::roost::{Handler, RoostCommand};

/// Secrets pass through buffers that are not ours to wipe: a parser's, an automaton's, a vector's before it
/// grew. So all memory is wiped when it is freed.
#[global_allocator]
static ALLOCATOR: ZeroAlloc<System> = ZeroAlloc(System);

/// How long a process that exits waits for its log to be written.
const LOG_FLUSH_TIME: std::time::Duration = std::time::Duration::from_secs(2);

/// Runs the program with this process's arguments.
pub fn main() -> ExitCode {
    run(None)
}

/// Runs the program, with `handler` for the roost's commands.
pub fn main_with_roost(handler: Handler) -> ExitCode {
    run(Some(handler))
}

/// Without a handler, the roost's commands go to the program that has one.
fn run(handler: Option<Handler>) -> ExitCode {
    if let Err(error) = airlock_base::log::init() {
        airlock_base::output::print_notice(format_args!("cannot start logging: {error}"));
        return ExitCode::FAILURE;
    }
    let args: Vec<OsString> = std::env::args_os().collect();
    let called_as = args.first().and_then(|path| Path::new(path).file_name()).unwrap_or_default();
    let status = match args.get(1).and_then(|word| word.to_str()) {
        _ if tool_client::is_tool_name(called_as) => {
            commands::finish(tool_client::exec(called_as, &args[1..]), true)
        }
        Some(airlock_actors::HELPER_ARGUMENT) => commands::finish(helper(), false),
        Some(airlock_sandbox::probe::PROBE_ARGUMENT) => {
            commands::finish(doctor::serve_probe(&args[2..]).map(|()| 0), false)
        }
        #[cfg(target_os = "linux")]
        Some(bwrap::INIT_ARGUMENT) => commands::finish(
            bwrap::serve_as_init().map(|status| status as u8).context("serve as PID 1").map_err(Error::from),
            false,
        ),
        Some(airlock_control::start::DETACHED_ARGUMENT) => commands::finish(
            airlock_daemon::process::serve_detached(&args[2..]).map(|()| 0).map_err(Error::from),
            false,
        ),
        Some(airlock_control::uplink::ARGUMENT) if handler.is_some() => commands::finish(
            handler.map_or(Ok(()), |handle| handle(RoostCommand::Uplink).map_err(Error::Roost)).map(|()| 0),
            false,
        ),
        _ => commands::run(args, handler),
    };
    airlock_base::log::flush(LOG_FLUSH_TIME);
    ExitCode::from(status)
}

fn helper() -> Result<u8, Error> {
    airlock_sandbox::platform::this_process::set_name(c"airlock-helper").context("name the helper")?;
    Ok(airlock_sandbox::process::helper::serve().context("serve as the helper").map(|()| 0)?)
}
