//! The actor that keeps a sandbox's overlays up to date with the host: it hides new secrets outside the workspace,
//! shows the host's changes, and lets them win over the private layer.

use std::convert::Infallible;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use airlock_base::{AbsPath, Context};
use airlock_layer::SessionLayer;
use airlock_sandbox::LiveMask;
use airlock_sandbox::launch::{MaskUpdate, SetupError, ToHelper};
use airlock_sandbox::secrets::Changes;
use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout, timeout_at};

use super::secret_search::{HostChanges, SecretSearch};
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

/// The actor replies to each message when it is ready for the next, with whether it has updated the overlays.
pub enum OverlayGuardMessage {
    /// The host has made these changes.
    HostChanged(Changes, oneshot::Sender<bool>),
    /// Make the overlays forget their lookups again.
    Refresh(oneshot::Sender<bool>),
}

/// When to refresh the overlays again after an update.
///
/// An overlay does not forget a file that is open, and the kernel does not report when the file is closed. The refresh
/// is therefore repeated, each time after twice the delay, so that an idle session soon costs nothing.
struct NextRefresh {
    delay: Duration,
    deadline: Instant,
}

impl NextRefresh {
    fn after(delay: Duration) -> Self {
        Self { delay, deadline: Instant::now() + delay }
    }
}

pub struct OverlayGuard {
    pub state: Arc<OverlayState>,
    /// The sandbox's user and mount namespaces, and its scratch tmpfs if it has one. Closing that unmounts it.
    pub fds: BlockingDrop<Vec<Arc<OwnedFd>>>,
    pub spawner: Service<spawner::Request>,
}

impl OverlayGuard {
    /// Returns whether the overlays needed an update.
    async fn follow(&self, changes: Changes) -> Result<bool, ActorError> {
        let state = self.state.clone();
        match unblock(move || state.update_for(&changes)).await.context("follow the host's changes")? {
            Some(update) => self.apply(update).await,
            None => Ok(false),
        }
    }

    async fn apply(&self, update: MaskUpdate) -> Result<bool, ActorError> {
        let (mut helper, _) =
            spawner::request(&self.spawner, ToHelper::UpdateMasks(update), &self.fds).await?;
        helper.receiver.receive::<Result<(), SetupError>>().await?.0?;
        Ok(true)
    }
}

/// Sends the host's changes and the repeated refreshes to `guard`. Returns `None` when that actor has stopped.
async fn drive(guard: Address<OverlayGuardMessage>, host: Arc<HostChanges>) -> Option<Infallible> {
    let mut refresh: Option<NextRefresh> = None;
    loop {
        let changes = match &refresh {
            // A busy host always has changes waiting, and `timeout_at` prefers those to its deadline.
            Some(refresh) if refresh.deadline <= Instant::now() => None,
            Some(refresh) => timeout_at(refresh.deadline, host.take()).await.ok(),
            None => Some(host.take().await),
        };
        if let Some(changes) = changes {
            if guard.ask(|done| OverlayGuardMessage::HostChanged(changes, done)).await.ok()? {
                refresh = Some(NextRefresh::after(UPDATE_INTERVAL));
            }
            timeout(UPDATE_INTERVAL, host.urgent_change()).await.ok();
        } else {
            guard.ask(OverlayGuardMessage::Refresh).await.ok()?;
            refresh = refresh.map(|last| NextRefresh::after(2 * last.delay));
        }
    }
}

impl Worker for OverlayGuard {
    type Message = OverlayGuardMessage;
    const ROLE: Role = Role::OverlayGuard;

    async fn begin(&mut self, this: &Address<OverlayGuardMessage>) -> Result<(), ActorError> {
        let driver = drive(this.clone(), self.state.search.changes.clone());
        this.node().spawn(driver.map(|_| Ok(())));
        Ok(())
    }

    async fn handle(
        &mut self,
        _: &Address<OverlayGuardMessage>,
        message: OverlayGuardMessage,
    ) -> Result<(), ActorError> {
        let (result, done) = match message {
            OverlayGuardMessage::HostChanged(changes, done) => {
                (timeout(UPDATE_TIMEOUT, self.follow(changes)).await, done)
            }
            OverlayGuardMessage::Refresh(done) => {
                (timeout(UPDATE_TIMEOUT, self.apply(MaskUpdate::default())).await, done)
            }
        };
        // The reply fails only if this actor is stopping.
        done.send(result.map_err(|_| UpdateTimedOut)??).ok();
        Ok(())
    }
}
