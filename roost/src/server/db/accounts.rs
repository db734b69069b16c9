//! People, who are known by their address.

use rusqlite::Connection;

use crate::server::refusal::{Answer, absent, forbidden};

pub fn sign_in(db: &Connection, email: &str, issuer: &str, subject: &str) -> Answer<()> {
    db.execute("INSERT OR IGNORE INTO accounts VALUES (?, ?, ?)", (email, issuer, subject))?;
    let first: String = db.query_one(
        "SELECT subject FROM accounts WHERE email = ? AND issuer = ?",
        (email, issuer),
        |row| row.get(0),
    )?;
    (first == subject).then_some(()).ok_or_else(|| {
        forbidden(format!(
            "{email} was another account's here; the roost's operator can free it with `airlock roost forget`"
        ))
    })
}

/// An organisation that is left without an owner goes too.
pub fn forget(db: &Connection, email: &str) -> Answer<()> {
    let remove = |table| db.execute(&format!("DELETE FROM {table} WHERE email = ?"), [email]);
    let removed = remove("accounts")? + remove("tokens")? + remove("members")?;
    db.execute("DELETE FROM orgs WHERE name NOT IN (SELECT org FROM joined WHERE is_owner)", [])?;
    (removed > 0)
        .then_some(())
        .ok_or_else(|| absent(format!("this roost knows no {email}; check the address, and AIRLOCK_DIR")))
}
