//! Routes: hosts whose requests the proxy reads, judges and adds a credential to.

mod path;
mod request_rules;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hyper::header::{HeaderMap, HeaderName, HeaderValue};
use serde::{Deserialize, Serialize};

pub use self::request_rules::{RequestRule, RequestRules};
use crate::{Host, Target};

/// SSH and plain HTTP. The hosts' list alone decides about these ports of a route's host.
const NOT_ROUTED: [u16; 2] = [22, 80];
/// Where providers take their keys. In any other header a key could end up stored, and be read back later.
const KEY_HEADERS: [&str; 4] = ["authorization", "x-api-key", "x-goog-api-key", "api-key"];

/// One route.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Route {
    /// Its host.
    pub host: Host,
    /// The one port that it is for, if it is not for all.
    pub port: Option<u16>,
    /// Whether it is plain HTTP, as to a server on this machine.
    pub is_plain: bool,
    /// Whether it allows its host by itself.
    pub opens: bool,
    /// What it adds. Of two for one header the later wins.
    pub credentials: Vec<Credential>,
    /// What may be asked.
    pub requests: RequestRules,
}

impl Route {
    /// Whether connections to `target` are this route's.
    pub fn covers(&self, target: &Target) -> bool {
        self.host.is_same(&target.host)
            && self.port.map_or(!NOT_ROUTED.contains(&target.port), |port| port == target.port)
    }
}

/// How a secret gets into a request.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs)]
pub enum Credential {
    /// The header is set to `format`, with the secret for `{}`.
    Formatted { secret: String, header: String, format: String },
    /// The header is set for basic authentication, with the secret as the password.
    Basic { secret: String, header: String, user: String },
    /// Where the client sends `stand_in` as its key, the secret takes its place.
    Swapped { secret: String, stand_in: String },
}

impl Credential {
    /// The name of its secret.
    pub fn secret(&self) -> &str {
        let (Self::Formatted { secret, .. } | Self::Basic { secret, .. } | Self::Swapped { secret, .. }) =
            self;
        secret
    }

    /// The headers that it sets in a request with `headers`, each with the text before and after the secret.
    pub(crate) fn places<'a>(&'a self, headers: &HeaderMap) -> Vec<(&'a str, (&'a str, &'a str))> {
        match self {
            Self::Formatted { header, format, .. } => {
                vec![(header, format.split_once("{}").unwrap_or((format, "")))]
            }
            Self::Basic { header, .. } => vec![(header, ("Basic ", ""))],
            Self::Swapped { stand_in, .. } => {
                let place = |header: &'static str| match headers
                    .get(header)?
                    .to_str()
                    .ok()?
                    .strip_suffix(stand_in.as_str())?
                {
                    "" => Some((header, ("", ""))),
                    scheme => scheme.eq_ignore_ascii_case("Bearer ").then_some((header, ("Bearer ", ""))),
                };
                KEY_HEADERS.into_iter().filter_map(place).collect()
            }
        }
    }

    /// Puts `value` into `headers`. The error does not quote it.
    pub(crate) fn apply(&self, value: &[u8], headers: &mut HeaderMap) -> Result<(), String> {
        let value = match self {
            Self::Basic { user, .. } => {
                BASE64_STANDARD.encode([user.as_bytes(), b":", value].concat()).into_bytes()
            }
            Self::Formatted { .. } | Self::Swapped { .. } => value.trim_ascii().to_vec(),
        };
        for (header, (before, after)) in self.places(headers) {
            let text = HeaderValue::from_bytes(&[before.as_bytes(), &value, after.as_bytes()].concat());
            let (Ok(name), Ok(mut text)) = (HeaderName::try_from(header), text) else {
                return Err(format!(
                    "the secret {} cannot stand in the header {header}; check that it is one line",
                    self.secret()
                ));
            };
            // HTTP/2 then keeps it out of its compression tables.
            text.set_sensitive(true);
            headers.insert(name, text);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stand_in_is_swapped_only_where_it_is_the_whole_key() {
        let credential = Credential::Swapped { secret: "KEY".to_owned(), stand_in: "fake".to_owned() };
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
