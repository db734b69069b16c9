//! The services that a proxy needs from the code that runs it.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use super::login::LoginHandler;
use crate::rules::Decision;

/// Removes secrets from one stream of bytes.
pub trait Redactor: Send + Sync + Unpin + 'static {
    /// Consumes `input`, and returns the redacted output so far. Bytes that might start a secret are held back until
    /// the next call. A call with `is_last` flushes those bytes, and resets the redactor for a new stream.
    fn redact(&mut self, input: &[u8], is_last: bool) -> Vec<u8>;
}

/// Runs one sandbox's proxy, and gives it an audit log, tasks, sockets and secrets.
pub trait Owner: Send + Sync + 'static {
    /// The owner's redactor. A clone is used for a separate stream.
    type Redactor: Redactor + Clone;

    /// Writes `decision` to the audit log. The client waits for the write, so a flood of requests cannot outrun the
    /// log. If the write fails, the connection is not made.
    fn record(&self, decision: Decision) -> impl Future<Output = io::Result<()>> + Send;

    /// Spawns `task`, and aborts it when the sandbox loses its network access.
    fn spawn(&self, task: impl Future<Output = ()> + Send + 'static);

    /// Creates a non-blocking TCP socket in the sandbox's network namespace.
    fn sandbox_socket(&self, is_ipv6: bool) -> impl Future<Output = io::Result<OwnedFd>> + Send;

    /// Returns the current value of a secret. The error's message is shown to the client.
    fn secret(&self, name: &str) -> impl Future<Output = io::Result<Vec<u8>>> + Send;

    /// The holder of the agent's login, for the routes that have [`has_login`](crate::Route::has_login) set.
    fn login(&self) -> Option<&Arc<dyn LoginHandler>> {
        None
    }

    /// Creates a redactor for every value that [`secret`](Self::secret) has returned, and for the login's tokens.
    fn redactor(&self) -> io::Result<Self::Redactor>;

    /// Creates a redactor for one value only.
    fn redactor_for(&self, name: &str, value: &[u8]) -> io::Result<Self::Redactor>;
}
