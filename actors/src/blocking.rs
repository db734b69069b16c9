//! Keeps calls that can block off tokio's workers. Any call on a file can block, for as long as its file system does not
//! answer, and the workers serve every session.

use std::ops::Deref;

use tokio::runtime::Handle;
use tokio::task::spawn_blocking;

/// Runs `work` on a thread that may block. Dropping the future does not stop the work, and a panic in it reaches the caller.
pub async fn unblock<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match spawn_blocking(work).await.map_err(|error| error.try_into_panic()) {
        Ok(result) => result,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down, and drops the caller too.
        Err(Err(_)) => std::future::pending().await,
    }
}

/// Holds a value whose destructor can block, and runs that on a thread that may.
pub(crate) struct BlockingDrop<T: Send + 'static>(Option<T>);

impl<T: Send + 'static> BlockingDrop<T> {
    pub fn new(value: T) -> Self {
        Self(Some(value))
    }

    /// Gives the value to `last_use` on a thread that may block, and completes once the value has been dropped.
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
