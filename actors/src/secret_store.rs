//! The actor that holds a session's secrets. Stopping it wipes them.

use std::collections::BTreeMap;
use std::sync::Arc;

use airlock_sandbox::Secret;
use tokio::sync::oneshot;

use crate::redact::Patterns;
use crate::supervision::{Address, Fault, Role, Worker};

/// What one run of a tool gets.
pub struct Lease {
    /// Its own secrets, by the variable that holds each.
    pub env: Vec<(String, Secret)>,
    /// All the session's secrets, for redacting its output.
    pub patterns: Arc<Patterns>,
}

pub enum SecretMessage {
    /// Asks for the secrets named in this map from variables to them.
    Lend(BTreeMap<String, String>, oneshot::Sender<Result<Lease, String>>),
    /// From now on these are the secrets; one without a value keeps the one it has. On an error nothing changes.
    Replace(BTreeMap<String, Option<Secret>>, oneshot::Sender<Result<(), String>>),
}

pub struct SecretStore {
    values: BTreeMap<String, Secret>,
    /// Every value that the session has had. An old one may still be valid, so it is still redacted.
    redacted: Vec<(String, Secret)>,
    patterns: Arc<Patterns>,
}

impl SecretStore {
    /// `patterns` are those of `values`.
    pub fn new(values: BTreeMap<String, Secret>, patterns: Arc<Patterns>) -> Self {
        Self { redacted: values.clone().into_iter().collect(), values, patterns }
    }

    fn value(&self, name: &str) -> Result<Secret, String> {
        let value = self.values.get(name).cloned();
        value.ok_or_else(|| format!("the session has no secret {name}; declare it under `secrets`"))
    }

    fn replace(&mut self, wanted: BTreeMap<String, Option<Secret>>) -> Result<(), String> {
        let (mut values, mut redacted) = (BTreeMap::new(), self.redacted.clone());
        for (name, value) in wanted {
            let value = value.map_or_else(|| self.value(&name), Ok)?;
            if redacted.iter().all(|(_, known)| known.expose() != value.expose()) {
                redacted.push((name.clone(), value.clone()));
            }
            values.insert(name, value);
        }
        let patterns = Patterns::new(redacted.iter().map(|(name, value)| (name, value)));
        *self = Self { patterns: Arc::new(patterns.map_err(|error| error.to_string())?), values, redacted };
        Ok(())
    }
}

impl Worker for SecretStore {
    type Message = SecretMessage;
    const ROLE: Role = Role::SecretStore;

    async fn handle(&mut self, me: &Address<SecretMessage>, message: SecretMessage) -> Result<(), Fault> {
        if me.node().authority().is_cancelled() {
            return Ok(());
        }
        // An asker that has ended meanwhile drops its lease here, which wipes it.
        match message {
            SecretMessage::Lend(env, reply) => {
                let env: Result<_, _> =
                    env.into_iter().map(|(variable, name)| Ok((variable, self.value(&name)?))).collect();
                drop(reply.send(env.map(|env| Lease { env, patterns: self.patterns.clone() })));
            }
            SecretMessage::Replace(wanted, reply) => drop(reply.send(self.replace(wanted))),
        }
        Ok(())
    }
}
