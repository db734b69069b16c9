//! Starts a daemon that keeps nothing of its launcher: no directory, environment, terminal or pipe.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Write};

use airlock_base::{AbsPath, Context, StateDir};
use airlock_control::start::READY;
use airlock_sandbox::platform::this_process;
use airlock_sandbox::sys;
use airlock_sandbox::sys::SingleThread;

use crate::Error;

/// The other side of [`start_detached`].
pub fn serve_detached(args: &[OsString]) -> Result<(), Error> {
    let served = detach()
        .context("detach the daemon")
        .map_err(Error::from)
        .and_then(|is_daemon| if is_daemon { serve(args) } else { Ok(()) });
    // Once the daemon is ready this goes nowhere; the error also reaches its log.
    Ok(served.inspect_err(|error| drop(write!(io::stdout(), "{error}")))?)
}

/// Forks, so that the daemon is no child of the launcher, and says whether this is the daemon.
fn detach() -> io::Result<bool> {
    let single = SingleThread::check()?;
    single.close_inherited()?;
    sys::reset_signals(&[nix::libc::SIGPIPE]);
    // In this order the daemon is not a session leader, and can never gain a terminal.
    rustix::process::setsid()?;
    this_process::set_name(c"airlock-daemon")?;
    single.fork()
}

fn serve(args: &[OsString]) -> Result<(), Error> {
    let misused =
        || airlock_control::Error::DaemonStart("wrong arguments; use `airlock daemon start`".to_owned());
    let state = StateDir::at(args.first().and_then(AbsPath::new).ok_or_else(misused)?)?;
    let idle_exit =
        args.get(1).map(|time| humantime::parse_duration(&time.to_string_lossy()).map_err(|_| misused()));
    super::serve(&state, idle_exit.transpose()?, || {
        // A launcher that was killed meanwhile is no reason to stop.
        write!(io::stdout(), "{READY}").and_then(|()| io::stdout().flush()).ok();
        let nowhere = File::options().write(true).open("/dev/null").context("open /dev/null")?;
        Ok(rustix::stdio::dup2_stdout(nowhere).context("close the launcher's pipe")?)
    })
}
