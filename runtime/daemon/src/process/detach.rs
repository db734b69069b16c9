//! Starts a daemon that inherits nothing from its launcher: no working directory, environment, terminal or pipe.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Write};
use std::time::Duration;

use airlock_base::{AbsPath, Context, StateDir};
use airlock_control::spawn::READY;
use airlock_sandbox::sys::{self, SingleThread};

use super::run::serve;
use crate::Error;

/// The entry point of the process that a client spawns to start a daemon. `args` are the state directory and,
/// optionally, the idle time after which the daemon exits. The client reads success or an error from standard output.
pub fn serve_detached(args: &[OsString]) -> Result<(), Error> {
    let result = detach_and_serve(args);
    if let Err(error) = &result {
        // Once the daemon is ready, standard output is /dev/null. The error also reaches the daemon's log.
        write!(io::stdout(), "{error}").ok();
    }
    result
}

fn detach_and_serve(args: &[OsString]) -> Result<(), Error> {
    let is_daemon = daemonize().context("detach the daemon")?;
    if !is_daemon {
        return Ok(());
    }
    let Some((state_dir, idle_exit)) = parse_args(args) else {
        let problem = "wrong arguments; use `airlock daemon start`".to_owned();
        return Err(airlock_control::Error::DaemonStart(problem).into());
    };
    serve(&StateDir::at(state_dir)?, idle_exit, report_ready)
}

/// Forks, so that the daemon is not a child of the launcher. Returns `true` in the daemon and `false` in its parent.
fn daemonize() -> io::Result<bool> {
    let single_thread = SingleThread::check()?;
    single_thread.close_inherited()?;
    sys::reset_signals(&[nix::libc::SIGPIPE]);
    // Because the fork follows `setsid`, the daemon is not a session leader and can never gain a controlling terminal.
    rustix::process::setsid()?;
    airlock_sandbox::platform::this_process::set_name(c"airlock-daemon")?;
    single_thread.fork()
}

fn parse_args(args: &[OsString]) -> Option<(AbsPath, Option<Duration>)> {
    let state_dir = AbsPath::new(args.first()?)?;
    let idle_exit = match args.get(1) {
        Some(text) => Some(humantime::parse_duration(&text.to_string_lossy()).ok()?),
        None => None,
    };
    Some((state_dir, idle_exit))
}

fn report_ready() -> Result<(), Error> {
    // The write fails if the launcher has been killed, which is no reason for the daemon to stop.
    write!(io::stdout(), "{READY}").and_then(|()| io::stdout().flush()).ok();
    let null = File::options().write(true).open("/dev/null").context("open /dev/null")?;
    Ok(rustix::stdio::dup2_stdout(null).context("close the launcher's pipe")?)
}
