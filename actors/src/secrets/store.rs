//! The actor that holds a session's secrets. Stopping it wipes them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use airlock_base::Secret;
use tokio::sync::oneshot;

use super::Source;
use super::refresher::{Refresher, pause_after_success};
use super::values::{Fetched, Values};
use crate::audit::{Audit, Event};
use crate::redact::Patterns;
use crate::supervision::{self, Address, Fault, Node, Reason, Role, Worker};

/// An old value may still be valid, so it is still redacted: this many of each name, within this many bytes, and
/// any that a tool holds.
const MOST_REMEMBERED: (usize, usize) = (100, 128 << 10);

/// By name: each source, and what it gave.
pub type Sources = BTreeMap<String, (Arc<Source>, Fetched)>;

/// What one run of a tool gets: its own secrets, by the variable that holds each.
pub type Lease = Vec<(String, Arc<Secret>)>;

pub enum SecretMessage {
    /// Asks for the secrets named in this map from variables to them.
    Lend(BTreeMap<String, String>, oneshot::Sender<Result<Lease, String>>),
    /// Asks where the secrets come from, by name.
    Sources(oneshot::Sender<BTreeMap<String, Arc<Source>>>),
    /// From now on these are the secrets. On an error nothing changes.
    Replace(Sources, oneshot::Sender<Result<(), String>>),
    /// A source was read again. The answer is why the secret is now stale, if it is.
    Refreshed(Arc<Source>, Result<Fetched, String>, oneshot::Sender<Result<(), String>>),
}

struct Held {
    source: Arc<Source>,
    /// They change together, between two messages, so no tool gets a mix.
    values: Vec<(String, Arc<Secret>)>,
    expiry: Option<SystemTime>,
    /// Why the last refresh failed.
    stale: Option<String>,
    refresher: Option<Arc<Node>>,
}

pub struct SecretStore {
    held: BTreeMap<String, Held>,
    /// Every value that is redacted, the newest first.
    redacted: Vec<(String, Arc<Secret>)>,
    audit: Audit,
    me: Option<Address<SecretMessage>>,
}

impl SecretStore {
    /// It keeps the patterns of `audit` up to date.
    pub fn new(audit: Audit) -> Self {
        Self { held: BTreeMap::new(), redacted: Vec::new(), audit, me: None }
    }

    fn lend(&self, name: &str) -> Result<Arc<Secret>, String> {
        let found = self.held.values().find_map(|held| {
            held.values.iter().find(|(known, _)| known == name).map(|(_, value)| (held, value))
        });
        match found {
            // The reason is for the operator: the agent is not to read what a source said.
            Some((Held { stale: Some(_), .. }, _)) => Err(format!(
                "the secret {name} is stale, as its refresh failed; it is tried again by itself, and `airlock daemon logs` outside shows why"
            )),
            Some((Held { expiry: Some(expiry), .. }, _)) if *expiry <= SystemTime::now() => {
                Err(format!("the secret {name} has expired, and is being read again; try again in a moment"))
            }
            Some((_, value)) => Ok(value.clone()),
            None => Err(format!("the session has no secret {name}; declare it under `secrets`")),
        }
    }

    /// Has `values` redacted, before any tool can get them.
    async fn admit(&mut self, values: Values) -> Result<Vec<(String, Arc<Secret>)>, String> {
        let known = |name: &String, value: &Secret| {
            self.redacted
                .iter()
                .find(|(old_name, old)| old_name == name && old.expose() == value.expose())
                .map(|(_, old)| old.clone())
        };
        let is_news = values.iter().any(|(name, value)| known(name, value).is_none());
        let values: Vec<_> = values
            .into_iter()
            .map(|(name, value)| (name.clone(), known(&name, &value).unwrap_or_else(|| Arc::new(value))))
            .collect();
        if !is_news {
            return Ok(values);
        }
        let mut counts: BTreeMap<&str, (usize, usize)> = BTreeMap::new();
        let older = self
            .redacted
            .iter()
            .filter(|(_, old)| values.iter().all(|(_, value)| !Arc::ptr_eq(old, value)))
            .filter(|(name, old)| {
                let (count, bytes) = counts.entry(name).or_default();
                (*count, *bytes) = (*count + 1, *bytes + old.expose().len());
                (*count <= MOST_REMEMBERED.0 && *bytes <= MOST_REMEMBERED.1) || Arc::strong_count(old) > 1
            });
        let redacted: Vec<_> = values.iter().chain(older).cloned().collect();
        let compile = move || {
            Patterns::new(redacted.iter().map(|(name, value)| (name.as_str(), value.expose())))
                .map(|patterns| (patterns, redacted))
        };
        let compiled = tokio::task::spawn_blocking(compile).await.map_err(std::io::Error::other).flatten();
        let (patterns, redacted) =
            compiled.map_err(|error| format!("cannot prepare the secrets for redaction: {error}"))?;
        self.audit.patterns.replace(Some(patterns));
        self.redacted = redacted;
        Ok(values)
    }

    async fn replace(&mut self, sources: Sources) -> Result<(), String> {
        let mut admitted = self
            .admit(sources.values().flat_map(|(_, fetched)| fetched.values.clone()).collect())
            .await?
            .into_iter();
        let hold = |(name, (source, fetched)): (String, (Arc<Source>, Fetched))| {
            (
                name,
                Held {
                    source,
                    values: admitted.by_ref().take(fetched.values.len()).collect(),
                    expiry: fetched.expiry,
                    stale: None,
                    refresher: None,
                },
            )
        };
        let old = std::mem::replace(&mut self.held, sources.into_iter().map(hold).collect());
        old.values().flat_map(|held| &held.refresher).for_each(|refresher| refresher.stop(Reason::Finished));
        Ok(())
    }

    async fn refreshed(
        &mut self,
        source: &Arc<Source>,
        fetched: Result<Fetched, String>,
    ) -> Result<(), String> {
        let admitted = match fetched {
            Ok(Fetched { values, expiry }) => self.admit(values).await.map(|values| (values, expiry)),
            Err(error) => Err(error),
        };
        // A reload may have put another source in its place meanwhile.
        if let Some(held) = self.held.get_mut(&source.name).filter(|held| Arc::ptr_eq(&held.source, source)) {
            held.stale = admitted.as_ref().err().cloned();
            if let Ok(fresh) = &admitted {
                (held.values, held.expiry) = fresh.clone();
            }
        }
        admitted.map(drop)
    }

    /// One that takes the place of another, which failed, does not know when that was due, and starts at once.
    async fn start_refreshers(&mut self) -> Result<(), Fault> {
        let Some(me) = &self.me else { return Ok(()) };
        for (name, held) in
            self.held.iter_mut().filter(|(_, held)| held.refresher.as_ref().is_none_or(|node| node.is_done()))
        {
            let Some(refresh) = held.source.spec.refresh.clone() else { continue };
            let first = if held.refresher.is_some() {
                Duration::ZERO
            } else {
                pause_after_success(&refresh, held.expiry)
            };
            let build = |node: &Arc<Node>| {
                Ok(Refresher::new(node, held.source.clone(), refresh, first, me.clone(), self.audit.clone()))
            };
            held.refresher = Some(supervision::start(me.node(), name, build).await?.node().clone());
        }
        Ok(())
    }
}

impl Worker for SecretStore {
    type Message = SecretMessage;
    const ROLE: Role = Role::SecretStore;

    async fn begin(&mut self, me: &Address<SecretMessage>) -> Result<(), Fault> {
        self.me = Some(me.clone());
        Ok(())
    }

    async fn handle(&mut self, me: &Address<SecretMessage>, message: SecretMessage) -> Result<(), Fault> {
        if me.node().authority().is_cancelled() {
            return Ok(());
        }
        // An asker that has ended meanwhile drops its lease here.
        match message {
            SecretMessage::Lend(env, reply) => {
                drop(reply.send(
                    env.into_iter().map(|(variable, name)| Ok((variable, self.lend(&name)?))).collect(),
                ));
            }
            SecretMessage::Sources(reply) => {
                drop(reply.send(
                    self.held.iter().map(|(name, held)| (name.clone(), held.source.clone())).collect(),
                ));
            }
            SecretMessage::Replace(sources, reply) => {
                let replaced = self.replace(sources).await;
                self.start_refreshers().await?;
                drop(reply.send(replaced));
            }
            SecretMessage::Refreshed(source, fetched, reply) => {
                drop(reply.send(self.refreshed(&source, fetched).await))
            }
        }
        Ok(())
    }

    async fn restart(&mut self, _: &Arc<Node>, role: Role, cause: &str) -> Result<(), Fault> {
        self.audit.note(Event::ActorRestart { role, cause: cause.to_owned() }).await;
        self.start_refreshers().await
    }
}
