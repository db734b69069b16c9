//! Why the daemon returns no signature.

use std::ffi::OsString;
use std::io;
use std::process::ExitStatus;
use std::time::Duration;

use airlock_base::AbsPath;

use crate::secrets::trusted_program::ProgramError;

/// How long one call may take. That includes its wait for earlier calls, and the user's typing of a passphrase.
pub const TIME_LIMIT: Duration = Duration::from_secs(60);
const UNLOCK_ADVICE: &str = "if the key has a passphrase, unlock it outside the session first";

/// The daemon has not tried to sign. The session may still have a key of its own.
#[derive(Debug, thiserror::Error, strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum Refusal {
    #[error(
        "the policy has `signing: false`; commit with --no-gpg-sign, or change the policy and start a new session"
    )]
    TurnedOff,
    #[error(
        "signing is off, because your git configuration does not sign by default; add `signing: true` to the policy \
         and start a new session"
    )]
    NotTurnedOn,
    #[error("only commits and tags are signed, and this is neither; sign it outside the session")]
    NotAnObject,
    #[error(
        "{0:?} is not the email address that your git configuration had at launch; commit as yourself, or with \
         --no-gpg-sign"
    )]
    OtherIdentity(String),
    #[error(
        "git asked for a key that your git configuration on the host does not name; set user.signingKey and \
         gpg.format outside the session"
    )]
    OtherKey,
    #[error(
        "{0} decides how you sign, and a session can change it; add a deny-write rule for it to your user policy"
    )]
    WritableFile(AbsPath),
    #[error(
        "your git configuration depends on the remotes, which have changed since the launch; start a new session"
    )]
    RemotesChanged,
}

#[derive(Debug, thiserror::Error)]
pub enum SigningError {
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error("{0:?} is not installed on the host; install it, or correct your git configuration")]
    NotInstalled(OsString),
    #[error("the program {0:?} {1}")]
    Untrusted(OsString, ProgramError),
    #[error(
        "git cannot read its configuration on the host; run `git config --list` in the workspace to see why"
    )]
    UnreadableConfig,
    /// The program's error output goes only to the audit log, because a wrapper script may print anything.
    #[error(
        "{program:?} failed on the host ({status}); {UNLOCK_ADVICE}; `airlock daemon logs` shows its message"
    )]
    Program { program: OsString, status: ExitStatus, stderr: String },
    #[error("no signature came within {} s; {UNLOCK_ADVICE}", TIME_LIMIT.as_secs())]
    TimedOut,
    #[error("{0}")]
    NotRecorded(String),
    #[error("the session was revoked; start a new one")]
    Revoked,
    #[error(
        "a program or a temporary file cannot be used on the host ({0}); check that signing works outside"
    )]
    Io(#[from] io::Error),
}
