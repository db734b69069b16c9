//! The tokens of browsers, devices, wings and MCP clients. Only the digest of a token's secret is stored.

use std::time::{Duration, UNIX_EPOCH};

use airlock_base::random;
use airlock_remote::portal::credentials::new_token;
use rusqlite::{Connection, OptionalExtension};
use sha2::{Digest, Sha256};
use strum::{EnumString, IntoStaticStr};

use super::error::{DbError, DbResult, NotAllowed};
use crate::wire::TokenInfo;

const DAY_SECONDS: u32 = 24 * 3600;
/// How long an MCP client's access token is valid before the client has to refresh it.
pub const ACCESS_TOKEN_SECONDS: u32 = 3600;
/// The limit for one user and one kind, other than wings. Issuing a token beyond the limit revokes the oldest token.
const MAX_TOKENS_PER_KIND: u32 = 64;
const MAX_LABEL_CHARS: usize = 64;

#[derive(Debug, Clone, Copy, PartialEq, Eq, EnumString, IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum TokenKind {
    Browser,
    /// The token of `airlock login`.
    Device,
    Wing,
    Mcp,
}

impl TokenKind {
    /// Returns `None` for a token that never expires.
    pub fn lifetime_seconds(self) -> Option<u32> {
        match self {
            Self::Browser | Self::Mcp => Some(30 * DAY_SECONDS),
            Self::Device => Some(90 * DAY_SECONDS),
            Self::Wing => None,
        }
    }
}

/// A stored token, without its secret.
#[derive(Debug, Clone)]
pub struct Token {
    pub id: String,
    pub kind: TokenKind,
    /// The token's owner. Only the built-in wing of a shared roost has none.
    pub email: Option<String>,
}

/// The secrets of an MCP client. The refresh token is `FAMILY.RANDOM`, where `FAMILY` is the same after each refresh.
pub struct OAuthTokens {
    pub access_token: String,
    pub refresh_token: String,
}

fn digest(secret: &str) -> [u8; 32] {
    Sha256::digest(secret).into()
}

/// Makes untrusted text safe to display: truncates the text, and replaces everything but printable ASCII with spaces.
pub fn sanitize_label(text: &str) -> String {
    let printable_or_space = |character: char| if character.is_ascii_graphic() { character } else { ' ' };
    text.chars().take(MAX_LABEL_CHARS).map(printable_or_space).collect()
}

/// Stores a token for `secret`, and returns the token's id. Also deletes expired tokens and those beyond the limit.
pub fn issue(
    db: &Connection,
    kind: TokenKind,
    email: Option<&str>,
    label: &str,
    secret: &str,
) -> DbResult<String> {
    let id = hex::encode(random::<6>()?);
    let kind_name: &str = kind.into();
    db.execute(
        "INSERT INTO tokens VALUES (?, ?, ?, ?, ?, unixepoch(), unixepoch() + ?)",
        (&id, digest(secret), kind_name, email, sanitize_label(label), kind.lifetime_seconds()),
    )?;
    db.execute(
        "DELETE FROM tokens WHERE expires <= unixepoch() OR id IN
           (SELECT id FROM tokens WHERE email = ? AND kind = ? AND kind != 'wing'
            ORDER BY rowid DESC LIMIT -1 OFFSET ?)",
        (email, kind_name, MAX_TOKENS_PER_KIND),
    )?;
    Ok(id)
}

/// Returns the token for `secret`, unless the token has expired or is due to be refreshed.
pub fn find_by_secret(db: &Connection, secret: &str) -> DbResult<Option<Token>> {
    let mut query = db.prepare_cached(
        "SELECT id, kind, email FROM tokens LEFT JOIN renewals ON token = id
         WHERE tokens.digest = ? AND coalesce(expires > unixepoch(), 1) AND coalesce(due > unixepoch(), 1)",
    )?;
    let row: Option<(String, String, Option<String>)> =
        query.query_one([digest(secret)], |row| row.try_into()).optional()?;
    let Some((id, kind, email)) = row else { return Ok(None) };
    Ok(kind.parse().ok().map(|kind| Token { id, kind, email }))
}

/// Returns false if the token has been revoked or has expired.
pub fn is_valid(db: &Connection, id: &str) -> DbResult<bool> {
    let mut query =
        db.prepare_cached("SELECT 1 FROM tokens WHERE id = ? AND coalesce(expires > unixepoch(), 1)")?;
    Ok(query.exists([id])?)
}

pub fn require_valid(db: &Connection, id: &str) -> DbResult<()> {
    if !is_valid(db, id)? {
        return Err(DbError::InvalidToken);
    }
    Ok(())
}

/// Returns the user's valid tokens, and marks the token with the id `current_id`.
pub fn list(db: &Connection, email: &str, current_id: &str) -> DbResult<Vec<TokenInfo>> {
    let mut query = db.prepare(
        "SELECT id, kind, label, created, expires FROM tokens
         WHERE email = ? AND coalesce(expires > unixepoch(), 1) ORDER BY rowid",
    )?;
    let mut rows = query.query([email])?;
    let mut tokens = Vec::new();
    while let Some(row) = rows.next()? {
        let (id, kind, label, created, expires): (String, String, String, i64, Option<i64>) =
            row.try_into()?;
        tokens.push(TokenInfo {
            current: id == current_id,
            id,
            kind,
            label,
            created: format_time(created),
            expires: expires.map(format_time),
        });
    }
    Ok(tokens)
}

fn format_time(unix_seconds: i64) -> String {
    let time = UNIX_EPOCH + Duration::from_secs(unix_seconds.unsigned_abs());
    humantime::format_rfc3339_seconds(time).to_string()
}

pub fn revoke(db: &Connection, email: &str, id: &str) -> DbResult<()> {
    if db.execute("DELETE FROM tokens WHERE id = ? AND email = ?", (id, email))? == 0 {
        return Err(NotAllowed::NoSuchToken.into());
    }
    Ok(())
}

pub fn issue_oauth_tokens(db: &Connection, email: &str, label: &str) -> DbResult<OAuthTokens> {
    // The rotation replaces this first secret, so no client ever gets it.
    let id = issue(db, TokenKind::Mcp, Some(email), label, &new_token()?)?;
    let family = new_token()?;
    rotate(db, &id, &family)
}

/// Exchanges a refresh token for new tokens, or returns `None` if the refresh token is not valid.
///
/// A refresh token works once. If a used refresh token is presented again, two parties hold secrets of the same family,
/// so the token is revoked for both. The token is also revoked if `is_allowed` rejects its owner's email address.
pub fn refresh(
    db: &Connection,
    refresh_token: &str,
    is_allowed: impl Fn(&str) -> bool,
) -> DbResult<Option<OAuthTokens>> {
    let family = refresh_token.split('.').next().unwrap_or_default();
    let mut query = db.prepare(
        "SELECT id, email, renewals.digest = ? FROM renewals JOIN tokens ON token = id
         WHERE family = ? AND expires > unixepoch()",
    )?;
    let row: Option<(String, String, bool)> =
        query.query_one((digest(refresh_token), digest(family)), |row| row.try_into()).optional()?;
    let Some((id, email, is_latest)) = row else { return Ok(None) };
    if is_latest && is_allowed(&email) {
        return rotate(db, &id, family).map(Some);
    }
    revoke(db, &email, &id)?;
    Ok(None)
}

/// Replaces both secrets of an MCP client's token.
fn rotate(db: &Connection, id: &str, family: &str) -> DbResult<OAuthTokens> {
    let access_token = new_token()?;
    let refresh_token = format!("{family}.{}", new_token()?);
    db.execute("UPDATE tokens SET digest = ? WHERE id = ?", (digest(&access_token), id))?;
    db.execute(
        "REPLACE INTO renewals VALUES (?, ?, ?, unixepoch() + ?)",
        (id, digest(family), digest(&refresh_token), ACCESS_TOKEN_SECONDS),
    )?;
    Ok(OAuthTokens { access_token, refresh_token })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::server::db::migrations::in_memory_db;

    fn is_accepted(db: &Connection, secret: &str) -> bool {
        find_by_secret(db, secret).unwrap().is_some()
    }

    #[test]
    fn the_oldest_token_beyond_the_limit_is_revoked_unless_it_is_a_wings() {
        let db = in_memory_db();
        for kind in [TokenKind::Device, TokenKind::Wing] {
            for number in 0..=MAX_TOKENS_PER_KIND {
                issue(&db, kind, Some("a@a"), "", &format!("{kind:?}{number}")).unwrap();
            }
        }
        assert!(!is_accepted(&db, "Device0"));
        assert!(is_accepted(&db, "Device1"));
        assert!(is_accepted(&db, "Wing0"));
    }

    #[test]
    fn an_access_token_must_be_refreshed_when_it_is_due() {
        let db = in_memory_db();
        let first = issue_oauth_tokens(&db, "a@a", "").unwrap();
        assert!(is_accepted(&db, &first.access_token));
        assert!(!is_accepted(&db, &first.refresh_token));

        db.execute("UPDATE renewals SET due = due - ?", [ACCESS_TOKEN_SECONDS]).unwrap();
        assert!(!is_accepted(&db, &first.access_token));
        let second = refresh(&db, &first.refresh_token, |_| true).unwrap().unwrap();
        assert!(is_accepted(&db, &second.access_token));
    }

    #[test]
    fn every_token_but_a_wings_expires() {
        let db = in_memory_db();
        issue(&db, TokenKind::Device, Some("a@a"), "", "device").unwrap();
        issue(&db, TokenKind::Wing, Some("a@a"), "", "wing").unwrap();
        let mcp = issue_oauth_tokens(&db, "a@a", "").unwrap();

        db.execute("UPDATE tokens SET expires = expires - ?", [90 * DAY_SECONDS]).unwrap();
        assert!(!is_accepted(&db, "device"));
        assert!(!is_accepted(&db, &mcp.access_token));
        assert!(refresh(&db, &mcp.refresh_token, |_| true).unwrap().is_none());
        assert!(is_accepted(&db, "wing"));
    }
}
