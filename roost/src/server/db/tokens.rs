//! Tokens, of which only digests are kept.

use std::time::{Duration, UNIX_EPOCH};

use airlock_base::random;
use airlock_remote::portal::entry::new_token;
use rusqlite::{Connection, OptionalExtension};
use sha2::{Digest, Sha256};

use crate::server::refusal::{Answer, absent};
use crate::wire::TokenRow;

const DAY: u32 = 24 * 3600;
/// How long an MCP client's token opens anything before it has to be renewed.
pub const RENEWAL_SECONDS: u32 = 3600;
/// Of one kind but a wing's, for one person. Past it, the oldest is revoked.
const MOST: u32 = 64;
const LONGEST_LABEL: usize = 64;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Browser,
    Device,
    Wing,
    Mcp,
}

impl Kind {
    const ALL: [Self; 4] = [Self::Browser, Self::Device, Self::Wing, Self::Mcp];

    fn name(self) -> &'static str {
        match self {
            Self::Browser => "browser",
            Self::Device => "device",
            Self::Wing => "wing",
            Self::Mcp => "mcp",
        }
    }

    pub fn lifetime_seconds(self) -> Option<u32> {
        match self {
            Self::Browser | Self::Mcp => Some(30 * DAY),
            Self::Device => Some(90 * DAY),
            Self::Wing => None,
        }
    }
}

#[derive(Debug, Clone)]
pub struct Token {
    pub id: String,
    pub kind: Kind,
    pub email: Option<String>,
}

fn digest(secret: &str) -> [u8; 32] {
    Sha256::digest(secret).into()
}

/// A stranger's words, fit to be shown.
pub fn plain(label: &str) -> String {
    label
        .chars()
        .take(LONGEST_LABEL)
        .map(|letter| if letter.is_ascii_graphic() { letter } else { ' ' })
        .collect()
}

/// Returns its id.
pub fn issue(db: &Connection, kind: Kind, email: Option<&str>, label: &str, secret: &str) -> Answer<String> {
    let id = hex::encode(random::<6>()?);
    db.execute(
        "INSERT INTO tokens VALUES (?, ?, ?, ?, ?, unixepoch(), unixepoch() + ?)",
        (&id, digest(secret), kind.name(), email, plain(label), kind.lifetime_seconds()),
    )?;
    db.execute(
        "DELETE FROM tokens WHERE expires <= unixepoch() OR id IN
           (SELECT id FROM tokens WHERE email = ? AND kind = ? AND kind != 'wing' ORDER BY rowid DESC LIMIT -1 OFFSET ?)",
        (email, kind.name(), MOST),
    )?;
    Ok(id)
}

pub fn find(db: &Connection, secret: &str) -> Answer<Option<Token>> {
    let mut query = db.prepare_cached(
        "SELECT id, kind, email FROM tokens LEFT JOIN renewals ON token = id
         WHERE tokens.digest = ? AND coalesce(expires > unixepoch(), 1) AND coalesce(due > unixepoch(), 1)",
    )?;
    let found = query
        .query_one([digest(secret)], |row| <(String, String, Option<String>)>::try_from(row))
        .optional()?;
    Ok(found.and_then(|(id, kind, email)| {
        Some(Token { id, kind: Kind::ALL.into_iter().find(|known| known.name() == kind)?, email })
    }))
}

pub fn is_live(db: &Connection, id: &str) -> Answer<bool> {
    Ok(db
        .prepare_cached("SELECT 1 FROM tokens WHERE id = ? AND coalesce(expires > unixepoch(), 1)")?
        .exists([id])?)
}

pub fn list(db: &Connection, email: &str, current: &str) -> Answer<Vec<TokenRow>> {
    let date = |seconds: i64| {
        humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_secs(seconds.unsigned_abs()))
            .to_string()
    };
    let mut query = db.prepare(
        "SELECT id, kind, label, created, expires FROM tokens WHERE email = ? AND coalesce(expires > unixepoch(), 1) ORDER BY rowid",
    )?;
    let rows = query.query_map([email], |row| {
        let (id, kind, label, created, expires): (String, _, _, _, Option<i64>) = row.try_into()?;
        Ok(TokenRow {
            current: id == current,
            id,
            kind,
            label,
            created: date(created),
            expires: expires.map(date),
        })
    })?;
    Ok(rows.collect::<Result<_, _>>()?)
}

pub fn revoke(db: &Connection, email: &str, id: &str) -> Answer<()> {
    let removed = db.execute("DELETE FROM tokens WHERE id = ? AND email = ?", (id, email))?;
    (removed > 0)
        .then_some(())
        .ok_or_else(|| absent("you have no such token; `airlock token list` shows them"))
}

/// What an MCP client holds.
pub struct Pair {
    pub access: String,
    pub refresh: String,
}

pub fn issue_pair(db: &Connection, email: &str, label: &str) -> Answer<Pair> {
    rotate(db, &issue(db, Kind::Mcp, Some(email), label, &new_token()?)?, &new_token()?)
}

/// A refresh token works once. If an old one comes back, two parties hold the family, and both lose it.
pub fn renew(db: &Connection, refresh: &str, allows: impl Fn(&str) -> bool) -> Answer<Option<Pair>> {
    let family = refresh.split('.').next().unwrap_or_default();
    let query = "SELECT id, email, renewals.digest = ? FROM renewals JOIN tokens ON token = id WHERE family = ? AND expires > unixepoch()";
    let found =
        db.query_one(query, (digest(refresh), digest(family)), |row| <(String, String, bool)>::try_from(row));
    match found.optional()? {
        Some((id, email, true)) if allows(&email) => rotate(db, &id, family).map(Some),
        Some((id, email, _)) => revoke(db, &email, &id).map(|()| None),
        None => Ok(None),
    }
}

fn rotate(db: &Connection, id: &str, family: &str) -> Answer<Pair> {
    let (access, refresh) = (new_token()?, format!("{family}.{}", new_token()?));
    db.execute("UPDATE tokens SET digest = ? WHERE id = ?", (digest(&access), id))?;
    db.execute(
        "REPLACE INTO renewals VALUES (?, ?, ?, unixepoch() + ?)",
        (id, digest(family), digest(&refresh), RENEWAL_SECONDS),
    )?;
    Ok(Pair { access, refresh })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_ends_when_it_expires_is_due_or_is_the_oldest_of_too_many() {
        let db = crate::server::db::in_memory();
        let opens = |secret: &str| find(&db, secret).unwrap().is_some();
        for (kind, number) in [Kind::Device, Kind::Wing]
            .into_iter()
            .flat_map(|kind| (0..=MOST).map(move |number| (kind, number)))
        {
            issue(&db, kind, Some("a@a"), "", &format!("{kind:?}{number}")).unwrap();
        }
        assert_eq!(["Device0", "Device1", "Wing0"].map(opens), [false, true, true]);
        let pair = issue_pair(&db, "a@a", "").unwrap();
        assert!(opens(&pair.access) && !opens(&pair.refresh));
        db.execute("UPDATE renewals SET due = due - ?", [RENEWAL_SECONDS]).unwrap();
        assert!(!opens(&pair.access));
        let pair = renew(&db, &pair.refresh, |_| true).unwrap().unwrap();
        assert!(opens(&pair.access));
        db.execute("UPDATE tokens SET expires = expires - ?", [90 * DAY]).unwrap();
        assert_eq!([&pair.access, "Device1", "Wing0"].map(opens), [false, false, true]);
        assert!(renew(&db, &pair.refresh, |_| true).unwrap().is_none());
    }
}
