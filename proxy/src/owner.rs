//! What a proxy needs of whoever runs it.

use std::io;
use std::os::fd::OwnedFd;

use crate::Decision;

/// Takes secrets out of one stream.
pub trait Redactor: Send + Sync + Unpin + 'static {
    /// Takes more input, and gives all that is now certain. After the last input it is as new.
    fn redact(&mut self, input: &[u8], is_last: bool) -> Vec<u8>;
}

/// The owner of one sandbox's proxy.
pub trait Owner: Send + Sync + 'static {
    /// How it redacts.
    type Redactor: Redactor + Clone;

    /// Records `decision`. The client waits meanwhile, so a flood of requests cannot outrun the log. A connection
    /// whose decision cannot be recorded is not made.
    fn record(&self, decision: Decision) -> impl Future<Output = io::Result<()>> + Send;

    /// Runs `work` for no longer than the sandbox may use the network.
    fn spawn(&self, work: impl Future<Output = ()> + Send + 'static);

    /// A new TCP socket of the sandbox's network, which does not block.
    fn socket_inside(&self, is_ipv6: bool) -> impl Future<Output = io::Result<OwnedFd>> + Send;

    /// A secret's value as it is now. The error is for the client.
    fn secret(&self, name: &str) -> impl Future<Output = Result<Vec<u8>, String>> + Send;

    /// A redactor for every value that [`secret`](Self::secret) has given.
    fn redactor(&self) -> io::Result<Self::Redactor>;

    /// A redactor for this value alone.
    fn redactor_for(&self, name: &str, value: &[u8]) -> io::Result<Self::Redactor>;
}
