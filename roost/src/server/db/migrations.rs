//! The versions of the database's schema.

use rusqlite::{Connection, TransactionBehavior};

/// `N.sql` upgrades the database to version N. Never edit a migration that has been released.
pub const MIGRATIONS: &[&str] = &[include_str!("1.sql")];

#[derive(Debug, PartialEq, Eq)]
pub enum Schema {
    Current,
    /// The database is from a later release, and was left unchanged.
    Newer,
}

/// Configures the connection, and applies the missing migrations in one transaction.
pub fn migrate(connection: &mut Connection, migrations: &[&str]) -> rusqlite::Result<Schema> {
    connection.execute_batch("PRAGMA foreign_keys = ON; PRAGMA synchronous = FULL")?;
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    let mut version: u32 = transaction.pragma_query_value(None, "user_version", |row| row.get(0))?;
    let Some(missing) = migrations.get(version as usize..) else { return Ok(Schema::Newer) };
    for migration in missing {
        transaction.execute_batch(migration)?;
        version += 1;
        transaction.pragma_update(None, "user_version", version)?;
    }
    transaction.commit()?;
    connection.pragma_update(None, "journal_mode", "WAL")?;
    Ok(Schema::Current)
}

#[cfg(test)]
pub fn in_memory_db() -> Connection {
    let mut db = Connection::open_in_memory().unwrap();
    assert_eq!(migrate(&mut db, MIGRATIONS), Ok(Schema::Current));
    db
}

#[cfg(test)]
mod tests {
    use super::*;

    const ADD_COLUMN: &str = "ALTER TABLE orgs ADD motto TEXT DEFAULT 'up'";

    fn migrate_with(db: &mut Connection, extra: &[&str]) -> rusqlite::Result<Schema> {
        migrate(db, &[MIGRATIONS, extra].concat())
    }

    #[test]
    fn a_migration_keeps_existing_rows() {
        let mut db = in_memory_db();
        db.execute("INSERT INTO orgs VALUES ('acme', 'a@a')", []).unwrap();
        assert_eq!(migrate_with(&mut db, &[ADD_COLUMN]), Ok(Schema::Current));
        let row = db.query_one("SELECT name || motto FROM orgs", [], |row| row.get(0));
        assert_eq!(row, Ok("acmeup".to_owned()));
    }

    #[test]
    fn a_failed_migration_rolls_back_the_migrations_before_it() {
        let mut db = in_memory_db();
        assert!(migrate_with(&mut db, &[ADD_COLUMN, "nonsense"]).is_err());
        assert_eq!(db.column_exists(None, "orgs", "motto"), Ok(false));
        assert_eq!(migrate_with(&mut db, &[ADD_COLUMN]), Ok(Schema::Current));
    }

    #[test]
    fn a_newer_schema_is_detected() {
        let mut db = in_memory_db();
        migrate_with(&mut db, &[ADD_COLUMN]).unwrap();
        assert_eq!(migrate(&mut db, MIGRATIONS), Ok(Schema::Newer));
    }
}
