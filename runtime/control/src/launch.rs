//! The request to start a session. `airlock run` and the MCP tools build it in the same way.

use std::ffi::OsString;
use std::io;
use std::os::fd::OwnedFd;

use airlock_actors::terminal::Size;
use airlock_actors::{Admission, Principal};
use airlock_policy::context::LauncherProcess;
use airlock_policy::language::PolicyFlags;
use airlock_policy::reload::ReloadState;
use airlock_policy::resolve::ResolvedPolicy;
use airlock_policy::spec::{SessionLifetime, SessionSpec};
use airlock_sandbox::process::open_pty;
use rustix::termios::{InputModes, OptionalActions, Winsize, tcgetattr, tcsetattr, tcsetwinsize};
use serde::{Deserialize, Serialize};

use crate::Error;

/// The `TERM` of a kept or detached session whose launcher has no usable `TERM`. The daemon's terminal emulator is
/// compatible with it.
const DEFAULT_TERM: &str = "xterm-256color";

/// Everything that the daemon needs to start a session, except the standard streams.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct LaunchRequest {
    /// The command to run, and what it may access.
    pub spec: SessionSpec,
    /// Whether the launcher will attach a terminal at which a person can answer the session's requests.
    pub is_attended: bool,
}

impl LaunchRequest {
    /// Builds the request for running `argv` under a resolved policy. The caller sets the session's name and timeout.
    pub fn new(
        resolved: &ResolvedPolicy<'_>,
        flags: &PolicyFlags,
        argv: Vec<OsString>,
        process: LauncherProcess,
        lifetime: SessionLifetime,
    ) -> Result<Self, Error> {
        let mut spec = resolved.session_spec(argv.clone(), process)?;
        spec.resume = resolved.resume_spec(&flags.to_arguments(), &argv);
        spec.reload_state = ReloadState::new(flags, argv, resolved, &spec).encode()?;
        spec.lifetime = lifetime;
        if lifetime != SessionLifetime::EndsWithLauncher
            && resolved.variable("TERM").is_none_or(|name| name == "dumb")
        {
            spec.sandbox.env.insert("TERM".into(), DEFAULT_TERM.into());
        }
        Ok(Self { spec, is_attended: false })
    }

    /// Converts the request to the input of the daemon's session registry.
    pub fn into_admission(self, stdio: Vec<OwnedFd>, principal: Option<Principal>) -> Admission {
        Admission { spec: Box::new(self.spec), stdio, principal, lease: None }
    }
}

/// A pty that serves only as a template for a session's terminal.
///
/// A sandbox gets its own pty, with the modes and the size of the terminal on the standard streams that it is given.
/// A session that needs a pty even if its launcher has no terminal is given this pty's streams instead.
pub struct TemplatePty {
    /// Kept open, because closing the master would hang up the slave.
    _master: OwnedFd,
    slave: OwnedFd,
}

impl TemplatePty {
    /// Opens a pty in UTF-8 mode. An unknown `size` is replaced by the default size.
    pub fn new(size: Size) -> io::Result<Self> {
        let (master, slave) = open_pty()?;
        let mut modes = tcgetattr(&slave)?;
        modes.input_modes |= InputModes::IUTF8;
        tcsetattr(&slave, OptionalActions::Now, &modes)?;
        let Size { cols, rows } = size.non_zero().unwrap_or(Size::DEFAULT);
        tcsetwinsize(&slave, Winsize { ws_col: cols, ws_row: rows, ws_xpixel: 0, ws_ypixel: 0 })?;
        Ok(Self { _master: master, slave })
    }

    /// Returns descriptors of the pty for standard input, output and error.
    pub fn stdio(&self) -> io::Result<Vec<OwnedFd>> {
        (0..3).map(|_| self.slave.try_clone()).collect()
    }
}
