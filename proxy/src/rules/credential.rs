//! How a route puts a secret into the headers of a request.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hyper::header::{HeaderMap, HeaderName, HeaderValue};
use serde::{Deserialize, Serialize};

/// The headers in which providers expect an API key. A placeholder is replaced only in these, because a server might
/// store any other header, and the sandbox could then read the key back.
pub const API_KEY_HEADERS: [&str; 4] = ["authorization", "x-api-key", "x-goog-api-key", "api-key"];

/// How a secret is added to a request.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Credential {
    /// Sets a header from a template.
    Formatted {
        /// The secret's name.
        secret: String,
        /// The header's name.
        header: String,
        /// The header's value, with `{}` where the secret goes.
        format: String,
    },
    /// Sets a header for basic authentication, with the secret as the password.
    Basic {
        /// The secret's name.
        secret: String,
        /// The header's name.
        header: String,
        /// The user name.
        user: String,
    },
    /// Replaces a placeholder that the client sends as its API key.
    Placeholder {
        /// The secret's name.
        secret: String,
        /// The fake key that the sandbox was given.
        placeholder: String,
    },
}

/// A secret does not fit in its header. The error never contains the secret's value.
#[derive(Debug, Clone, thiserror::Error)]
#[error("the secret {secret} is not a valid value for the header {header}; check that it is one line")]
pub struct InvalidCredential {
    secret: String,
    header: String,
}

/// A header to set, with the text that goes before and after the secret.
struct HeaderTemplate<'a> {
    name: &'a str,
    prefix: &'a str,
    suffix: &'a str,
}

impl Credential {
    /// The secret's name.
    pub fn secret(&self) -> &str {
        match self {
            Self::Formatted { secret, .. }
            | Self::Basic { secret, .. }
            | Self::Placeholder { secret, .. } => secret,
        }
    }

    /// Whether [`apply`](Self::apply) would change a request with these headers.
    pub(crate) fn applies_to(&self, headers: &HeaderMap) -> bool {
        !self.templates(headers).is_empty()
    }

    /// Adds the secret's `value` to `headers`.
    pub(crate) fn apply(&self, value: &[u8], headers: &mut HeaderMap) -> Result<(), InvalidCredential> {
        let value = match self {
            Self::Basic { user, .. } => {
                BASE64_STANDARD.encode([user.as_bytes(), b":", value].concat()).into_bytes()
            }
            Self::Formatted { .. } | Self::Placeholder { .. } => value.trim_ascii().to_vec(),
        };
        for HeaderTemplate { name, prefix, suffix } in self.templates(headers) {
            let invalid = || InvalidCredential { secret: self.secret().to_owned(), header: name.to_owned() };
            let header_name = HeaderName::try_from(name).map_err(|_| invalid())?;
            let bytes = [prefix.as_bytes(), &value, suffix.as_bytes()].concat();
            let mut header_value = HeaderValue::from_bytes(&bytes).map_err(|_| invalid())?;
            // HTTP/2 keeps a sensitive value out of its compression tables.
            header_value.set_sensitive(true);
            headers.insert(header_name, header_value);
        }
        Ok(())
    }

    fn templates<'a>(&'a self, headers: &HeaderMap) -> Vec<HeaderTemplate<'a>> {
        match self {
            Self::Formatted { header, format, .. } => {
                let (prefix, suffix) = format.split_once("{}").unwrap_or((format, ""));
                vec![HeaderTemplate { name: header, prefix, suffix }]
            }
            Self::Basic { header, .. } => vec![HeaderTemplate { name: header, prefix: "Basic ", suffix: "" }],
            Self::Placeholder { placeholder, .. } => API_KEY_HEADERS
                .into_iter()
                .filter_map(|name| find_placeholder(headers, name, placeholder))
                .collect(),
        }
    }
}

/// Returns a template if the header `name` is exactly `placeholder` or `Bearer placeholder`.
fn find_placeholder<'a>(headers: &HeaderMap, name: &'a str, placeholder: &str) -> Option<HeaderTemplate<'a>> {
    let value = headers.get(name)?.to_str().ok()?;
    let prefix = match value.strip_suffix(placeholder)? {
        "" => "",
        scheme if scheme.eq_ignore_ascii_case("Bearer ") => "Bearer ",
        _ => return None,
    };
    Some(HeaderTemplate { name, prefix, suffix: "" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_placeholder_is_replaced_only_where_it_is_the_whole_key() {
        let credential = Credential::Placeholder { secret: "KEY".to_owned(), placeholder: "fake".to_owned() };
        for (header, sent, expected) in [
            ("x-api-key", "fake", "real"),
            ("authorization", "bearer fake", "Bearer real"),
            ("authorization", "Bearer login", "Bearer login"),
            ("x-api-key", "notfake", "notfake"),
            ("user-agent", "fake", "fake"),
        ] {
            let mut headers =
                HeaderMap::from_iter([(HeaderName::from_static(header), HeaderValue::from_static(sent))]);
            credential.apply(b"real\n", &mut headers).unwrap();
            assert_eq!((headers.len(), headers[header].to_str().unwrap()), (1, expected));
        }
    }
}
