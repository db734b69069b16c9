//! The errors of this crate. Each message gives the cause and, where there is one, the next step.

use std::io;

use airlock_base::AbsPath;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Io(#[from] airlock_base::IoError),
    #[error(transparent)]
    StateDir(#[from] airlock_base::StateDirError),
    #[error(transparent)]
    Resolve(#[from] airlock_policy::Error),
    #[error(
        "the daemon's socket is served by another user (uid {0}); remove it, or set AIRLOCK_DIR to a folder of your own"
    )]
    ForeignDaemon(u32),
    #[error("no daemon is running; `airlock wing start --local-only` starts one")]
    NoWing,
    #[error(
        "a daemon is running, but its socket {path} is gone; `kill {pid}` stops it and ends its sessions"
    )]
    SocketGone { path: AbsPath, pid: String },
    #[error(
        "the daemon (pid {0}) is stopped, as by SIGSTOP, and answers nothing; `kill -CONT {0}` continues it, \
         and `kill -KILL {0}` ends it and its sessions"
    )]
    DaemonSuspended(i32),
    #[error(
        "the daemon (pid {0}) does not answer; try again, or end it and its sessions with `kill -KILL {0}`"
    )]
    DaemonSilent(i32),
    #[error(
        "the daemon (pid {0}) is stopping, but has not exited; a file system that it uses may hang, \
         and `kill -KILL {0}` ends what is left"
    )]
    DaemonNotExited(i32),
    #[error("the daemon did not start: {0}")]
    DaemonStart(String),
    #[error(
        "the running daemon (version {version}, protocol {protocol}, {sessions} sessions) cannot serve this program; \
         `airlock daemon restart` replaces it once its sessions have ended, and --force ends them"
    )]
    Incompatible { version: String, protocol: u32, sessions: usize },
    #[error("the daemon has {0} running sessions; wait for them, or pass --force to end them")]
    Busy(usize),
    #[error(
        "lost the daemon ({0}), and every sandbox ends with it; see daemon.log in the state directory, and run the command again"
    )]
    LostDaemon(io::Error),
    #[error("{0} is missing; install Airlock whole, with that program beside `airlock`")]
    NoRoostProgram(AbsPath),
    /// The daemon's own words, or a roost's.
    #[error("{0}")]
    Refused(String),
    #[error("no session is called {0}; `airlock session list` shows them")]
    NoSuchSession(String),
    #[error("{0} is the start of several session ids; give more of it")]
    AmbiguousSession(String),
}
