//! A policy as plain values: one layer of it, or all of them merged.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::time::Duration;

use airlock_proxy::Rules;
use airlock_sandbox::{PathRule, Source};

use super::PolicyError;
use super::environment::EnvRule;
use super::error::unknown;

/// A value, and where the policy gave it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Sourced<T> {
    pub value: T,
    pub source: Source,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Policy {
    pub fs: Vec<PathRule>,
    pub network: Rules,
    pub env: Vec<EnvRule>,
    /// For each secret, the launcher's variable that holds it.
    pub secrets: BTreeMap<String, Sourced<String>>,
    pub tools: BTreeMap<String, Tool>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Tool {
    pub description: String,
    pub command: Vec<OsString>,
    pub env: BTreeMap<String, OsString>,
    /// For each variable, the secret that it holds.
    pub secret_env: BTreeMap<String, Sourced<String>>,
    pub fs: Vec<PathRule>,
    pub network: Rules,
    pub timeout: Duration,
}

impl Policy {
    /// Lists add up; a named entry of `stronger` replaces this policy's.
    pub fn merge(&mut self, stronger: Self) {
        let Self { fs, network: Rules { allowed, pinned, local_ports }, env, secrets, tools } = stronger;
        self.fs.extend(fs);
        self.network.allowed.extend(allowed);
        self.network.pinned.extend(pinned);
        self.network.local_ports.extend(local_ports);
        self.env.extend(env);
        self.secrets.extend(secrets);
        self.tools.extend(tools);
    }

    /// What can only be judged once all layers are merged.
    pub fn check(&self) -> Result<(), PolicyError> {
        let mut wanted = self.tools.values().flat_map(|tool| tool.secret_env.values());
        match wanted.find(|secret| !self.secrets.contains_key(&secret.value)) {
            Some(Sourced { value, source }) => Err(PolicyError::at(
                source,
                unknown("secret", value, self.secrets.keys().map(String::as_str)),
            )),
            None => Ok(()),
        }
    }
}
