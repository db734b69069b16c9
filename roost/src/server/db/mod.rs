//! `roost.db`: accounts, tokens, organisations and wings. It holds nothing of any session.

pub mod accounts;
pub mod orgs;
pub mod tokens;
pub mod wings;

use airlock_runtime::for_roost::{Error, StateDir};
use parking_lot::Mutex;
use rusqlite::{Connection, TransactionBehavior};
use tokio::sync::watch;

use super::refusal::Answer;

const FILE: &str = "roost.db";
/// Each takes the database to the version that is its number. One that was released is never edited.
const MIGRATIONS: [&str; 1] = [include_str!("1.sql")];

pub struct Db {
    connection: Mutex<Connection>,
    changes: watch::Sender<()>,
}

impl Db {
    pub fn open(state: &StateDir) -> Result<Self, Error> {
        state.prepare()?;
        // SQLite gives its other files this one's mode.
        state.open(FILE)?;
        let path = state.path.join(FILE);
        let opened = Connection::open(&path)
            .and_then(|mut connection| Ok(migrate(&mut connection, &MIGRATIONS)?.then_some(connection)));
        let connection = opened
            .map_err(|error| {
                Error::Refused(format!(
                    "cannot open {path}: {error}; restore it from a copy, or move it away"
                ))
            })?
            .ok_or_else(|| Error::Refused(format!("{path} is from a newer Airlock; upgrade Airlock")))?;
        Ok(Self { connection: Mutex::new(connection), changes: watch::Sender::new(()) })
    }

    pub fn read<T>(&self, work: impl FnOnce(&Connection) -> Answer<T>) -> Answer<T> {
        work(&self.connection.lock())
    }

    /// All or nothing.
    pub fn write<T>(&self, work: impl FnOnce(&Connection) -> Answer<T>) -> Answer<T> {
        let mut connection = self.connection.lock();
        let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        let done = work(&transaction)?;
        transaction.commit()?;
        Ok(done)
    }

    /// The same for what can take access away. Whatever is open is then judged again.
    pub fn change<T>(&self, work: impl FnOnce(&Connection) -> Answer<T>) -> Answer<T> {
        self.write(work).inspect(|_| self.changes.send_replace(()))
    }

    pub fn changes(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }
}

/// Returns false, and changes nothing, if the database is newer than `migrations`.
fn migrate(connection: &mut Connection, migrations: &[&str]) -> rusqlite::Result<bool> {
    connection.execute_batch("PRAGMA foreign_keys = ON; PRAGMA synchronous = FULL")?;
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    let version: u32 = transaction.pragma_query_value(None, "user_version", |row| row.get(0))?;
    let Some(missing) = migrations.get(version as usize..) else { return Ok(false) };
    for (migration, version) in missing.iter().zip(version + 1..) {
        transaction.execute_batch(migration)?;
        transaction.pragma_update(None, "user_version", version)?;
    }
    transaction.commit()?;
    connection.pragma_update(None, "journal_mode", "WAL").map(|()| true)
}

#[cfg(test)]
fn in_memory() -> Connection {
    let mut db = Connection::open_in_memory().unwrap();
    assert!(migrate(&mut db, &MIGRATIONS).unwrap());
    db
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_migration_keeps_what_is_there_and_a_failed_one_changes_nothing() {
        let mut db = in_memory();
        db.execute("INSERT INTO orgs VALUES ('acme', 'a@a')", []).unwrap();
        let and = |more: &[&'static str]| [&MIGRATIONS[..], more].concat();
        let grow = "ALTER TABLE orgs ADD motto TEXT DEFAULT 'up'";
        assert!(migrate(&mut db, &and(&[grow, "nonsense"])).is_err());
        assert!(migrate(&mut db, &and(&[grow])).unwrap());
        assert_eq!(
            db.query_one("SELECT name || motto FROM orgs", [], |row| row.get(0)),
            Ok("acmeup".to_owned())
        );
        assert!(!migrate(&mut db, &MIGRATIONS).unwrap());
    }
}
