//! Decides whether a session's change to the login may reach the host.
//!
//! Nothing in a session's file shows whose tokens they are, because the session can write any claims beside them. So a
//! new token is accepted only if the provider was seen to issue it for the host's account.

use std::io;

use airlock_policy::spec::{FieldRole, LoginField};

use super::ProviderLogin;
use super::account_record::AccountRecord;
use super::host_files::HostLogin;
use super::session_tokens::Origin;
use super::token::{Token, TokenId, parse_placeholder};

/// Each verdict is stricter than the one before it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    Save,
    /// The change has the placeholder of a token that has been renewed or removed since.
    Outdated,
    /// The change is not known to be for the host's account.
    OtherAccount,
}

/// What a change would leave in a file.
pub enum NewValues<'a> {
    /// The value of each field that the change sets or removes.
    Fields(Vec<(&'a LoginField, Option<String>)>),
    /// The file cannot be parsed here, but the agent's parser may accept it.
    Unreadable,
}

impl ProviderLogin {
    /// Judges a change. The caller must hold the lock of the host's folder, and must save a change that passes.
    pub fn judge(&self, change: &NewValues<'_>) -> io::Result<Verdict> {
        let host = self.host_login()?;
        let stored = AccountRecord::load(&self.account_record)?;
        let mut record = stored.clone();
        if !host.tokens.is_empty() {
            record.logged_out_by_session = false;
            // A session may have removed the account's id from a settings file. An API key has no account.
            let earlier = record.account.filter(|_| host.token(FieldRole::AccessToken).is_some());
            record.account = host.account.clone().or(earlier);
        }
        let is_first_login = !record.logged_out_by_session && {
            let tokens = self.tokens.lock();
            host.tokens.iter().all(|token| tokens.first_login.contains(&token.id))
        };
        let values = match change {
            NewValues::Fields(values) => values,
            NewValues::Unreadable if is_first_login => return Ok(Verdict::Save),
            NewValues::Unreadable => return Ok(Verdict::OtherAccount),
        };
        // For each of the profile's fields: `None` if it is unchanged.
        let new_value = |field: &LoginField| {
            values
                .iter()
                .find(|(changed, _)| std::ptr::eq(*changed, field))
                .map(|(_, value)| value.as_deref())
        };

        let (mut verdict, mut remaining) = (Verdict::Save, Vec::new());
        for (index, field) in self.spec.fields.iter().enumerate() {
            let old = host.value(index);
            let Some(new) = new_value(field).unwrap_or(old) else { continue };
            let id = TokenId::of(new);
            if field.role.is_secret() {
                remaining.push(id.clone());
            }
            verdict = verdict.max(match field.role {
                _ if old.is_some_and(|old| TokenId::of(old) == id) => Verdict::Save,
                FieldRole::ExpiresAt | FieldRole::RenewedAt => Verdict::Save,
                FieldRole::Account if is_first_login || self.recorded_value(&record, index) == Some(new) => {
                    Verdict::Save
                }
                FieldRole::Account => Verdict::OtherAccount,
                role => match self.find(&host, role, &id) {
                    None if parse_placeholder(new).is_some() => Verdict::Outdated,
                    _ if is_first_login => Verdict::Save,
                    Some((_, origin)) if is_hosts(&origin, &host, &record) => Verdict::Save,
                    _ => Verdict::OtherAccount,
                },
            });
        }
        if verdict == Verdict::Save && is_first_login {
            let mut tokens = self.tokens.lock();
            // The host keeps its present tokens if the save fails.
            tokens.first_login.retain(|id| host.has(id));
            tokens.first_login.extend(remaining);
        } else if verdict == Verdict::Save && remaining.is_empty() {
            record.logged_out_by_session = true;
        }
        if record != stored {
            record.save(&self.account_record)?;
        }
        Ok(verdict)
    }

    /// Drops the record of a session's logout, if the host has a login again.
    pub fn note_host_login(&self) -> io::Result<()> {
        if AccountRecord::load(&self.account_record)?.logged_out_by_session {
            self.judge(&NewValues::Fields(Vec::new()))?;
        }
        Ok(())
    }

    /// The recorded value of the `account` field with this index.
    fn recorded_value<'a>(&self, record: &'a AccountRecord, index: usize) -> Option<&'a str> {
        let later = self.spec.fields[index + 1..].iter().filter(|field| field.role == FieldRole::Account);
        record.account.as_ref()?.iter().rev().nth(later.count()).map(String::as_str)
    }

    /// The token with this role and id: the host's, or else one that was issued to the session.
    pub(super) fn find(&self, host: &HostLogin, role: FieldRole, id: &TokenId) -> Option<(Token, Origin)> {
        match host.tokens.iter().find(|token| token.role == role && token.id == *id) {
            Some(token) => Some((
                token.clone(),
                Origin { account: host.account.clone(), derived_from: Some(id.clone()) },
            )),
            None => self.tokens.lock().find(role, id),
        }
    }
}

fn is_hosts(origin: &Origin, host: &HostLogin, record: &AccountRecord) -> bool {
    match (&origin.account, &record.account) {
        (Some(issued), Some(recorded)) => issued == recorded,
        _ => origin.derived_from.as_ref().is_some_and(|id| host.has(id)),
    }
}
