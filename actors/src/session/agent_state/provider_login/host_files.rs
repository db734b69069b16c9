//! Reads the login from the user's own files, and writes a renewal to them.

use std::io;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use airlock_base::{AbsPath, Secret};
use airlock_policy::spec::{FieldRole, LoginProviderSpec, StateSpec};
use parking_lot::Mutex;
use serde_json::Value;

use super::documents::{set_value, value_in};
use super::session_tokens::Account;
use super::token::{Token, TokenId};
use crate::session::agent_state::files::{self, Stamp};

/// The login in the host's files at one moment.
#[derive(Default)]
pub struct HostLogin {
    pub tokens: Vec<Token>,
    /// The value of each of the profile's fields.
    values: Vec<Option<Secret>>,
    /// `None` if the files do not state it completely.
    pub account: Option<Account>,
    pub expires_at: Option<SystemTime>,
}

impl HostLogin {
    pub fn token(&self, role: FieldRole) -> Option<&Token> {
        self.tokens.iter().find(|token| token.role == role)
    }

    pub fn has(&self, id: &TokenId) -> bool {
        self.tokens.iter().any(|token| token.id == *id)
    }

    /// The value of the profile's field with this index.
    pub fn value(&self, index: usize) -> Option<&str> {
        str::from_utf8(self.values.get(index)?.as_ref()?.expose()).ok()
    }
}

/// The account of an ID token and the values of the `account` fields. `None` unless all that the profile has are there.
pub fn account_of(
    spec: &LoginProviderSpec,
    id_token: Option<&Token>,
    values: impl Iterator<Item = Option<String>>,
) -> Option<Account> {
    let subject = spec
        .fields
        .iter()
        .any(|field| field.role == FieldRole::IdToken)
        .then(|| Some(id_token?.claims()?.get("sub")?.as_str()?.to_owned()));
    subject.into_iter().chain(values).collect::<Option<Account>>().filter(|account| !account.is_empty())
}

pub struct HostFiles {
    folder: AbsPath,
    /// The file with the tokens comes first.
    files: Vec<HostFile>,
}

struct HostFile {
    name: String,
    path: AbsPath,
    /// The values at the last read, by the index of their field. Every request on a route needs them.
    cache: Mutex<(Stamp, Vec<(usize, Secret)>)>,
}

impl HostFiles {
    pub fn new(state: &StateSpec, spec: &LoginProviderSpec) -> Self {
        let mut files: Vec<HostFile> = Vec::new();
        for name in spec.fields.iter().map(|field| &field.file) {
            // A file that a path rule covers is not among the stand-in's.
            let path = match state.settings.iter().find(|file| file.name == *name) {
                Some(file) => Some(file.host.clone()),
                None => state.login.iter().any(|file| file.name == *name).then(|| state.folder.join(name)),
            };
            if let Some(path) = path.filter(|_| files.iter().all(|file| file.name != *name)) {
                files.push(HostFile { name: name.clone(), path, cache: Mutex::default() });
            }
        }
        Self { folder: state.folder.clone(), files }
    }

    pub fn read(&self, spec: &LoginProviderSpec) -> io::Result<HostLogin> {
        let mut login = HostLogin { values: vec![None; spec.fields.len()], ..HostLogin::default() };
        for file in &self.files {
            for (index, value) in file.values(spec)? {
                login.values[index] = Some(value);
            }
        }
        let with_role = |role| {
            spec.fields
                .iter()
                .enumerate()
                .filter(move |(_, field)| field.role == role)
                .map(|(index, _)| index)
        };
        let secrets = spec.fields.iter().enumerate().filter(|(_, field)| field.role.is_secret());
        login.tokens =
            secrets.filter_map(|(index, field)| Some(Token::new(field.role, login.value(index)?))).collect();
        let account_values = with_role(FieldRole::Account).map(|index| login.value(index).map(str::to_owned));
        login.account = account_of(spec, login.token(FieldRole::IdToken), account_values);
        let stored = with_role(FieldRole::ExpiresAt).find_map(|index| login.value(index)?.parse().ok());
        let claimed = || login.token(FieldRole::AccessToken)?.claims()?.get("exp")?.as_u64();
        let expiry = stored.map(Duration::from_millis).or_else(|| claimed().map(Duration::from_secs));
        login.expires_at = expiry.and_then(|expiry| UNIX_EPOCH.checked_add(expiry));
        Ok(login)
    }

    /// Writes the `tokens` that the provider has issued for the refresh token `used`. Returns false, and changes
    /// nothing, if the host has logged out or in meanwhile.
    pub fn write_renewal(
        &self,
        spec: &LoginProviderSpec,
        used: &TokenId,
        tokens: &[Token],
        lifetime: Option<Duration>,
    ) -> io::Result<bool> {
        let Some(file) = self.files.first() else { return Ok(false) };
        let fields = || spec.fields.iter().filter(|field| field.file == file.name);
        let _lock = files::lock(&self.folder)?;
        files::retry_on_conflict(|| {
            let (path, now) = (files::resolved(&file.path)?, SystemTime::now());
            let Some(old) = files::read_shared(&path)? else { return Ok(false) };
            let mut document = serde_json::from_slice(&old.bytes).unwrap_or(Value::Null);
            let mut refresh_tokens = fields().filter(|field| field.role == FieldRole::RefreshToken);
            if !refresh_tokens
                .any(|field| value_in(&document, field).is_some_and(|text| TokenId::of(&text) == *used))
            {
                return Ok(false);
            }
            for field in fields() {
                let value = match field.role {
                    FieldRole::ExpiresAt => lifetime
                        .and_then(|lifetime| now.checked_add(lifetime)?.duration_since(UNIX_EPOCH).ok())
                        .and_then(|expiry| u64::try_from(expiry.as_millis()).ok())
                        .map(Value::from),
                    FieldRole::RenewedAt => Some(humantime::format_rfc3339_millis(now).to_string().into()),
                    FieldRole::AccessToken | FieldRole::RefreshToken | FieldRole::IdToken => tokens
                        .iter()
                        .find(|token| token.role == field.role)
                        .map(|token| token.expose().into()),
                    FieldRole::ApiKey | FieldRole::OtherSecret | FieldRole::Account => None,
                };
                if let Some(value) = value {
                    set_value(&mut document, &field.keys, value);
                }
            }
            files::replace(&path, Some(&old), &serde_json::to_vec_pretty(&document)?, now, 0o600)
                .map(|()| true)
        })
    }
}

impl HostFile {
    fn values(&self, spec: &LoginProviderSpec) -> io::Result<Vec<(usize, Secret)>> {
        let mut cache = self.cache.lock();
        if files::stamp(&self.path) != cache.0 {
            let file = files::read_shared(&files::resolved(&self.path)?)?;
            let document = file.as_ref().and_then(|file| serde_json::from_slice(&file.bytes).ok());
            let document = document.filter(Value::is_object).unwrap_or(Value::Null);
            let fields = spec.fields.iter().enumerate().filter(|(_, field)| field.file == self.name);
            let values = fields.filter_map(|(index, field)| {
                Some((index, Secret::new(value_in(&document, field)?.as_bytes())))
            });
            *cache = (file.and_then(|file| file.stamp), values.collect());
        }
        Ok(cache.1.clone())
    }
}
