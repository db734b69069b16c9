//! The async runtime of the commands that serve or dial, other than the daemon and the roost.

use airlock_base::{Context, IoError};

/// Runs `work` on a single-threaded runtime.
pub fn block_on<T, E: From<IoError>>(work: impl Future<Output = Result<T, E>>) -> Result<T, E> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .context("start the async runtime")?;
    let result = runtime.block_on(work);
    // A name lookup or a read of standard input cannot be interrupted, so do not wait for one.
    runtime.shutdown_background();
    result
}
