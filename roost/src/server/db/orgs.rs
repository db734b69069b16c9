//! Organisations. Each always has an owner.

use rusqlite::Connection;

use crate::server::refusal::{Answer, absent, conflict, forbidden};
use crate::wire::OrgRow;

const MOST_FOUNDED: u32 = 32;
const MOST_MEMBERS: u32 = 2000;

pub fn require_owner(db: &Connection, org: &str, email: &str) -> Answer<()> {
    let is_owner =
        db.prepare("SELECT 1 FROM joined WHERE org = ? AND email = ? AND is_owner")?.exists((org, email))?;
    is_owner.then_some(()).ok_or_else(|| {
        forbidden("only an owner of that organisation may do this; `airlock org list` shows yours")
    })
}

pub fn create(db: &Connection, org: &str, founder: &str) -> Answer<()> {
    if db.query_one("SELECT count(*) >= ? FROM orgs WHERE founder = ?", (MOST_FOUNDED, founder), |row| {
        row.get(0)
    })? {
        return Err(conflict(format!(
            "you have founded {MOST_FOUNDED} organisations; have one deleted first"
        )));
    }
    if db.execute("INSERT OR IGNORE INTO orgs VALUES (?, ?)", (org, founder))? == 0 {
        return Err(conflict(format!("the name {org} is taken; choose another")));
    }
    Ok(db.execute("INSERT INTO members VALUES (?, ?, 1, 1)", (org, founder)).map(drop)?)
}

pub fn join(db: &Connection, org: &str, email: &str) -> Answer<()> {
    let joined = db.execute("UPDATE members SET has_joined = 1 WHERE org = ? AND email = ?", (org, email))?;
    (joined > 0)
        .then_some(())
        .ok_or_else(|| absent("you are not invited there; ask an owner to run `airlock org add`"))
}

pub fn delete(db: &Connection, org: &str) -> Answer<()> {
    Ok(db.execute("DELETE FROM orgs WHERE name = ?", [org]).map(drop)?)
}

/// Invites a person, or changes their role.
pub fn put(db: &Connection, org: &str, email: &str, is_owner: bool) -> Answer<()> {
    db.execute(
        "INSERT INTO members VALUES (?1, ?2, ?3, 0) ON CONFLICT DO UPDATE SET is_owner = ?3",
        (org, email, is_owner),
    )?;
    check(db, org)
}

/// The wings that they have enrolled leave with them, for good.
pub fn remove(db: &Connection, org: &str, email: &str) -> Answer<()> {
    if db.execute("DELETE FROM members WHERE org = ? AND email = ?", (org, email))? == 0 {
        return Err(absent(format!("{email} is not in that organisation; `airlock org list` shows who is")));
    }
    db.execute(
        "UPDATE wings SET org = NULL WHERE org = ? AND token IN (SELECT id FROM tokens WHERE email = ?)",
        (org, email),
    )?;
    check(db, org)
}

fn check(db: &Connection, org: &str) -> Answer<()> {
    let query = "SELECT count(*), count(*) FILTER (WHERE is_owner AND has_joined) FROM members WHERE org = ?";
    match db.query_one(query, [org], |row| <(u32, u32)>::try_from(row))? {
        (_, 0) => {
            Err(conflict("that is the last owner; have another join first, or delete the organisation"))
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
        .query_map([email], |row| <(String, String, bool, bool)>::try_from(row))?
        .collect::<Result<Vec<_>, _>>()?;
    let orgs = rows.chunk_by(|one, next| one.0 == next.0).map(|people| {
        let those = |role| {
            let those =
                people.iter().filter(|(.., is_owner, has_joined)| has_joined.then_some(*is_owner) == role);
            those.map(|(_, email, ..)| email.clone()).collect()
        };
        OrgRow {
            name: people[0].0.clone(),
            owners: those(Some(true)),
            members: those(Some(false)),
            invited: those(None),
        }
    });
    Ok(orgs.collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn handing_an_organisation_over_does_not_let_its_founder_found_another() {
        let db = crate::server::db::in_memory();
        (0..MOST_FOUNDED).for_each(|number| create(&db, &number.to_string(), "a@a").unwrap());
        put(&db, "0", "b@b", true).and_then(|()| join(&db, "0", "b@b")).unwrap();
        remove(&db, "0", "a@a").unwrap();
        assert!(create(&db, "more", "a@a").unwrap_err().1.contains("you have founded"));
        create(&db, "other", "b@b").unwrap();
        delete(&db, "0").and_then(|()| create(&db, "more", "a@a")).unwrap();
    }
}
