//! The directory: which wings there are, and who may use each.

use airlock_control::uplink::{Claim, HostedRelay};
use airlock_remote::portal::entry::new_token;
use rusqlite::{Connection, OptionalExtension};

use super::tokens::{self, Kind};
use crate::server::refusal::{Answer, absent, conflict};
use crate::wire::{Application, Hello, Listing};

const MOST_EACH: u32 = 2000;

pub struct Wing {
    /// The id of its token, which a later wing of the same name does not have.
    pub id: String,
    pub listing: Listing,
}

/// Returns the wing's token.
pub fn enrol(
    db: &Connection,
    owner: Option<&str>,
    Application { name, org, key }: &Application,
    is_built_in: bool,
) -> Answer<String> {
    db.execute(
        "DELETE FROM tokens WHERE email IS ? AND id IN (SELECT token FROM wings WHERE name = ? AND key = ?)",
        (owner, name, key),
    )?;
    if db.prepare("SELECT 1 FROM wings WHERE name = ?")?.exists([name])? {
        return Err(conflict(format!(
            "the name {name} is taken; choose another or, if it is yours, run `airlock wing unenroll {name}`"
        )));
    }
    if db.query_one(
        "SELECT count(*) >= ? FROM tokens WHERE email = ? AND kind = 'wing'",
        (MOST_EACH, owner),
        |row| row.get(0),
    )? {
        return Err(conflict(format!("you have {MOST_EACH} wings; unenrol one first")));
    }
    let token = new_token()?;
    let id = tokens::issue(db, Kind::Wing, owner, name, &token)?;
    db.execute(
        "INSERT INTO wings (name, token, org, key, is_built_in) VALUES (?, ?, ?, ?, ?)",
        (name, id, org, key, is_built_in),
    )?;
    Ok(token)
}

pub fn remove(db: &Connection, owner: &str, name: &str) -> Answer<()> {
    let id: Option<String> =
        db.query_one("SELECT token FROM wings WHERE name = ?", [name], |row| row.get(0)).optional()?;
    let removed = db.execute("DELETE FROM tokens WHERE email = ? AND id = ?", (owner, id))?;
    (removed > 0)
        .then_some(())
        .ok_or_else(|| absent("you have enrolled no wing of that name; `airlock wing list` shows them"))
}

pub fn remove_built_in(db: &Connection) -> Answer<()> {
    Ok(db
        .execute("DELETE FROM tokens WHERE id IN (SELECT token FROM wings WHERE is_built_in)", [])
        .map(drop)?)
}

/// Notes what a wing says of itself, and returns its name.
pub fn greet(db: &Connection, id: &str, Hello { key, hosted_relay, .. }: &Hello) -> Answer<String> {
    let relays = *hosted_relay == HostedRelay::Allow;
    db.execute(
        "UPDATE wings SET key = ?1, relays = ?2 WHERE token = ?3 AND (key, relays) != (?1, ?2)",
        (key, relays, id),
    )?;
    Ok(db.query_one("SELECT name FROM wings WHERE token = ?", [id], |row| row.get(0))?)
}

/// Those that `email` may use, or the one of them with this name.
pub fn usable(db: &Connection, email: &str, name: Option<&str>) -> Answer<Vec<Wing>> {
    let mut query = db.prepare_cached(&format!(
        "SELECT id, name, tokens.email, wings.org, key, relays, joined.is_owner
         FROM wings JOIN tokens ON token = id
         LEFT JOIN joined ON joined.org = wings.org AND joined.email = ?1
         WHERE (tokens.email = ?1 OR tokens.email IS NULL OR joined.email IS NOT NULL) AND {} ORDER BY name",
        if name.is_some() { "name = ?2" } else { "?2 IS NULL" }
    ))?;
    let wings = query.query_map((email, name), |row| {
        let (id, name, owner, org, key, relays, is_owner): (_, _, Option<String>, _, _, bool, Option<bool>) =
            row.try_into()?;
        let role = match is_owner {
            _ if owner.as_deref() == Some(email) => Claim::Owner,
            Some(true) => Claim::Owner,
            Some(false) => Claim::Member,
            None => Claim::None,
        };
        let hosted_relay = if relays { HostedRelay::Allow } else { HostedRelay::Deny };
        Ok(Wing { id, listing: Listing { name, online: false, owner, org, role, hosted_relay, key } })
    })?;
    Ok(wings.collect::<Result<_, _>>()?)
}
