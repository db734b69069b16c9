//! The errors that commands report. Each message gives the cause and, where there is one, the next step.

use std::io;

use airlock_actors::SessionId;
use airlock_base::IoError;
use airlock_journal::changes::count;
use airlock_policy::reload::NEEDS_RESTART;
use airlock_remote::local_tls::TrustStoreError;

use crate::doctor::apparmor::AppArmorError;
use crate::worktree::WorktreeError;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Io(#[from] IoError),
    #[error(transparent)]
    StateDir(#[from] airlock_base::StateDirError),
    #[error(transparent)]
    PolicyFile(#[from] airlock_policy::language::PolicyError),
    #[error(transparent)]
    Policy(#[from] airlock_policy::Error),
    #[error(transparent)]
    Plan(#[from] airlock_sandbox::PlanError),
    #[error(transparent)]
    Setup(#[from] airlock_sandbox::launch::SetupError),
    #[error(transparent)]
    Control(#[from] airlock_control::Error),
    #[error(transparent)]
    Remote(#[from] airlock_remote::Error),
    #[error(transparent)]
    Daemon(#[from] airlock_daemon::Error),
    #[error(transparent)]
    Journal(#[from] airlock_journal::JournalError),
    #[error(transparent)]
    AppArmor(#[from] AppArmorError),
    #[error(transparent)]
    Worktree(#[from] WorktreeError),
    /// The error of a [`crate::RoostHandler`], whose type belongs to a crate that this one does not depend on.
    #[error(transparent)]
    Roost(Box<dyn std::error::Error + Send + Sync>),

    // Sessions
    #[error("a command is needed; run `airlock run COMMAND`, or set `shell` in the policy")]
    NoCommand,
    #[error(
        "the daemon did not start: each one stopped before it accepted the session; \
         see daemon.log in the state directory"
    )]
    DaemonKeptStopping,
    #[error("{0} (the session keeps its old policy)")]
    ReloadFailed(Box<Self>),
    #[error(
        "the session has the new policy, apart from the refused paths; correct their rules, and restart the session"
    )]
    ReloadRefusedPaths,
    #[error("{0} has ended; `airlock session show {0}` tells what happened")]
    SessionEnded(SessionId),
    #[error(
        "{0} has ended, and no screen of it is stored: it had no terminal, `history` was off, or the screen has \
         expired or could not be written; `airlock session show {0}` tells what happened"
    )]
    NoStoredScreen(SessionId),
    #[error("the time ran out; `airlock session read {session}` shows the session's output")]
    WaitTimedOut { session: String },
    #[error("{0} ended without showing that text; `airlock session read {0}` shows its output")]
    EndedDuringWait(SessionId),

    #[error("no session was chosen; pass one of these: {0}")]
    NoSessionChosen(String),
    #[error("{NEEDS_RESTART}, as {0}; the restarted session gets it")]
    GrantNeedsRestart(String),
    #[error("the session has ended, and could not be started again; correct that, and use `airlock run`")]
    RestartFailed,
    #[error("{0} (the session keeps running)")]
    RestartRefused(Box<Self>),
    #[error(
        "{0}; to type that word into this workspace's session, send it without --enter, and then send --enter"
    )]
    NeitherSessionNorText(airlock_control::Error),
    #[error("inside a session, `explain` describes that session; leave out the agent and the policy options")]
    ExplainOptionsInside,
    /// Arguments that clap cannot check, because their meaning depends on their number.
    #[error("{0}")]
    Usage(String),

    // Journals
    #[error(
        "no session has run in this folder; go to the project, or name a session from `airlock session list --all`"
    )]
    NoSessionHere,
    #[error("no session is running in this folder; go to the project, or name a session from `airlock ls`")]
    NoRunningSessionHere,
    #[error("several sessions are running here: {0}; pass the id of one")]
    SeveralSessions(String),
    #[error("a session can use only its own journal; leave out the session, or run this outside")]
    OtherSession,
    #[error("session {0} has ended without changing anything, so it has no use for a checkpoint")]
    EndedWithoutChanges(String),
    #[error("nothing was changed, because there is no terminal to ask on; pass --yes to go ahead")]
    RestoreUnconfirmed,
    #[error("nothing was changed")]
    RestoreDeclined,
    #[error("{} left alone{}", count(*left, "path"), force_advice(*left, *forcible))]
    RestoreIncomplete { left: usize, forcible: usize },
    #[error("session {0} is still running, and its daemon does not answer; end its processes, and try again")]
    CannotPause(String),

    // Held changes
    #[error("no change of {} is held here; `airlock review` lists the changes", .0.display())]
    NotHeld(std::path::PathBuf),
    #[error(
        "{0} is not accepted, because you have edited it since the session did; \
         compare the two with `airlock review`, or pass --force to discard your edit"
    )]
    WouldOverwriteEdit(String),
    #[error("cannot {action} the change of {path}: {cause}")]
    Review { action: &'static str, path: String, cause: airlock_held::ReviewError },
    #[error("some changes are still held; run `airlock review` again")]
    ReviewIncomplete,

    // Policies
    #[error("{policy} does not have the expected SHA-256, so it is not approved; find out what changed")]
    DigestMismatch { policy: String },
    #[error("there is no airlock.yaml here or in a folder above; `airlock init` writes one")]
    NoProjectPolicy,
    #[error("the audit log has no sessions; start one with `airlock run`")]
    NoLoggedSession,
    #[error("the session {id} ran in {workspace}, not here; to use it anyway, pass its id")]
    LatestSessionRanElsewhere { id: SessionId, workspace: String },

    // Tools
    #[error(transparent)]
    GitSsh(#[from] crate::git_ssh::GitSshError),
    #[error("this works only inside a session; start one with `airlock run`")]
    OutsideSession,
    #[error(
        "inside a session only `airlock explain`, `request`, `activity`, `exec`, `tools list`, `diff` and `checkpoint` \
         work; run this outside it"
    )]
    InsideSession,
    #[error("this session's tools are closed ({0}); it was revoked or is ending, so start a new one")]
    ToolSocketClosed(io::Error),
    #[error("unexpected reply on this session's tool socket; start a new session")]
    UnexpectedToolReply,

    // Signing
    #[error("cannot sign with your key: {0}")]
    NotSigned(String),
    #[error("cannot get your public key: {0}")]
    NoPublicKey(String),

    // The daemon
    #[error("no daemon is running; `airlock run` or `airlock daemon start` starts one")]
    NoDaemon,
    #[error(
        "the audit log has been altered; keep a copy, and find out who had access to the state directory"
    )]
    AuditLogAltered,

    // Wings and the portal
    #[error("wing.yaml is saved, but the daemon has not applied it: {0}")]
    WingConfigNotApplied(airlock_daemon::Error),
    #[error("the change is saved, but notifying the daemon failed: {0}")]
    PasskeysNotApplied(airlock_control::Error),
    #[error("there is no local certificate authority yet; `airlock serve --local --https` makes one")]
    NoLocalAuthority,
    #[error(
        "the portal's certificate authority is not trusted everywhere; `airlock serve --local --https` adds it"
    )]
    LocalAuthorityNotTrusted,
    #[error(transparent)]
    TrustStore(TrustStoreError),
    #[error(transparent)]
    Passkey(#[from] airlock_remote::passkeys::PasskeyError),
    #[error(transparent)]
    WriteAccessPolicy(#[from] airlock_daemon::access::WriteError),
}

impl Error {
    /// The cause of this error, if it is an [`IoError`] that is wrapped in any number of transparent variants.
    pub fn io_cause(&self) -> Option<&io::Error> {
        std::error::Error::source(self)?.downcast_ref()
    }
}

/// What `--force` would do for the `left` paths of an undo or a redo, of which it can restore `forcible`.
fn force_advice(left: usize, forcible: usize) -> &'static str {
    match forcible {
        0 => "",
        _ if forcible == left => "; --force saves the other changes, and restores anyway",
        _ => "; --force saves the other changes, and restores the paths that have such changes",
    }
}
