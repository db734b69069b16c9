//! Organisations and their members. Every organisation has at least one owner.

use rusqlite::Connection;

use super::error::{DbResult, NotAllowed};
use crate::wire::OrgInfo;

const MAX_ORGS_PER_FOUNDER: u32 = 32;
const MAX_MEMBERS: u32 = 2000;

pub fn require_owner(db: &Connection, org: &str, email: &str) -> DbResult<()> {
    if !db.prepare("SELECT 1 FROM joined WHERE org = ? AND email = ? AND is_owner")?.exists((org, email))? {
        return Err(NotAllowed::NotOrgOwner.into());
    }
    Ok(())
}

pub fn create(db: &Connection, org: &str, founder: &str) -> DbResult<()> {
    let org_count: u32 =
        db.query_one("SELECT count(*) FROM orgs WHERE founder = ?", [founder], |row| row.get(0))?;
    if org_count >= MAX_ORGS_PER_FOUNDER {
        return Err(NotAllowed::TooManyOrgs { max: MAX_ORGS_PER_FOUNDER }.into());
    }
    if db.execute("INSERT OR IGNORE INTO orgs VALUES (?, ?)", (org, founder))? == 0 {
        return Err(NotAllowed::OrgNameTaken(org.to_owned()).into());
    }
    db.execute("INSERT INTO members VALUES (?, ?, 1, 1)", (org, founder))?;
    Ok(())
}

/// Accepts an invitation.
pub fn join(db: &Connection, org: &str, email: &str) -> DbResult<()> {
    if db.execute("UPDATE members SET has_joined = 1 WHERE org = ? AND email = ?", (org, email))? == 0 {
        return Err(NotAllowed::NotInvited.into());
    }
    Ok(())
}

pub fn delete(db: &Connection, org: &str) -> DbResult<()> {
    db.execute("DELETE FROM orgs WHERE name = ?", [org])?;
    Ok(())
}

/// Invites a user, or changes the user's role.
pub fn set_member(db: &Connection, org: &str, email: &str, is_owner: bool) -> DbResult<()> {
    db.execute(
        "INSERT INTO members VALUES (?1, ?2, ?3, 0) ON CONFLICT DO UPDATE SET is_owner = ?3",
        (org, email, is_owner),
    )?;
    validate_members(db, org)
}

/// Also removes the user's wings from the organisation. They do not return if the user joins again.
pub fn remove_member(db: &Connection, org: &str, email: &str) -> DbResult<()> {
    if db.execute("DELETE FROM members WHERE org = ? AND email = ?", (org, email))? == 0 {
        return Err(NotAllowed::NotOrgMember(email.to_owned()).into());
    }
    db.execute(
        "UPDATE wings SET org = NULL WHERE org = ? AND token IN (SELECT id FROM tokens WHERE email = ?)",
        (org, email),
    )?;
    validate_members(db, org)
}

/// Runs after a change to the members. An error rolls the change back.
fn validate_members(db: &Connection, org: &str) -> DbResult<()> {
    let (member_count, owner_count): (u32, u32) = db.query_one(
        "SELECT count(*), count(*) FILTER (WHERE is_owner AND has_joined) FROM members WHERE org = ?",
        [org],
        |row| row.try_into(),
    )?;
    if owner_count == 0 {
        return Err(NotAllowed::LastOrgOwner.into());
    }
    if member_count > MAX_MEMBERS {
        return Err(NotAllowed::TooManyMembers { max: MAX_MEMBERS }.into());
    }
    Ok(())
}

/// Returns the organisations that the user has joined or is invited to.
pub fn list(db: &Connection, email: &str) -> DbResult<Vec<OrgInfo>> {
    let mut query = db.prepare(
        "SELECT * FROM members WHERE org IN (SELECT org FROM members WHERE email = ?) ORDER BY org, email",
    )?;
    let mut rows = query.query([email])?;
    let mut orgs: Vec<OrgInfo> = Vec::new();
    while let Some(row) = rows.next()? {
        let (name, member, is_owner, has_joined): (String, String, bool, bool) = row.try_into()?;
        let mut org = match orgs.pop_if(|org| org.name == name) {
            Some(org) => org,
            None => OrgInfo { name, owners: Vec::new(), members: Vec::new(), invited: Vec::new() },
        };
        if !has_joined {
            org.invited.push(member);
        } else if is_owner {
            org.owners.push(member);
        } else {
            org.members.push(member);
        }
        orgs.push(org);
    }
    Ok(orgs)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::server::db::DbError;
    use crate::server::db::migrations::in_memory_db;

    #[test]
    fn an_organisation_counts_against_its_founder_until_it_is_deleted() {
        let db = in_memory_db();
        for number in 0..MAX_ORGS_PER_FOUNDER {
            create(&db, &number.to_string(), "a@a").unwrap();
        }
        set_member(&db, "0", "b@b", true).unwrap();
        join(&db, "0", "b@b").unwrap();
        remove_member(&db, "0", "a@a").unwrap();
        assert!(matches!(create(&db, "more", "a@a"), Err(DbError::Rejected(NotAllowed::TooManyOrgs { .. }))));
        create(&db, "other", "b@b").unwrap();
        delete(&db, "0").unwrap();
        create(&db, "more", "a@a").unwrap();
    }

    #[test]
    fn the_list_groups_users_by_organisation_and_role() {
        let db = in_memory_db();
        create(&db, "acme", "a@a").unwrap();
        create(&db, "other", "a@a").unwrap();
        set_member(&db, "acme", "b@b", false).unwrap();
        join(&db, "acme", "b@b").unwrap();
        set_member(&db, "acme", "c@c", true).unwrap();
        let expected = serde_json::json!([
            {"name": "acme", "owners": ["a@a"], "members": ["b@b"], "invited": ["c@c"]},
            {"name": "other", "owners": ["a@a"], "members": [], "invited": []},
        ]);
        assert_eq!(serde_json::json!(list(&db, "a@a").unwrap()), expected);
    }
}
