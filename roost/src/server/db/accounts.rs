//! User accounts. A user is identified by an email address.

use rusqlite::Connection;

use super::error::{DbResult, NotAllowed};

/// At the first sign-in with a provider, binds `email` to the provider's account `subject`. Afterwards, rejects any
/// other account at that provider with the same address.
pub fn bind_or_verify(db: &Connection, email: &str, issuer: &str, subject: &str) -> DbResult<()> {
    db.execute("INSERT OR IGNORE INTO accounts VALUES (?, ?, ?)", (email, issuer, subject))?;
    let bound_subject: String = db.query_one(
        "SELECT subject FROM accounts WHERE email = ? AND issuer = ?",
        (email, issuer),
        |row| row.get(0),
    )?;
    if bound_subject != subject {
        return Err(NotAllowed::EmailBelongsToOtherAccount(email.to_owned()).into());
    }
    Ok(())
}

/// Deletes the user's accounts, tokens, wings and memberships, and each organisation that is left without an owner.
pub fn forget(db: &Connection, email: &str) -> DbResult<()> {
    let mut deleted = 0;
    for table in ["accounts", "tokens", "members"] {
        deleted += db.execute(&format!("DELETE FROM {table} WHERE email = ?"), [email])?;
    }
    if deleted == 0 {
        return Err(NotAllowed::NoSuchUser(email.to_owned()).into());
    }
    db.execute("DELETE FROM orgs WHERE name NOT IN (SELECT org FROM joined WHERE is_owner)", [])?;
    Ok(())
}
