//! Keeps blocking calls off tokio's worker threads. Any call on a file can block for as long as its file system does
//! not respond, and the worker threads serve every session.

use std::io;
use std::ops::Deref;

use tokio::runtime::Handle;
use tokio::task::spawn_blocking;

/// Runs `work` on a blocking thread. Dropping the future does not stop the work. A panic in `work` resumes in the
/// caller.
pub async fn unblock<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match spawn_blocking(work).await.map_err(|error| error.try_into_panic()) {
        Ok(result) => result,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down, and drops the caller too.
        Err(Err(_)) => std::future::pending().await,
    }
}

/// Like [`unblock`], but `work` starts even if the future is never polled, and a panic is returned as an error.
pub(crate) fn try_unblock<T: Send + 'static, F: FnOnce() -> T + Send + 'static>(
    work: F,
) -> impl Future<Output = io::Result<T>> + use<T, F> {
    let task = spawn_blocking(work);
    async { Ok(task.await?) }
}

/// Holds a value whose destructor can block, and runs that destructor on a blocking thread.
pub(crate) struct BlockingDrop<T: Send + 'static>(Option<T>);

impl<T: Send + 'static> BlockingDrop<T> {
    pub fn new(value: T) -> Self {
        Self(Some(value))
    }

    /// Passes the value to `last_use` on a blocking thread, and completes once the value has been dropped there.
    pub async fn finish<R: Send + 'static>(mut self, last_use: impl FnOnce(&T) -> R + Send + 'static) -> R {
        unblock(move || {
            let result = last_use(&self);
            drop(self.0.take());
            result
        })
        .await
    }
}

impl<T: Send + 'static> Deref for BlockingDrop<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0.as_ref().unwrap_or_else(|| unreachable!("the value is taken only when its holder is consumed"))
    }
}

impl<T: Send + 'static> Drop for BlockingDrop<T> {
    fn drop(&mut self) {
        if let (Some(value), Ok(runtime)) = (self.0.take(), Handle::try_current()) {
            runtime.spawn_blocking(move || drop(value));
        }
    }
}
