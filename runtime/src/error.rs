//! What can stop a command. Each message gives the cause and, where there is one, the next step.

use std::fmt::Display;
use std::io;

use airlock_actors::SessionId;
use airlock_sandbox::{AbsPath, PlanError};

use crate::policy::PolicyError;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot {operation}: {cause}")]
    Io { operation: String, cause: io::Error },
    #[error(transparent)]
    Policy(#[from] PolicyError),
    #[error(transparent)]
    Plan(#[from] PlanError),
    #[error(
        "{0} is not approved; read it, then run `airlock trust` (without a terminal, `airlock trust --yes`)"
    )]
    Unapproved(String),
    #[error("{0} does not have the expected SHA-256, so it is not approved; find out what changed")]
    OtherDigest(String),
    #[error("the approval {0} is damaged or from a newer Airlock; remove it, and approve the policy again")]
    DamagedApproval(AbsPath),
    #[error("there is no airlock.yaml here or in a folder above; `airlock init` writes one")]
    NoProjectPolicy,
    #[error("a command is needed; run `airlock run COMMAND`, or set `shell` in the policy")]
    NoCommand,
    #[error("{0} (the session keeps its old policy)")]
    NotReloaded(Box<Self>),
    #[error(
        "the audit log is not as it was written; keep a copy, and find out who had access to the state directory"
    )]
    BrokenChain,
    #[error("the audit log knows no session; start one with `airlock run`")]
    NoSessionYet,
    #[error("HOME is not set to an absolute path; set it to your home folder")]
    NoHome,
    #[error("{path} {fault}; {fix}")]
    UnsafeFolder { path: AbsPath, fault: &'static str, fix: String },
    #[error(
        "the daemon's socket is served by another user (uid {0}); remove it, or set AIRLOCK_DIR to a folder of your own"
    )]
    ForeignDaemon(u32),
    #[error("no daemon is running; `airlock run` or `airlock daemon start` starts one")]
    NoDaemon,
    #[error("no daemon is running; `airlock wing start --local-only` starts one")]
    NoWing,
    #[error("a daemon is already running for {0}; `airlock daemon stop` stops it")]
    AlreadyRunning(AbsPath),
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
    #[error("the daemon stopped because its {role:?} failed: {cause}")]
    DaemonFailed { role: airlock_actors::supervision::Role, cause: String },
    #[error(
        "`{command}` failed: {failure}; without a service manager, `airlock run` starts the daemon by itself"
    )]
    ServiceManager { command: String, failure: String },
    #[error(
        "a service cannot name a path with control characters or invalid UTF-8; move the program, or set AIRLOCK_DIR"
    )]
    UnfitForService,
    #[error(transparent)]
    AppArmor(#[from] crate::doctor::apparmor::Refusal),
    #[error("{0}, not here; if you mean that one, name it")]
    RanElsewhere(String),
    #[error("wing.yaml is saved, but not in force: {0}")]
    NotInForce(Box<Self>),
    #[error(
        "this build has no portal, because {0}; with Node.js 20 or later and npm, build it again with AIRLOCK_PORTAL=required"
    )]
    NoPortal(&'static str),
    #[error("cannot listen on {address}: {cause}; pass --listen with another port")]
    Listen { address: std::net::SocketAddr, cause: io::Error },
    #[error(
        "the local authority in {folder} is damaged ({cause}); withdraw its trust with `airlock local-cert remove` or, if that fails too, in your browser's settings, and delete that folder"
    )]
    DamagedAuthority { folder: AbsPath, cause: String },
    #[error("{0} is missing; install Airlock whole, with that program beside `airlock`")]
    NoRoostProgram(AbsPath),
    /// The daemon's own words, or a roost's.
    #[error("{0}")]
    Refused(String),
    #[error("no session is called {0}; `airlock session list` shows them")]
    NoSuchSession(String),
    #[error("{0} has ended, and its terminal is gone; `airlock daemon logs --session {0}` shows how it went")]
    Over(SessionId),
    #[error("the time ran out; `airlock session read {0}` shows what is there")]
    WaitedInVain(String),
    #[error("{0} ended without showing that text; `airlock session read {0}` shows what it did")]
    EndedFirst(SessionId),
    #[error("{0} is the start of several session ids; give more of it")]
    AmbiguousSession(String),
    #[error("this works only inside a session; start one with `airlock run`")]
    OutsideSession,
    #[error("inside a session only `airlock exec` and `airlock tools list` work; run this outside it")]
    InsideSession,
    #[error("this session's tools are closed ({0}); it was revoked or is ending, so start a new one")]
    ToolsClosed(io::Error),
}

/// Names the operation that an I/O error belongs to.
pub trait Context<T> {
    /// `operation` is worded to follow "cannot".
    fn context(self, operation: impl Display) -> Result<T, Error>;
}

impl<T, E: Into<io::Error>> Context<T> for Result<T, E> {
    fn context(self, operation: impl Display) -> Result<T, Error> {
        self.map_err(|cause| Error::Io { operation: operation.to_string(), cause: cause.into() })
    }
}
