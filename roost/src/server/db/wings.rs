//! The directory: the enrolled wings, and which users may use each wing.

use airlock_control::uplink::{HostedRelay, RoleClaim};
use airlock_remote::portal::credentials::new_token;
use rusqlite::{Connection, OptionalExtension, Row};

use super::error::{DbResult, NotAllowed};
use super::tokens::{self, TokenKind};
use crate::wire::{EnrollRequest, WingInfo};

const MAX_WINGS_PER_USER: u32 = 2000;

pub struct Wing {
    /// The id of the wing's token. A wing that is enrolled later under the same name has another id.
    pub id: String,
    /// `info.online` is always false, because the database does not know which wings are connected.
    pub info: WingInfo,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum WingKind {
    Remote,
    /// The wing of `airlock roost start --wing`.
    BuiltIn,
}

/// Adds a wing to the directory, and returns the secret of its token. This replaces an earlier enrolment that has the
/// same owner, name and key.
pub fn enroll(
    db: &Connection,
    owner: Option<&str>,
    request: &EnrollRequest,
    kind: WingKind,
) -> DbResult<String> {
    let EnrollRequest { name, org, key } = request;
    db.execute(
        "DELETE FROM tokens WHERE email IS ? AND id IN (SELECT token FROM wings WHERE name = ? AND key = ?)",
        (owner, name, key),
    )?;
    if db.prepare("SELECT 1 FROM wings WHERE name = ?")?.exists([name])? {
        return Err(NotAllowed::WingNameTaken(name.clone()).into());
    }
    let wing_count: u32 =
        db.query_one("SELECT count(*) FROM tokens WHERE email = ? AND kind = 'wing'", [owner], |row| {
            row.get(0)
        })?;
    if wing_count >= MAX_WINGS_PER_USER {
        return Err(NotAllowed::TooManyWings { max: MAX_WINGS_PER_USER }.into());
    }
    let secret = new_token()?;
    let id = tokens::issue(db, TokenKind::Wing, owner, name, &secret)?;
    db.execute(
        "INSERT INTO wings (name, token, org, key, is_built_in) VALUES (?, ?, ?, ?, ?)",
        (name, id, org, key, kind == WingKind::BuiltIn),
    )?;
    Ok(secret)
}

/// Deletes the wing's token, which deletes the wing too.
pub fn remove(db: &Connection, owner: &str, name: &str) -> DbResult<()> {
    let id: Option<String> =
        db.query_one("SELECT token FROM wings WHERE name = ?", [name], |row| row.get(0)).optional()?;
    if db.execute("DELETE FROM tokens WHERE email = ? AND id = ?", (owner, id))? == 0 {
        return Err(NotAllowed::NotWingOwner.into());
    }
    Ok(())
}

/// Removes the built-in wing of an earlier run of the roost.
pub fn remove_built_in(db: &Connection) -> DbResult<()> {
    db.execute("DELETE FROM tokens WHERE id IN (SELECT token FROM wings WHERE is_built_in)", [])?;
    Ok(())
}

/// Stores the fingerprint and the `hosted_relay` setting that a wing reported when it connected. Returns the wing's
/// name.
pub fn record_hello(
    db: &Connection,
    id: &str,
    fingerprint: &str,
    hosted_relay: HostedRelay,
) -> DbResult<String> {
    db.execute(
        "UPDATE wings SET key = ?1, relays = ?2 WHERE token = ?3 AND (key, relays) != (?1, ?2)",
        (fingerprint, hosted_relay == HostedRelay::Allow, id),
    )?;
    Ok(db.query_one("SELECT name FROM wings WHERE token = ?", [id], |row| row.get(0))?)
}

/// Returns the wings that the user may use: the user's own wings, those of the user's organisations, and a built-in
/// wing with no owner. With `name`, returns only the wing of that name.
pub fn usable_by(db: &Connection, email: &str, name: Option<&str>) -> DbResult<Vec<Wing>> {
    let name_condition = if name.is_some() { "name = ?2" } else { "?2 IS NULL" };
    let mut query = db.prepare_cached(&format!(
        "SELECT id, name, tokens.email, wings.org, key, relays, joined.is_owner
         FROM wings JOIN tokens ON token = id
         LEFT JOIN joined ON joined.org = wings.org AND joined.email = ?1
         WHERE (tokens.email = ?1 OR tokens.email IS NULL OR joined.email IS NOT NULL) AND {name_condition}
         ORDER BY name"
    ))?;
    let wings = query.query_map((email, name), |row| wing_from_row(row, email))?;
    Ok(wings.collect::<Result<_, _>>()?)
}

fn wing_from_row(row: &Row<'_>, email: &str) -> rusqlite::Result<Wing> {
    let owner: Option<String> = row.get("email")?;
    // This is `None` if the user has not joined the wing's organisation, or if the wing has none.
    let is_org_owner: Option<bool> = row.get("is_owner")?;
    let role = if owner.as_deref() == Some(email) || is_org_owner == Some(true) {
        RoleClaim::Owner
    } else if is_org_owner.is_some() {
        RoleClaim::Member
    } else {
        RoleClaim::None
    };
    let info = WingInfo {
        name: row.get("name")?,
        online: false,
        owner,
        org: row.get("org")?,
        role,
        hosted_relay: if row.get("relays")? { HostedRelay::Allow } else { HostedRelay::Deny },
        key: row.get("key")?,
    };
    Ok(Wing { id: row.get("id")?, info })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::server::db::migrations::in_memory_db;
    use crate::server::db::orgs;

    #[test]
    fn a_shared_wing_is_usable_only_by_its_owner_and_by_members_who_have_joined() {
        let db = in_memory_db();
        orgs::create(&db, "acme", "a@a").unwrap();
        let request = EnrollRequest { name: "alpha".into(), org: Some("acme".into()), key: "k".into() };
        enroll(&db, Some("a@a"), &request, WingKind::Remote).unwrap();
        let role = |email| usable_by(&db, email, Some("alpha")).unwrap().pop().map(|wing| wing.info.role);

        orgs::set_member(&db, "acme", "b@b", false).unwrap();
        assert_eq!(["a@a", "b@b"].map(role), [Some(RoleClaim::Owner), None]);
        orgs::join(&db, "acme", "b@b").unwrap();
        assert_eq!(role("b@b"), Some(RoleClaim::Member));
        orgs::set_member(&db, "acme", "b@b", true).unwrap();
        assert_eq!(role("b@b"), Some(RoleClaim::Owner));
    }
}
