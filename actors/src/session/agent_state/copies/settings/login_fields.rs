//! The changes to a settings file that concern the agent's login, such as an API key or the id of an account.

use std::io;

use airlock_policy::settings_file::Change;
use airlock_policy::spec::LoginField;

use super::{Edit, Settings};
use crate::outcome::StateNote;
use crate::session::agent_state::provider_login::{NewValues, Verdict, value_in};
use crate::session::agent_state::report::Report;

/// Whether `change` sets or removes the field, something in it, or something around it.
fn affects(change: &Change, field: &LoginField) -> bool {
    change.keys.starts_with(&field.keys) || field.keys.starts_with(&change.keys)
}

impl Settings<'_> {
    /// Returns `edits` with real values in place of placeholders. If the account guard refuses a change to the login,
    /// the edits under the login's top-level keys are left out. `copy` is the session's file.
    pub(super) fn check_login_edits(
        &self,
        mut edits: Vec<Edit>,
        copy: &[u8],
        report: &mut Report,
    ) -> io::Result<Vec<Edit>> {
        let Some(provider) = self.provider else { return Ok(edits) };
        let is_changed = |field: &&LoginField| edits.iter().any(|(change, _)| affects(change, field));
        let changed: Vec<_> = provider.fields_in(&self.spec.name).filter(is_changed).collect();
        if changed.is_empty() {
            return Ok(edits);
        }
        let (_, document) = self.parse(Some(copy))?;
        let values = changed.iter().map(|field| (*field, value_in(&document, field))).collect();
        let verdict = provider.judge(&NewValues::Fields(values))?;
        if verdict != Verdict::Save {
            if verdict == Verdict::OtherAccount {
                report.add(StateNote::OtherAccount(self.spec.host.clone()));
            }
            edits.retain(|(change, _)| changed.iter().all(|field| field.keys.first() != change.keys.first()));
            return Ok(edits);
        }
        for (change, old) in &mut edits {
            let secret = changed.iter().find(|field| field.role.is_secret() && field.keys == change.keys);
            let Some(field) = secret else { continue };
            // The old value is compared with the host's, to detect a conflict.
            for value in [&mut change.value, old].into_iter().flatten() {
                if let Some(real) = provider.reveal_value(field, value.as_str().unwrap_or_default())? {
                    *value = real;
                }
            }
        }
        Ok(edits)
    }
}
