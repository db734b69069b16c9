//! A session as the daemon is asked for it, by `run` and for MCP alike.

use std::ffi::OsString;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use airlock_actors::terminal::Size;
use airlock_actors::{Admission, Principal};
use airlock_policy::blueprint::Blueprint;
use airlock_policy::host_executed::Changes;
use airlock_policy::language::PolicyFlags;
use airlock_policy::reload::Origin;
use airlock_policy::setting::Process;
use airlock_policy::spec::{SessionSpec, Tie};
use airlock_sandbox::process::open_pty;
use rustix::termios::{InputModes, OptionalActions, Winsize, tcgetattr, tcsetattr, tcsetwinsize};
use serde::{Deserialize, Serialize};

use crate::Error;

/// What the daemon's emulator can stand in for.
const USUAL_TERM: &str = "xterm-256color";

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Order {
    pub spec: SessionSpec,
    pub changes: Changes,
}

impl Order {
    /// The session has no name or timeout yet.
    pub fn new(
        blueprint: &Blueprint<'_>,
        flags: &PolicyFlags,
        argv: Vec<OsString>,
        process: Process,
        tie: Tie,
    ) -> Result<Self, Error> {
        let mut spec = blueprint.session(argv, process)?;
        (spec.origin, spec.tie) = (Origin::new(flags, blueprint, &spec).encode()?, tie);
        if tie != Tie::Launcher && blueprint.variable("TERM").is_none_or(|name| name == "dumb") {
            spec.sandbox.env.insert("TERM".into(), USUAL_TERM.into());
        }
        Ok(Self { spec, changes: Changes::of(blueprint) })
    }

    pub fn admission(self, stdio: Vec<OwnedFd>, principal: Option<Principal>) -> Admission {
        let changes = Arc::new(self.changes);
        let surveyed = changes.clone();
        Admission {
            spec: Box::new(self.spec),
            stdio,
            principal,
            first_look: Box::new(move |as_of| surveyed.survey.begin(as_of)),
            last_words: Box::new(move |workspace, earlier| {
                let changes = Arc::unwrap_or_clone(changes).moved_to(workspace);
                Vec::from_iter(changes.survey.has_begun().then(|| changes.note(earlier)).flatten())
            }),
        }
    }
}

/// A sandbox gets a pty of its own that is like the terminal on its standard streams. This is the terminal for one that
/// must have a pty whatever its launcher has.
pub struct ModelTerminal {
    _master: OwnedFd,
    slave: OwnedFd,
}

impl ModelTerminal {
    pub fn new(size: Size) -> io::Result<Self> {
        let ((master, slave), Size { cols, rows }) = (open_pty()?, size.known().unwrap_or(Size::USUAL));
        let mut modes = tcgetattr(&slave)?;
        modes.input_modes |= InputModes::IUTF8;
        tcsetattr(&slave, OptionalActions::Now, &modes)?;
        tcsetwinsize(&slave, Winsize { ws_col: cols, ws_row: rows, ws_xpixel: 0, ws_ypixel: 0 })?;
        Ok(Self { _master: master, slave })
    }

    pub fn stdio(&self) -> io::Result<Vec<OwnedFd>> {
        (0..3).map(|_| self.slave.try_clone()).collect()
    }
}
