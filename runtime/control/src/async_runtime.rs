//! The tokio runtime of commands that do network I/O. The daemon and the roost build their own runtimes.

use airlock_base::{Context, IoError};

/// Runs `future` to completion on a new single-threaded runtime.
pub fn block_on<T, E: From<IoError>>(future: impl Future<Output = Result<T, E>>) -> Result<T, E> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .context("start the async runtime")?;
    let result = runtime.block_on(future);
    // A DNS lookup or a read of standard input cannot be cancelled, so do not wait for blocking tasks.
    runtime.shutdown_background();
    result
}
