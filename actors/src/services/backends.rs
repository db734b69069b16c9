//! Caches which sandbox backends work on this machine.

use std::collections::BTreeMap;
use std::sync::Arc;

use airlock_sandbox::probe::probe;
use airlock_sandbox::{Backend, BackendSelection, BackendSupport};
use parking_lot::Mutex;

use crate::async_io::unblock;

/// The backends whose probe has succeeded. A failure is not cached, because the user may fix its cause.
///
/// A probe holds the lock on a blocking thread, so async code only ever calls `try_lock`.
#[derive(Clone, Default)]
pub struct Backends(Arc<Mutex<BTreeMap<Backend, BackendSupport>>>);

impl Backends {
    /// Chooses the `requested` backend, or else the strongest that works.
    pub async fn choose(&self, requested: Option<Backend>, newest_landlock: u32) -> BackendSelection {
        let preferred = requested.or(Backend::SANDBOXES.into_iter().find(|backend| backend.is_native()));
        if let Some(support) = preferred.and_then(|backend| self.cached(backend)) {
            return BackendSelection { selected: Some(support), failed: Vec::new() };
        }
        let cache = self.0.clone();
        unblock(move || {
            let mut cache = cache.lock();
            BackendSelection::select(requested, |backend| match cache.get(&backend) {
                Some(support) => Ok(*support),
                None => probe(backend.name(), newest_landlock)
                    .inspect(|support| _ = cache.insert(backend, *support)),
            })
        })
        .await
    }

    /// Call this after a launch has failed, because the machine may have changed.
    pub fn clear(&self) {
        if let Some(mut cache) = self.0.try_lock() {
            cache.clear();
        }
    }

    fn cached(&self, backend: Backend) -> Option<BackendSupport> {
        self.0.try_lock()?.get(&backend).copied()
    }
}
