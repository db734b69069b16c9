//! Entry points of the processes that Airlock starts by executing itself with a reserved first argument.

use std::ffi::OsString;

use airlock_base::{AbsPath, Context, IoError};
#[cfg(target_os = "linux")]
use airlock_sandbox::containers::{ENGINE_ARGUMENT, engine};
#[cfg(target_os = "linux")]
use airlock_sandbox::process::bwrap;

use crate::commands::roost::{RoostCommand, RoostHandler};
use crate::error::Error;
use crate::exit_status::SUCCESS;
use crate::{doctor, git_ssh};

/// Runs the subprocess that `args` selects and returns its exit status, or `None` for an ordinary command line.
pub fn run_if_requested(args: &[OsString], roost_handler: Option<RoostHandler>) -> Option<Result<u8, Error>> {
    #[cfg(target_os = "linux")]
    if engine::runtime::is_wrapper(args.first()?) {
        let Err(error) = engine::runtime::exec(&args[1..]);
        return Some(Err(error.into()));
    }
    let result = match args.get(1)?.to_str()? {
        airlock_actors::HELPER_ARGUMENT => run_helper(&args[2..]).map_err(Error::from),
        airlock_sandbox::probe::PROBE_ARGUMENT => doctor::run_probe(&args[2..]).map_err(Error::from),
        airlock_control::spawn::DAEMON_ARGUMENT => {
            airlock_daemon::process::serve_detached(&args[2..]).map_err(Error::from)
        }
        airlock_control::uplink::UPLINK_ARGUMENT => {
            let handler = roost_handler?;
            handler(RoostCommand::Uplink).map_err(Error::Roost)
        }
        airlock_policy::spec::GIT_SSH_ARGUMENT => {
            return Some(git_ssh::serve(&args[2..]).map_err(Error::from));
        }
        #[cfg(target_os = "linux")]
        bwrap::INIT_ARGUMENT => return Some(run_bwrap_init()),
        #[cfg(target_os = "linux")]
        ENGINE_ARGUMENT => engine::serve().context("run the container engine").map_err(Error::from),
        _ => return None,
    };
    Some(result.map(|()| SUCCESS))
}

/// `args` has the state directory. The helper serves until the daemon is killed, and then cleans up after its sessions.
fn run_helper(args: &[OsString]) -> Result<(), IoError> {
    airlock_sandbox::platform::this_process::set_name(c"airlock-helper").context("name the helper")?;
    airlock_sandbox::process::helper::serve().context("serve as the helper")?;
    args.iter().filter_map(AbsPath::new).for_each(|state_dir| airlock_held::Store::recover_all(&state_dir));
    Ok(())
}

#[cfg(target_os = "linux")]
fn run_bwrap_init() -> Result<u8, Error> {
    let status = bwrap::serve_as_init().context("serve as PID 1")?;
    Ok(status as u8)
}
