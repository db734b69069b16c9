//! Ends a session when the code that started it returns or is cancelled.

use airlock_actors::SessionHandle;
use airlock_actors::supervision::Reason;

/// Stops the session on drop, unless the session is detached by then or is already ending.
pub struct SessionGuard(SessionHandle);

impl SessionGuard {
    pub fn new(session: SessionHandle) -> Self {
        Self(session)
    }

    pub fn session(&self) -> &SessionHandle {
        &self.0
    }
}

impl Drop for SessionGuard {
    fn drop(&mut self) {
        if self.0.node().reason().is_none() && !self.0.is_kept() {
            self.0.node().stop(Reason::Disconnected);
        }
    }
}
