//! The actor that keeps a sandbox's guarded paths protected when they appear or are replaced.

use std::collections::BTreeSet;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use airlock_sandbox::launch::{During, SetupError, ToHelper};
use airlock_sandbox::{AbsPath, Guard, Protection};

use crate::audit::Event;
use crate::outcome::Notes;
use crate::path_watcher::{Alarm, WatcherMessage};
use crate::root::Services;
use crate::spawner;
use crate::supervision::{Address, Fault, Node, Reason, Role, Service, Worker};

static NEXT_WATCH: AtomicU64 = AtomicU64::new(0);

/// A guard's registration with the watcher.
pub struct Watch {
    id: u64,
    watcher: Service<WatcherMessage>,
    guard: Guard,
    alarm: Option<Alarm>,
}

impl Watch {
    /// Call this before the mounts are made, so that no replacement goes unseen.
    pub async fn start(watcher: &Service<WatcherMessage>, guard: Guard) -> Result<Self, SetupError> {
        let id = NEXT_WATCH.fetch_add(1, Ordering::Relaxed);
        let mut watch = Self { id, watcher: watcher.clone(), guard, alarm: None };
        watch.alarm = Some(watch.arm().await?);
        Ok(watch)
    }

    async fn arm(&self) -> Result<Alarm, SetupError> {
        let guard = Arc::new(self.guard.clone());
        let armed = self.watcher.ask(|reply| WatcherMessage::Arm(self.id, guard.clone(), reply)).await;
        armed.during("watch protected paths")?.during("watch protected paths")
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        // A watcher that is gone has forgotten everything.
        self.watcher.current().tell(WatcherMessage::Forget(self.id)).ok();
    }
}

pub struct PathGuard {
    pub watch: Watch,
    /// The sandbox's user and mount namespaces. Without them nothing is protected again, and only the report remains.
    pub namespaces: Vec<Arc<OwnedFd>>,
    pub services: Services,
    pub notes: Notes,
    /// The paths that were protected again.
    pub repaired: BTreeSet<AbsPath>,
}

impl PathGuard {
    fn await_alarm(me: &Address<()>, alarm: Alarm) {
        let guard = me.clone();
        me.node().spawn(async move {
            // An alarm rings by being dropped; and a guard that has stopped needs no telling.
            alarm.await.ok();
            guard.tell(()).ok();
            Ok(())
        });
    }

    fn report(&self, path: &AbsPath, protection: Protection) {
        let state = match protection {
            Protection::Hidden => "hidden",
            Protection::ReadOnly => "read-only",
        };
        let change = if self.watch.guard.is_new(path) { "appeared" } else { "was replaced" };
        self.notes.add(format!(
            "{path} {change} during the session and was unprotected until Airlock made it {state}; check it if you did not expect that"
        ));
    }
}

impl Worker for PathGuard {
    /// Something has changed.
    type Message = ();
    const ROLE: Role = Role::PathGuard;

    async fn begin(&mut self, me: &Address<()>) -> Result<(), Fault> {
        if self.namespaces.is_empty() {
            return Ok(());
        }
        // A path can have appeared between the plan and the first watch.
        match self.watch.alarm.take().filter(|_| self.watch.guard.appeared().is_empty()) {
            Some(alarm) => Self::await_alarm(me, alarm),
            None => self.handle(me, ()).await?,
        }
        Ok(())
    }

    async fn handle(&mut self, me: &Address<()>, (): ()) -> Result<(), Fault> {
        let alarm = self.watch.arm().await?;
        let present = self.watch.guard.present();
        let (mut helper, _) =
            spawner::request(&self.services.spawner, ToHelper::Repair(present.clone()), &self.namespaces)
                .await?;
        let repaired = helper.receiver.receive::<Result<Vec<AbsPath>, SetupError>>().await?.0?;
        for (path, protection) in present.iter().filter(|(path, _)| repaired.contains(path)) {
            self.report(path, *protection);
            self.repaired.insert(path.clone());
            self.services.audit.note(Event::PathProtect { path: path.to_string() }).await;
        }
        Self::await_alarm(me, alarm);
        Ok(())
    }

    /// A symlink, or what appeared in the last moment, was never protected.
    async fn finish(mut self, _: &Node, _: &Reason) {
        for (path, _) in self.watch.guard.appeared().iter().filter(|(path, _)| !self.repaired.contains(path))
        {
            self.notes.add(format!(
                "{path} appeared during the session, unprotected; check it if you did not expect that"
            ));
        }
    }
}
