//! Ties a session to whoever started it.

use airlock_actors::SessionHandle;
use airlock_actors::supervision::Reason;

/// Ends the session when it is dropped, however that happens, unless the session is kept by then.
pub struct Tether(pub SessionHandle);

impl Drop for Tether {
    fn drop(&mut self) {
        if self.0.node().reason().is_none() && !self.0.is_kept() {
            self.0.node().stop(Reason::Disconnected);
        }
    }
}
