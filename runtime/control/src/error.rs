//! The error type of this crate. Each message gives the cause and, where there is one, the next step.

use std::io;

use airlock_base::AbsPath;

/// Why a request to the daemon could not be built, sent or completed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A system call failed.
    #[error(transparent)]
    Io(#[from] airlock_base::IoError),
    /// The state directory cannot be used.
    #[error(transparent)]
    StateDir(#[from] airlock_base::StateDirError),
    /// A policy could not be resolved to a session.
    #[error(transparent)]
    Policy(#[from] airlock_policy::Error),
    /// The process that listens on the control socket belongs to the user with this id.
    #[error(
        "the daemon's socket is served by another user (uid {0}); \
         remove it, or set AIRLOCK_DIR to a folder of your own"
    )]
    ForeignDaemon(u32),
    /// No daemon is running, and the client may not start one.
    #[error("no daemon is running; `airlock wing start --local-only` starts one")]
    NoDaemon,
    /// A daemon holds the lock, but its socket does not exist.
    #[error(
        "a daemon is running, but its socket {path} is gone; `kill {pid}` stops it and ends its sessions"
    )]
    SocketGone {
        /// The socket's path.
        path: AbsPath,
        /// The daemon's process id, as written in the lock file.
        pid: String,
    },
    /// The daemon with this process id is suspended.
    #[error(
        "the daemon (pid {0}) is suspended, for example by SIGSTOP, and does not respond; \
         `kill -CONT {0}` continues it, and `kill -KILL {0}` ends it and its sessions"
    )]
    DaemonSuspended(i32),
    /// The daemon with this process id did not respond in time.
    #[error(
        "the daemon (pid {0}) does not answer; try again, or end it and its sessions with `kill -KILL {0}`"
    )]
    DaemonUnresponsive(i32),
    /// The daemon with this process id agreed to stop, but did not exit in time.
    #[error(
        "the daemon (pid {0}) is stopping, but has not exited; a file system that it uses may hang, \
         and `kill -KILL {0}` ends what is left"
    )]
    DaemonNotExited(i32),
    /// A new daemon failed to start. The string is the error message that the daemon's process reported.
    #[error("the daemon did not start: {0}")]
    DaemonStart(String),
    /// A new daemon exited without reporting readiness or an error.
    #[error("the daemon did not start: it exited without an error message; see {log}")]
    DaemonExitedSilently {
        /// The daemon's log file.
        log: AbsPath,
    },
    /// A new daemon reported readiness, but stopped before the client could connect.
    #[error("the daemon did not start: it stopped at once; see daemon.log in the state directory")]
    DaemonStoppedAfterStart,
    /// The daemon uses another version of the protocol.
    #[error(
        "the running daemon (version {version}, protocol {protocol}, {sessions} sessions) \
         cannot serve this program; `airlock daemon restart` replaces it once its sessions have ended, \
         and --force ends them"
    )]
    Incompatible {
        /// The daemon's release.
        version: String,
        /// The daemon's protocol version.
        protocol: u32,
        /// The number of sessions that the daemon is running.
        sessions: usize,
    },
    /// The daemon refused to stop, because it has this many sessions.
    #[error("the daemon has {0} running sessions; wait for them, or pass --force to end them")]
    DaemonBusy(usize),
    /// The connection failed while the client was waiting for a reply.
    #[error(
        "lost the daemon ({0}), and every sandbox ends with it; \
         see daemon.log in the state directory, and run the command again"
    )]
    LostDaemon(io::Error),
    /// The daemon sent a reply that does not match the request.
    #[error(
        "unexpected reply from the daemon; see daemon.log in the state directory, and run the command again"
    )]
    UnexpectedReply,
    /// `airlock-roost` is not at this path.
    #[error("{0} is missing; install that program in the same folder as `airlock`")]
    NoRoostProgram(AbsPath),
    /// The daemon rejected the request. The string is the error message that the daemon sent.
    #[error("{0}")]
    Refused(String),
    /// No session has this id, name or id prefix.
    #[error("no session is called {0}; `airlock session list` shows them")]
    NoSuchSession(String),
    /// Several session ids have this prefix.
    #[error("{0} is the start of several session ids; give more of it")]
    AmbiguousSession(String),
}
