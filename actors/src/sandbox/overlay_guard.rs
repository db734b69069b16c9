//! The actor that keeps a sandbox's overlays up to date with the host: it hides new secrets outside the workspace,
//! shows the host's changes, and lets them win over the private layer.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use airlock_base::{AbsPath, Context};
use airlock_layer::SessionLayer;
use airlock_sandbox::LiveMask;
use airlock_sandbox::launch::{MaskUpdate, SetupError, ToHelper};
use airlock_sandbox::secrets::Changes;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::secret_search::SecretSearch;
use crate::async_io::{BlockingDrop, unblock};
use crate::services::spawner;
use crate::supervision::{ActorError, Address, Role, Service, Worker};

/// An update makes the overlays forget their lookups, so a busy host causes at most one in this time. A new secret does
/// not wait.
const UPDATE_INTERVAL: Duration = Duration::from_millis(300);
/// The sandbox is ended if an update takes longer than this, because no new secret is hidden meanwhile.
const UPDATE_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Debug, thiserror::Error)]
#[error("a file system has not responded for {UPDATE_TIMEOUT:?}, so new secrets cannot be hidden")]
struct UpdateTimedOut;

/// Everything that an update is worked out from.
pub struct OverlayState {
    pub search: SecretSearch,
    /// Locked only on blocking threads.
    pub mask: Mutex<LiveMask>,
    pub layer: Option<Arc<SessionLayer>>,
}

impl OverlayState {
    /// `None` if the sandbox cannot notice `changes`. This call blocks.
    fn update_for(&self, changes: &Changes) -> io::Result<Option<MaskUpdate>> {
        let mut mask = self.mask.lock();
        let changed: Vec<AbsPath> = match changes.has_overflowed {
            true => vec![AbsPath::from_root("/")],
            false => changes.paths.keys().cloned().collect(),
        };
        let mut update = MaskUpdate::default();
        if changes.has_new_results
            || changes.has_overflowed
            || changed.iter().any(|path| mask.is_affected_by(path))
        {
            let (found, pending) = self.search.current()?;
            update = mask.update(&found, &pending, &changed);
        }
        let is_replaced = |(path, is_replaced): (&AbsPath, &bool)| *is_replaced && mask.shows(path);
        let mut is_stale = changes.has_overflowed || changes.paths.iter().any(is_replaced);
        if let Some(layer) = &self.layer {
            is_stale |= layer.remove_outdated(&changed, &|path| mask.shows(path))?;
            // A mount would cover the session's own file of that name.
            for path in update.checked.keys().cloned().collect::<Vec<_>>() {
                if update.checked[&path].is_none() && layer.has_entry(&path)? {
                    update.checked.remove(&path);
                }
            }
        }
        Ok((is_stale || !update.changes.is_empty() || !update.checked.is_empty()).then_some(update))
    }
}

/// The host has made these changes. The actor replies when it is ready for more.
pub struct HostChanged(Changes, oneshot::Sender<()>);

pub struct OverlayGuard {
    pub state: Arc<OverlayState>,
    /// The sandbox's user and mount namespaces, and its scratch tmpfs if it has one. Closing that unmounts it.
    pub fds: BlockingDrop<Vec<Arc<OwnedFd>>>,
    pub spawner: Service<spawner::Request>,
}

impl OverlayGuard {
    async fn update(&self, changes: Changes) -> Result<(), ActorError> {
        let state = self.state.clone();
        let update =
            unblock(move || state.update_for(&changes)).await.context("follow the host's changes")?;
        if let Some(update) = update {
            let (mut helper, _) =
                spawner::request(&self.spawner, ToHelper::UpdateMasks(update), &self.fds).await?;
            helper.receiver.receive::<Result<(), SetupError>>().await?.0?;
        }
        Ok(())
    }
}

impl Worker for OverlayGuard {
    type Message = HostChanged;
    const ROLE: Role = Role::OverlayGuard;

    async fn begin(&mut self, this: &Address<HostChanged>) -> Result<(), ActorError> {
        let (guard, host) = (this.clone(), self.state.search.changes.clone());
        this.node().spawn(async move {
            loop {
                let changes = host.take().await;
                if guard.ask(|done| HostChanged(changes, done)).await.is_err() {
                    return Ok(());
                }
                timeout(UPDATE_INTERVAL, host.urgent_change()).await.ok();
            }
        });
        Ok(())
    }

    async fn handle(
        &mut self,
        _: &Address<HostChanged>,
        HostChanged(changes, done): HostChanged,
    ) -> Result<(), ActorError> {
        timeout(UPDATE_TIMEOUT, self.update(changes)).await.map_err(|_| UpdateTimedOut)??;
        // The reply fails only if this actor is stopping.
        done.send(()).ok();
        Ok(())
    }
}
