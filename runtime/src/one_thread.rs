//! The async runtime of the commands that serve or dial, other than the daemon and the roost.

use crate::{Context, Error};

/// Does `work` on this thread.
pub fn block_on(work: impl Future<Output = Result<(), Error>>) -> Result<(), Error> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.context("start the async runtime")?;
    let done = runtime.block_on(work);
    // A lookup, or a read of standard input, cannot be interrupted.
    runtime.shutdown_background();
    done
}
