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

/// Asks for the secrets named in `env`, which maps variables to them.
pub struct Lend {
    pub env: BTreeMap<String, String>,
    pub reply: oneshot::Sender<Result<Lease, String>>,
}

pub struct SecretStore {
    pub values: BTreeMap<String, Secret>,
    pub patterns: Arc<Patterns>,
}

impl Worker for SecretStore {
    type Message = Lend;
    const ROLE: Role = Role::SecretStore;

    async fn handle(&mut self, me: &Address<Lend>, Lend { env, reply }: Lend) -> Result<(), Fault> {
        if me.node().authority().is_cancelled() {
            return Ok(());
        }
        let value_for = |(variable, name): (String, String)| match self.values.get(&name) {
            Some(value) => Ok((variable, value.clone())),
            None => Err(format!("the session has no secret {name}; declare it under `secrets`")),
        };
        let env: Result<_, _> = env.into_iter().map(value_for).collect();
        // An exec that has ended meanwhile drops its lease here, which wipes it.
        reply.send(env.map(|env| Lease { env, patterns: self.patterns.clone() })).ok();
        Ok(())
    }
}
