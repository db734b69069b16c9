//! The secrets in a settings file, such as the tokens of MCP servers. A session's copy lacks them, so a value that
//! holds one is never replaced with the session's.

use std::io;

use airlock_policy::settings_file::{Change, diff, value_at};
use airlock_sandbox::secrets::redact_settings;
use serde_json::Value;

use super::Settings;

/// The names of the tables whose entries become environment variables.
const VARIABLE_TABLES: [&str; 2] = ["env", "environment"];

impl Settings<'_> {
    /// `content` without its secrets, or `None` if it has none.
    pub(super) fn redact(&self, content: &[u8]) -> Option<Vec<u8>> {
        redact_settings(self.spec.name.as_ref(), content)
    }

    /// The changes that remove each variable whose value is missing from the `redacted` form of `document`. An empty
    /// variable would override the placeholder, or the value from the policy, that the session has for it.
    pub(super) fn emptied_variables(&self, document: &Value, redacted: &[u8]) -> io::Result<Vec<Change>> {
        let is_variable = |keys: &[String]| {
            keys.iter().rev().nth(1).is_some_and(|table| VARIABLE_TABLES.contains(&table.as_str()))
        };
        let changes = diff(document, &self.parse(Some(redacted))?.1).into_iter();
        let emptied = changes.filter(|change| is_variable(&change.keys) && change.value == Some("".into()));
        Ok(emptied.map(|change| Change { value: None, ..change }).collect())
    }

    /// Whether setting or removing `keys` in the host's document would overwrite a secret.
    pub(super) fn overwrites_secret(&self, host: &Value, keys: &[String]) -> io::Result<bool> {
        // A value other than a table that lies on the way to `keys` would be overwritten too.
        let depth = (1..keys.len())
            .find(|depth| value_at(host, &keys[..*depth]).is_some_and(|value| !value.is_object()))
            .unwrap_or(keys.len());
        let keys = keys[..depth].to_vec();
        let Some(value) = value_at(host, &keys) else { return Ok(false) };
        let setting = self.format().edit("", &[Change { keys, value: Some(value.clone()) }])?;
        Ok(self.redact(setting.as_bytes()).is_some())
    }
}
