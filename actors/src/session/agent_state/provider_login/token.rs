//! A real token, and the placeholder that a session gets for it.
//!
//! A placeholder names the token's role and a hash of the token, so it changes whenever the token does, and is the same
//! in every session. Agents read the claims of a JSON Web Token, so its placeholder takes the place of only the
//! signature, without which no server accepts the token.

use airlock_base::Secret;
use airlock_policy::spec::{FieldRole, PLACEHOLDER_PREFIX};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use serde_json::Value;
use sha2::{Digest, Sha256};

/// Follows [`PLACEHOLDER_PREFIX`] in a placeholder.
const LOGIN_MARKER: &str = "login-";
const DIGEST_BYTES: usize = 16;

/// Identifies a token without revealing it.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct TokenId(String);

impl TokenId {
    /// The id of `text`, which is a real token or its placeholder.
    pub fn of(text: &str) -> Self {
        match parse_placeholder(text) {
            Some((_, id)) => id,
            None => Self::of_real(text),
        }
    }

    fn of_real(text: &str) -> Self {
        Self(hex::encode(&Sha256::digest(text)[..DIGEST_BYTES]))
    }
}

#[derive(Clone)]
pub struct Token {
    pub role: FieldRole,
    pub id: TokenId,
    value: Secret,
}

impl Token {
    pub fn new(role: FieldRole, text: &str) -> Self {
        Self { role, id: TokenId::of_real(text), value: Secret::new(text.as_bytes()) }
    }

    pub fn expose(&self) -> &str {
        str::from_utf8(self.value.expose()).unwrap_or_default()
    }

    pub fn placeholder(&self) -> String {
        let name = format!("{PLACEHOLDER_PREFIX}{LOGIN_MARKER}{}-{}", <&str>::from(self.role), self.id.0);
        // The claims of any other credential may be secret themselves.
        let has_public_claims = matches!(self.role, FieldRole::AccessToken | FieldRole::IdToken);
        match self.expose().rsplit_once('.').filter(|_| has_public_claims && self.claims().is_some()) {
            Some((header_and_claims, _)) => format!("{header_and_claims}.{name}"),
            None => name,
        }
    }

    /// The claims, if the token is a signed JSON Web Token. The signature is not checked.
    pub fn claims(&self) -> Option<Value> {
        let [_, claims, signature] = self.expose().split('.').collect::<Vec<_>>()[..] else { return None };
        let claims = BASE64_URL_SAFE_NO_PAD.decode(claims.trim_end_matches('=')).ok()?;
        serde_json::from_slice(&claims)
            .ok()
            .filter(|claims: &Value| claims.is_object() && !signature.is_empty())
    }
}

/// The role and the id that `text` names, if it is a placeholder.
pub fn parse_placeholder(text: &str) -> Option<(FieldRole, TokenId)> {
    let name = text.rsplit('.').next()?.strip_prefix(PLACEHOLDER_PREFIX)?.strip_prefix(LOGIN_MARKER)?;
    let (role, id) = name.split_once('-')?;
    Some((role.parse().ok()?, TokenId(id.to_owned())))
}

/// Whether a value with this name is likely to be a credential.
pub fn names_credential(name: &str) -> bool {
    ["token", "key", "secret"].iter().any(|ending| name.to_ascii_lowercase().ends_with(ending))
}

/// Whether `text` contains a placeholder that is not for a login's token.
pub fn has_other_placeholder(text: &str) -> bool {
    text.split(PLACEHOLDER_PREFIX).skip(1).any(|rest| !rest.starts_with(LOGIN_MARKER))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_placeholder_keeps_only_the_claims_of_a_signed_access_or_id_token() {
        let claims = BASE64_URL_SAFE_NO_PAD.encode(r#"{"sub": "me"}"#);
        let (signed, unsigned) = (format!("e30.{claims}.SECRET"), format!("e30.{claims}."));
        for (role, text, keeps_claims) in [
            (FieldRole::IdToken, signed.as_str(), true),
            (FieldRole::AccessToken, &signed, true),
            (FieldRole::RefreshToken, &signed, false),
            (FieldRole::AccessToken, &unsigned, false),
            (FieldRole::AccessToken, "ya29.SECRET.SECRET", false),
        ] {
            let token = Token::new(role, text);
            let placeholder = token.placeholder();
            assert_eq!(
                (placeholder.contains(&claims), placeholder.contains("SECRET")),
                (keeps_claims, false)
            );
            assert_eq!(parse_placeholder(&placeholder), Some((role, token.id.clone())));
            assert_eq!([TokenId::of(text), TokenId::of(&placeholder)], [token.id.clone(), token.id]);
        }
    }
}
