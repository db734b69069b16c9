//! The errors of the client commands.

use airlock_base::{IoError, StateDirError};
use airlock_daemon::access::SharedPathError;
use airlock_policy::language::PolicyError;

use crate::direct::SetupError;
use crate::mcp::WingChannelError;
use crate::transport::RequestError;
use crate::transport::safe_url::UrlError;
use crate::wire::NoSuchWing;

/// Why a client command failed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// There is no `login.json`.
    #[error("you are not logged in to a roost; run `airlock login URL`")]
    NotLoggedIn,
    /// The token is gone from `login.json`, but may still be valid at the roost.
    #[error(
        "the old token is removed from this machine, but was not revoked ({0}); if it is still listed, use \
         `airlock token revoke`"
    )]
    TokenNotRevoked(Box<Error>),
    /// The roost has the stored token under another user than the one in `login.json`.
    #[error("the token in login.json is not {0}'s; run `airlock login` again")]
    WrongUser(String),
    /// The host name cannot be the default name of a wing.
    #[error("this machine's host name is not a valid wing name; pass --name")]
    InvalidMachineName,
    /// A machine can be enrolled only once.
    #[error("this machine is enrolled at {url}, as {name}; run `airlock wing unenroll` first")]
    AlreadyEnrolled {
        /// The roost's origin.
        url: String,
        /// The wing's name at that roost.
        name: String,
    },
    /// There is no enrolment to remove.
    #[error("this machine is not enrolled; to remove another wing, name it")]
    NotEnrolled,
    /// The policy files are not safe for a shared wing.
    #[error("{0}")]
    PolicyFiles(SharedPathError),
    /// The named wing presented another key than the pinned key. The message omits the new fingerprint, so that the
    /// user has to get it from the wing's machine.
    #[error(
        "the key of {0} is not the one in known_wings.json, so nothing was sent to it; if the user has \
         replaced the key, they can run `airlock pair` there, and `airlock wing pin {0} FINGERPRINT` here"
    )]
    KeyChanged(String),
    /// The named wing did not answer the WebRTC offer in time.
    #[error("{0} does not answer through the roost; try again")]
    SignalTimeout(String),
    /// The wing is not in the user's directory.
    #[error(transparent)]
    NoSuchWing(#[from] NoSuchWing),
    /// The roost's address is invalid.
    #[error(transparent)]
    Url(#[from] UrlError),
    /// A request to the roost failed.
    #[error(transparent)]
    Request(#[from] RequestError),
    /// The encrypted channel to a wing failed.
    #[error(transparent)]
    Channel(#[from] WingChannelError),
    /// A direct connection to a wing could not be set up.
    #[error(transparent)]
    Direct(#[from] SetupError),
    /// A system call failed.
    #[error(transparent)]
    Io(#[from] IoError),
    /// The state directory cannot be used.
    #[error(transparent)]
    StateDir(#[from] StateDirError),
    /// A file in the state directory is invalid.
    #[error(transparent)]
    StateFile(#[from] PolicyError),
    /// The user's network settings cannot be read.
    #[error(transparent)]
    Policy(#[from] airlock_policy::Error),
    /// The connection to the daemon failed.
    #[error(transparent)]
    Control(#[from] airlock_control::Error),
    /// The key of the machine or of the client cannot be read.
    #[error(transparent)]
    Remote(#[from] airlock_remote::Error),
    /// The wing or the MCP server could not be started or updated.
    #[error(transparent)]
    Daemon(#[from] airlock_daemon::Error),
}
