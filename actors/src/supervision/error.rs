//! The errors of actors and of the supervisor.

use std::any::Any;
use std::io;
use std::time::Duration;

use super::spec::Role;

/// Why an actor cannot start or continue. Returning one from a [`Worker`](super::Worker) fails the actor.
pub type ActorError = Box<dyn std::error::Error + Send + Sync>;

/// The actor stopped before it received a message or replied to it.
#[derive(Debug, thiserror::Error)]
#[error("the daemon's {0:?} has stopped")]
pub struct ActorStopped(pub(super) Role);

impl From<ActorStopped> for io::Error {
    fn from(error: ActorStopped) -> Self {
        Self::other(error)
    }
}

/// A rule of the spec was violated.
#[derive(Debug, thiserror::Error)]
pub(crate) enum SupervisionError {
    #[error("{parent:?} cannot supervise {child:?}")]
    WrongParent { parent: Role, child: Role },
    #[error("cannot restart {0:?}")]
    CannotRestart(Role),
    #[error("{role:?} failed {failures} times in {period:?}, last: {last_cause}")]
    TooManyFailures { role: Role, failures: usize, period: Duration, last_cause: String },
}

/// Describes the error or the panic in a result of `catch_unwind`. Returns `None` for a success.
pub(super) fn failure_cause(result: Result<Result<(), ActorError>, Box<dyn Any + Send>>) -> Option<String> {
    let panic = match result {
        Ok(result) => return result.err().map(|error| error.to_string()),
        Err(panic) => panic,
    };
    let text = panic.downcast_ref::<&str>().copied().or(panic.downcast_ref::<String>().map(String::as_str));
    Some(format!("panicked: {}", text.unwrap_or("no message")))
}
