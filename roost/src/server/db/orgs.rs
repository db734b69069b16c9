//! Organisations. Each always has an owner.

use rusqlite::Connection;

use crate::server::refusal::{Answer, absent, conflict, forbidden};
use crate::wire::OrgRow;

const MOST_OWNED: u32 = 32;
const MOST_MEMBERS: u32 = 2000;

pub fn require_owner(db: &Connection, org: &str, email: &str) -> Answer<()> {
    let is_owner =
        db.prepare("SELECT 1 FROM members WHERE org = ? AND email = ? AND is_owner")?.exists((org, email))?;
    is_owner.then_some(()).ok_or_else(|| {
        forbidden("only an owner of that organisation may do this; `airlock org list` shows yours")
    })
}

pub fn create(db: &Connection, org: &str, founder: &str) -> Answer<()> {
    if db.query_one(
        "SELECT count(*) >= ? FROM members WHERE email = ? AND is_owner",
        (MOST_OWNED, founder),
        |row| row.get(0),
    )? {
        return Err(conflict(format!("you own {MOST_OWNED} organisations; delete or leave one first")));
    }
    if db.execute("INSERT OR IGNORE INTO orgs VALUES (?)", [org])? == 0 {
        return Err(conflict(format!("the name {org} is taken; choose another")));
    }
    put(db, org, founder, true)
}

pub fn delete(db: &Connection, org: &str) -> Answer<()> {
    Ok(db.execute("DELETE FROM orgs WHERE name = ?", [org]).map(drop)?)
}

pub fn put(db: &Connection, org: &str, email: &str, is_owner: bool) -> Answer<()> {
    db.execute("REPLACE INTO members VALUES (?, ?, ?)", (org, email, is_owner))?;
    check(db, org)
}

pub fn remove(db: &Connection, org: &str, email: &str) -> Answer<()> {
    if db.execute("DELETE FROM members WHERE org = ? AND email = ?", (org, email))? == 0 {
        return Err(absent(format!("{email} is not in that organisation; `airlock org list` shows who is")));
    }
    check(db, org)
}

fn check(db: &Connection, org: &str) -> Answer<()> {
    let query = "SELECT count(*), count(*) FILTER (WHERE is_owner) FROM members WHERE org = ?";
    match db.query_one(query, [org], |row| <(u32, u32)>::try_from(row))? {
        (_, 0) => {
            Err(conflict("that is the last owner; add another with --owner, or delete the organisation"))
        }
        (size, _) if size > MOST_MEMBERS => {
            Err(conflict(format!("an organisation holds {MOST_MEMBERS} people; remove one first")))
        }
        _ => Ok(()),
    }
}

pub fn list(db: &Connection, email: &str) -> Answer<Vec<OrgRow>> {
    let mut query = db.prepare(
        "SELECT * FROM members WHERE org IN (SELECT org FROM members WHERE email = ?) ORDER BY org, email",
    )?;
    let rows = query
        .query_map([email], |row| <(String, String, bool)>::try_from(row))?
        .collect::<Result<Vec<_>, _>>()?;
    let orgs = rows.chunk_by(|one, next| one.0 == next.0).map(|people| {
        let those = |are_owners| {
            people.iter().filter(|person| person.2 == are_owners).map(|person| person.1.clone()).collect()
        };
        OrgRow { name: people[0].0.clone(), owners: those(true), members: those(false) }
    });
    Ok(orgs.collect())
}
