//! The time limits that several parts of the server share.

use std::io;
use std::time::Duration;

use tokio::time::{Instant, timeout_at};

/// The time for looking up a name and connecting, together.
pub const DIAL_TIMEOUT: Duration = Duration::from_secs(10);
/// The time for a client to send its request, or to complete a TLS handshake.
pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

/// Runs `operation`, and fails with `TimedOut` at `deadline`.
pub async fn with_deadline<T>(
    deadline: Instant,
    operation: impl Future<Output = io::Result<T>>,
) -> io::Result<T> {
    timeout_at(deadline, operation).await.unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into()))
}
