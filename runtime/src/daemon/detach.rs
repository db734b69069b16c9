//! Starts a daemon that keeps nothing of its launcher: no directory, environment, terminal or pipe.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::Duration;

use airlock_sandbox::AbsPath;
use airlock_sandbox::platform::this_process;
use airlock_sandbox::sys::{self, SingleThread};

use crate::state_dir::StateDir;
use crate::{Context, Error};

/// The argument that makes the program a detached daemon. The state directory follows, and then the
/// idle time if there is one.
pub const DETACHED_ARGUMENT: &str = "__daemon";
/// What the daemon writes to standard output before closing it. Anything else there is why it failed.
const READY: &str = "ready";

/// Returns once the daemon serves clients.
pub fn start_detached(state: &StateDir, idle_exit: Option<Duration>) -> Result<(), Error> {
    let mut command = Command::new(this_process::program().context("find this program")?);
    command.arg0("airlock").arg(DETACHED_ARGUMENT).arg(&*state.path);
    command.args(idle_exit.map(|time| humantime::format_duration(time).to_string()));
    command.env_clear().current_dir("/").stdin(Stdio::null()).stderr(state.open("daemon.log")?);
    let answer = command.output().context("start the daemon")?.stdout;
    match String::from_utf8_lossy(&answer).as_ref() {
        READY => Ok(()),
        "" => Err(Error::DaemonStart(format!("it exited without a word; see {}/daemon.log", state.path))),
        failure => Err(Error::DaemonStart(failure.to_owned())),
    }
}

/// The other side of [`start_detached`].
pub fn serve_detached(args: &[OsString]) -> Result<(), Error> {
    let served = detach()
        .context("detach the daemon")
        .and_then(|is_daemon| if is_daemon { serve(args) } else { Ok(()) });
    // Once the daemon is ready this goes nowhere; the error also reaches its log.
    served.inspect_err(|error| drop(write!(io::stdout(), "{error}")))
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
    let misused = || Error::DaemonStart("wrong arguments; use `airlock daemon start`".to_owned());
    let state = StateDir::at(args.first().and_then(AbsPath::new).ok_or_else(misused)?)?;
    let idle_exit =
        args.get(1).map(|time| humantime::parse_duration(&time.to_string_lossy()).map_err(|_| misused()));
    super::serve(&state, idle_exit.transpose()?, || {
        // A launcher that was killed meanwhile is no reason to stop.
        write!(io::stdout(), "{READY}").and_then(|()| io::stdout().flush()).ok();
        let nowhere = File::options().write(true).open("/dev/null").context("open /dev/null")?;
        rustix::stdio::dup2_stdout(nowhere).context("close the launcher's pipe")
    })
}
