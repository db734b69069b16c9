//! A stored credential, in the form in which a route sends it.

use airlock_base::Secret;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use crate::spec::MIN_SECRET_LEN;

/// A user name of this length, with no real password, is itself a token.
const MIN_TOKEN_AS_USER_LEN: usize = 20;

/// A credential, and where it was found.
pub struct StoredCredential {
    /// The credential.
    pub login: Login,
    /// The file, the variable or the program that has the credential, for messages.
    pub place: String,
    /// The variable that the settings take the credential from. Some tools fail if it is not set.
    pub variable: Option<String>,
}

impl StoredCredential {
    pub(super) fn new(login: Login, place: impl Into<String>) -> Self {
        Self { login, place: place.into(), variable: None }
    }
}

/// What identifies the user to a server.
pub struct Login {
    /// The value of the `Authorization` header.
    pub header: Secret,
    /// The token or the password inside the header, if it is long enough to be redacted.
    pub token: Option<Secret>,
}

impl Login {
    pub(super) fn bearer(token: &str) -> Option<Self> {
        Self::new(&format!("Bearer {token}"), token)
    }

    /// Cargo's tokens are sent as they are.
    pub(super) fn whole_header(header: &str) -> Option<Self> {
        Self::new(header, header.rsplit(' ').next().unwrap_or(header))
    }

    pub(super) fn basic(user: &str, password: &str) -> Option<Self> {
        let is_user_token = password.is_empty()
            || password == "x-oauth-basic"
            || (password.len() < MIN_SECRET_LEN && user.len() >= MIN_TOKEN_AS_USER_LEN);
        if password.is_empty() && user.len() < MIN_TOKEN_AS_USER_LEN {
            return None;
        }
        let header = format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}")));
        Self::new(&header, if is_user_token { user } else { password })
    }

    /// Decodes `USER:PASSWORD` from Base64.
    pub(super) fn encoded_basic(encoded: &str) -> Option<Self> {
        let decoded = decode_base64(encoded)?;
        let (user, password) = decoded.split_once(':')?;
        Self::basic(user, password)
    }

    fn new(header: &str, token: &str) -> Option<Self> {
        let is_usable = !token.is_empty()
            && header.len() >= MIN_SECRET_LEN
            && !format!("{header}{token}").contains(char::is_control);
        is_usable.then(|| Self {
            header: Secret::new(header.as_bytes()),
            token: (token.trim().len() >= MIN_SECRET_LEN).then(|| Secret::new(token.as_bytes())),
        })
    }
}

pub(super) fn decode_base64(text: &str) -> Option<String> {
    String::from_utf8(BASE64_STANDARD.decode(text).ok()?).ok()
}
