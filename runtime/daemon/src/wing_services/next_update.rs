//! Waits for an actor to publish new state.

use tokio::sync::watch;

/// Completes at the first update of `state` after this call, even if the future is polled only later.
pub fn next_update<T>(state: &watch::Receiver<T>) -> impl Future<Output = ()> + use<T> {
    let mut state = state.clone();
    state.mark_unchanged();
    async move {
        if state.changed().await.is_err() {
            // The daemon is stopping, so no update will follow.
            std::future::pending().await
        }
    }
}
