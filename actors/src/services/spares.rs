//! The actor that owns the spares: sandboxes that are created before a launch asks for them. A spare has never run a
//! command, and is used once.
//!
//! One spare is bare: it has only its namespaces. After a launch has been repeated, two more are fully built for the
//! next identical launch. That launch still makes its own plan, and gets a built spare only if the plans are equal. The
//! spare's PID 1 then checks that the host has not changed in the meantime.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use airlock_sandbox::Backend;
use airlock_sandbox::launch::{Command, Launch};
use futures_util::future::join_all;
use sha2::{Digest, Sha256};
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep_until};

use super::first_process::FirstProcess;
use super::spawner;
use crate::supervision::{self, ActorError, Address, Node, Reason, Role, Service, Worker};

const MAX_BUILT: usize = 6;
/// Two spares are built, because the next launch may begin before the spare that replaces the first is built.
const BUILT_PER_LAUNCH: usize = 2;
const MAX_RECENT_LAUNCHES: usize = 32;
/// A built spare keeps its workspace's file system busy, so it is not kept for long.
const BUILT_LIFETIME: Duration = Duration::from_secs(60);

/// The SHA-256 digest of a [`Launch`].
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct LaunchDigest([u8; 32]);

impl LaunchDigest {
    pub fn of(launch: &Launch) -> io::Result<Self> {
        Ok(Self(Sha256::digest(rmp_serde::to_vec(launch).map_err(io::Error::other)?).into()))
    }
}

pub enum Spare {
    /// Waits for a [`Launch`] and a command.
    Bare(FirstProcess),
    /// Waits for a command.
    Built(FirstProcess),
}

pub enum SparesMessage {
    /// Take a spare that was built for this digest, or else the bare spare.
    Take(Option<LaunchDigest>, oneshot::Sender<Option<Spare>>),
    /// Create the spares for the launches that may follow this one.
    Restock(LaunchDigest, Arc<Launch>),
    /// Remove the built spares that have expired.
    Expire,
}

struct BuiltSpare {
    digest: LaunchDigest,
    expiry: Instant,
    process: FirstProcess,
}

pub struct Spares {
    spawner: Service<spawner::Request>,
    bare: Option<FirstProcess>,
    /// Oldest first.
    built: VecDeque<BuiltSpare>,
    /// Newest first.
    recent_launches: VecDeque<LaunchDigest>,
    has_timer: bool,
}

impl Spares {
    pub async fn start(
        root: &Arc<Node>,
        spawner: &Service<spawner::Request>,
    ) -> Result<Address<SparesMessage>, ActorError> {
        let spares = Self {
            spawner: spawner.clone(),
            bare: None,
            built: VecDeque::new(),
            recent_launches: VecDeque::new(),
            has_timer: false,
        };
        supervision::start(root, "", |_| Ok(spares)).await
    }

    fn take(&mut self, digest: Option<LaunchDigest>) -> Option<Spare> {
        match self.built.iter().position(|spare| Some(spare.digest) == digest) {
            Some(index) => self.built.remove(index).map(|spare| Spare::Built(spare.process)),
            None => self.bare.take().map(Spare::Bare),
        }
    }

    /// Errors are ignored here. The launch that finds no spare gets the same error, and reports it.
    async fn restock(&mut self, digest: LaunchDigest, launch: &Launch) {
        let is_repeat = self.recent_launches.contains(&digest);
        self.recent_launches.retain(|other| *other != digest);
        self.recent_launches.push_front(digest);
        self.recent_launches.truncate(MAX_RECENT_LAUNCHES);
        while is_repeat
            && self.built.iter().filter(|spare| spare.digest == digest).count() < BUILT_PER_LAUNCH
            && let Ok(mut process) = FirstProcess::fork(&self.spawner, Backend::Namespaces).await
            && process.sender.send(&(launch, None::<Command>), &[]).await.is_ok()
        {
            self.built.push_back(BuiltSpare { digest, expiry: Instant::now() + BUILT_LIFETIME, process });
            if self.built.len() > MAX_BUILT {
                self.built.pop_front();
            }
        }
        if self.bare.is_none() {
            self.bare = FirstProcess::fork(&self.spawner, Backend::Namespaces).await.ok();
        }
    }
}

impl Worker for Spares {
    type Message = SparesMessage;
    const ROLE: Role = Role::Spares;

    async fn handle(
        &mut self,
        this: &Address<SparesMessage>,
        message: SparesMessage,
    ) -> Result<(), ActorError> {
        match message {
            // If the requester is gone, dropping the spare kills it.
            SparesMessage::Take(digest, reply) => drop(reply.send(self.take(digest))),
            SparesMessage::Restock(digest, launch) => self.restock(digest, &launch).await,
            SparesMessage::Expire => {
                self.built.retain(|spare| spare.expiry > Instant::now());
                self.has_timer = false;
            }
        }
        if !self.has_timer
            && let Some(oldest) = self.built.front()
        {
            let (spares, expiry) = (this.clone(), oldest.expiry);
            self.has_timer = true;
            this.node().spawn(async move {
                sleep_until(expiry).await;
                spares.tell(SparesMessage::Expire).ok();
                Ok(())
            });
        }
        Ok(())
    }

    async fn finish(self, _: &Node, _: &Reason) {
        let processes = self.built.into_iter().map(|spare| spare.process).chain(self.bare);
        join_all(processes.map(FirstProcess::kill_and_wait)).await;
    }
}
