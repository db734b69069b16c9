//! The actor that owns the sandboxes which are made ahead of need. Each is used once, and has seen no command.
//!
//! One is bare: it has only its namespaces. And once a launch has been repeated, two are built whole for the next like it.
//! That launch still makes its own plan, gets the spare only if the two are the same, and the spare's PID 1 checks that
//! the host has not changed under it.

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

use crate::first_process::FirstProcess;
use crate::spawner;
use crate::supervision::{Address, Fault, Node, Reason, Role, Service, Worker};

const MOST_BUILT: usize = 6;
/// While one launch runs, the next may begin before its spare could be built.
const MOST_ALIKE: usize = 2;
const MOST_REMEMBERED: usize = 32;
/// A built one keeps its workspace's file system in use, so it does not wait for long.
const PATIENCE: Duration = Duration::from_secs(60);

/// The digest of a [`Launch`].
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Design([u8; 32]);

impl Design {
    pub fn of(launch: &Launch) -> io::Result<Self> {
        Ok(Self(Sha256::digest(rmp_serde::to_vec(launch).map_err(io::Error::other)?).into()))
    }
}

pub enum Spare {
    /// It waits for a launch and a command.
    Bare(FirstProcess),
    /// It waits for a command.
    Built(FirstProcess),
}

pub enum SparesMessage {
    /// Without a design, only a bare one will do.
    Take(Option<Design>, oneshot::Sender<Option<Spare>>),
    /// This launch has happened.
    Restock(Design, Arc<Launch>),
    Expire,
}

pub struct Spares {
    spawner: Service<spawner::Request>,
    bare: Option<FirstProcess>,
    /// The oldest first, each with when it expires.
    built: VecDeque<(Design, Instant, FirstProcess)>,
    launched: VecDeque<Design>,
    has_timer: bool,
}

impl Spares {
    pub fn new(spawner: &Service<spawner::Request>) -> Self {
        Self {
            spawner: spawner.clone(),
            bare: None,
            built: VecDeque::new(),
            launched: VecDeque::new(),
            has_timer: false,
        }
    }

    fn take(&mut self, design: Option<Design>) -> Option<Spare> {
        let built = self
            .built
            .iter()
            .position(|(other, ..)| Some(*other) == design)
            .and_then(|at| self.built.remove(at));
        built.map(|(.., first)| Spare::Built(first)).or_else(|| self.bare.take().map(Spare::Bare))
    }

    /// What goes wrong here goes wrong again in the launch that finds no spare, and is reported there.
    async fn restock(&mut self, design: Design, launch: &Launch) {
        let is_repeat = self.launched.contains(&design);
        self.launched.retain(|other| *other != design);
        self.launched.push_front(design);
        self.launched.truncate(MOST_REMEMBERED);
        while is_repeat
            && self.built.iter().filter(|(other, ..)| *other == design).count() < MOST_ALIKE
            && let Ok(mut first) = FirstProcess::fork(&self.spawner, Backend::Namespaces).await
            && first.sender.send(&(launch, None::<Command>), &[]).await.is_ok()
        {
            self.built.push_back((design, Instant::now() + PATIENCE, first));
            self.built.drain(..self.built.len().saturating_sub(MOST_BUILT));
        }
        if self.bare.is_none() {
            self.bare = FirstProcess::fork(&self.spawner, Backend::Namespaces).await.ok();
        }
    }
}

impl Worker for Spares {
    type Message = SparesMessage;
    const ROLE: Role = Role::Spares;

    async fn handle(&mut self, me: &Address<SparesMessage>, message: SparesMessage) -> Result<(), Fault> {
        match message {
            // If the asker has gone, the spare is dropped, and so killed.
            SparesMessage::Take(design, reply) => drop(reply.send(self.take(design))),
            SparesMessage::Restock(design, launch) => self.restock(design, &launch).await,
            SparesMessage::Expire => {
                self.built.retain(|(_, end, _)| *end > Instant::now());
                self.has_timer = false;
            }
        }
        if let (Some(&(_, end, _)), false) = (self.built.front(), self.has_timer) {
            let spares = me.clone();
            self.has_timer = true;
            me.node().spawn(async move {
                sleep_until(end).await;
                spares.tell(SparesMessage::Expire).ok();
                Ok(())
            });
        }
        Ok(())
    }

    async fn finish(self, _: &Node, _: &Reason) {
        join_all(self.built.into_iter().map(|(.., first)| first).chain(self.bare).map(FirstProcess::end))
            .await;
    }
}
