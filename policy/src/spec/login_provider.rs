//! How an agent logs in to its provider, and where it keeps the tokens.
//!
//! A stand-in's manifest stores a [`LoginProviderSpec`], so its serialized names must not change.

use std::ffi::OsString;

use airlock_base::Secret;
use serde::{Deserialize, Serialize};
use strum::{EnumString, IntoStaticStr, VariantNames};

use crate::settings_file::KeyPath;

/// The name of the program, in a session, that asks the daemon to open a login page.
pub const BROWSER_PROGRAM: &str = "xdg-open";

/// An agent's login to its own provider.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct LoginProviderSpec {
    /// Whether the session gets placeholders for the tokens.
    pub is_routed: bool,
    /// The endpoint that issues and renews tokens.
    pub token_url: LoginUrl,
    /// The endpoint that revokes a token.
    pub revoke_url: Option<LoginUrl>,
    /// The endpoint that issues an API key to the bearer of an access token.
    pub key_url: Option<LoginUrl>,
    /// Where the agent stores the login. The first field's file holds the tokens.
    pub fields: Vec<LoginField>,
    /// For each field with the role [`FieldRole::Account`], a JSON Pointer to its value in a response from `token_url`.
    /// In that response, `id_token` counts as an object with the token's claims.
    pub account_from: Vec<String>,
}

/// An `https://` URL on the default port.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LoginUrl {
    /// The host's name.
    pub host: String,
    /// The path.
    pub path: String,
    /// The parameters that a request must have.
    pub query: Vec<(String, String)>,
}

/// One value of a login, in a login file or a settings file.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct LoginField {
    /// The file's name in the state folder.
    pub file: String,
    /// The value's position in the file.
    pub keys: KeyPath,
    /// What the value is.
    pub role: FieldRole,
}

/// What a value of a login is. The names of the three tokens are those of OAuth.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, EnumString, IntoStaticStr, VariantNames,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum FieldRole {
    /// The token that requests carry.
    AccessToken,
    /// The token that renews the others.
    RefreshToken,
    /// The token that names the user.
    IdToken,
    /// A key that requests carry, and that is not renewed.
    ApiKey,
    /// A credential that the proxy cannot add to requests.
    OtherSecret,
    /// When the access token expires, in milliseconds since 1970.
    ExpiresAt,
    /// When the tokens were last renewed, as in RFC 3339.
    RenewedAt,
    /// A value that identifies the account.
    Account,
}

impl FieldRole {
    /// Whether the value is a credential.
    pub fn is_secret(self) -> bool {
        !matches!(self, Self::ExpiresAt | Self::RenewedAt | Self::Account)
    }
}

/// How the daemon opens a login page for a session.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct BrowserSpec {
    /// The program that opens a URL on the host.
    pub program: OsString,
    /// The launcher's variables, any of which may be a credential.
    pub env: Vec<(OsString, Secret)>,
    /// The only pages that may be opened.
    pub pages: Vec<LoginUrl>,
}
