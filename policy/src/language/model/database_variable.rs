//! An entry of `network.database_env`.

use std::fmt;
use std::str::FromStr;

use crate::language::syntax::values::parse_name;

/// A variable of a local database, which a session gets from the project's hidden `.env` files.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct DatabaseVariable {
    /// The folder of the `.env` files, relative to the workspace. It is empty for the workspace itself.
    pub folder: String,
    /// The variable's name.
    pub name: String,
}

/// The text is not an entry of `database_env`. The message does not quote the text, which may be a password.
#[derive(Debug, thiserror::Error)]
#[error("write the name of a variable, like DATABASE_URL, or api/DATABASE_URL for one in api/.env")]
pub struct InvalidDatabaseVariable;

impl FromStr for DatabaseVariable {
    type Err = InvalidDatabaseVariable;

    fn from_str(text: &str) -> Result<Self, InvalidDatabaseVariable> {
        let (folder, name) = text.rsplit_once('/').unwrap_or(("", text));
        let is_plain = |part: &str| parse_name(&part.replace('.', "")).is_ok();
        if !text.split('/').all(is_plain) {
            return Err(InvalidDatabaseVariable);
        }
        Ok(Self { folder: folder.to_owned(), name: parse_name(name).map_err(|_| InvalidDatabaseVariable)? })
    }
}

impl fmt::Display for DatabaseVariable {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let separator = if self.folder.is_empty() { "" } else { "/" };
        write!(out, "{}{separator}{}", self.folder, self.name)
    }
}
