//! A tool as a policy declares it.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::time::Duration;

use airlock_sandbox::{PathRule, Source};

use super::network::Network;
use super::sourced::Sourced;
use crate::spec::{ArgumentRules, SIGNING_PROGRAM, TOOL_STATE};

/// The names of Airlock's own executable. Under any other name it calls the tool with that name.
pub const PROGRAM_NAMES: [&str; 3] = ["airlock", "wt", SIGNING_PROGRAM];

/// One entry of `tools`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Tool {
    /// Where the tool is declared.
    pub source: Source,
    /// The text for `airlock tools list`.
    pub description: String,
    /// The program and its first arguments.
    pub command: Vec<OsString>,
    /// The variables with fixed values.
    pub env: BTreeMap<String, OsString>,
    /// The name of a secret, for each variable that holds one.
    pub secret_env: BTreeMap<String, Sourced<String>>,
    /// The tool's own path rules.
    pub fs: Vec<PathRule>,
    /// The tool's own network rules.
    pub network: Network,
    /// How long one call may take.
    pub timeout: Duration,
    /// The arguments that are allowed and denied.
    pub arguments: ArgumentRules,
}

impl Tool {
    /// Whether the command or a variable uses `{tool_state}`.
    pub(crate) fn has_state(&self) -> bool {
        self.command.iter().chain(self.env.values()).any(|text| text.to_string_lossy().contains(TOOL_STATE))
    }

    /// [`Self::secret_env`] without the sources.
    pub(crate) fn secret_names(&self) -> BTreeMap<String, String> {
        self.secret_env.iter().map(|(variable, secret)| (variable.clone(), secret.value.clone())).collect()
    }
}
