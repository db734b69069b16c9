//! Errors in what the user wrote.

use std::fmt::{self, Display};

/// The most characters of an unknown name that an error quotes.
const MAX_QUOTED_CHARS: usize = 80;

/// A diagnostic for the user: where the mistake is, and how to correct it.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{location}: {message}")]
pub struct PolicyError {
    location: String,
    message: String,
}

impl PolicyError {
    /// `location` is a file and line, a path, a flag or a variable.
    pub fn at(location: impl Display, message: impl Display) -> Self {
        Self { location: location.to_string(), message: message.to_string() }
    }
}

/// A name is not among the valid ones. The message suggests the closest valid name, or else lists them all.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub struct UnknownName {
    kind: &'static str,
    name: String,
    valid_names: Vec<String>,
}

impl UnknownName {
    /// `kind` is what the name should have been, such as `key` or `secret`.
    pub fn new<'a>(kind: &'static str, name: &str, valid_names: impl IntoIterator<Item = &'a str>) -> Self {
        Self {
            kind,
            name: name.chars().take(MAX_QUOTED_CHARS).collect(),
            valid_names: valid_names.into_iter().map(str::to_owned).collect(),
        }
    }

    /// The valid name that is close enough for the unknown one to be a typing mistake.
    fn suggestion(&self) -> Option<&String> {
        let name = self.name.to_lowercase();
        let distance = |candidate: &str| strsim::damerau_levenshtein(&name, &candidate.to_lowercase());
        let closest = self.valid_names.iter().min_by_key(|candidate| distance(candidate))?;
        (distance(closest) <= 1 + closest.len() / 4).then_some(closest)
    }
}

impl Display for UnknownName {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "unknown {} {:?}; ", self.kind, self.name)?;
        match self.suggestion() {
            Some(suggestion) => write!(out, "did you mean {suggestion:?}?"),
            None if self.valid_names.is_empty() => out.write_str("none is declared"),
            None => write!(out, "use one of {}", self.valid_names.join(", ")),
        }
    }
}
