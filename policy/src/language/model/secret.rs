//! A secret as a policy declares it.

use std::ffi::OsString;
use std::time::Duration;

use airlock_base::AbsPath;

use crate::spec::Refresh;

/// Where a secret is read from.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum SecretSource {
    /// The launcher's variable with this name.
    Env(String),
    /// A file.
    File(AbsPath),
    /// The output of a program, given with its arguments.
    Command(Vec<OsString>),
}

/// One entry of `secrets`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SecretRule {
    /// Where the secret is read from.
    pub from: SecretSource,
    /// If the secret's text is JSON: the name and the JSON pointer of each value in it.
    pub fields: Vec<(String, String)>,
    /// How long reading the secret may take.
    pub timeout: Duration,
    /// When the secret is read again.
    pub refresh: Option<Refresh>,
}

impl SecretRule {
    /// The names by which tools and routes refer to the values of this secret, which is declared as `name`.
    pub(crate) fn value_names(&self, name: &str) -> Vec<String> {
        if self.fields.is_empty() {
            return vec![name.to_owned()];
        }
        self.fields.iter().map(|(field, _)| format!("{name}.{field}")).collect()
    }

    /// The variable that the secret is read from, if any.
    pub fn variable(&self) -> Option<&str> {
        if let SecretSource::Env(variable) = &self.from { Some(variable) } else { None }
    }

    /// The file that the secret is read from, if any.
    pub fn file(&self) -> Option<&AbsPath> {
        if let SecretSource::File(path) = &self.from { Some(path) } else { None }
    }
}
