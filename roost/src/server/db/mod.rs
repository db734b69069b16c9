//! `roost.db`: accounts, tokens, organisations and wings. It holds nothing of any session.

pub mod accounts;
pub mod orgs;
pub mod tokens;
pub mod wings;

use std::io;
use std::sync::Arc;

use airlock_base::StateDir;
use airlock_base::output::print_notice;
use rusqlite::{Connection, TransactionBehavior};
use tokio::sync::{Mutex, watch};

use super::refusal::Answer;
use crate::Error;

const FILE: &str = "roost.db";
/// Each takes the database to the version that is its number. One that was released is never edited.
const MIGRATIONS: [&str; 1] = [include_str!("1.sql")];

/// Each call waits for its connection, and then runs on tokio's pool for blocking work.
pub struct Db {
    /// A connection apart from `writer`, so that a write that waits for a lock or the disk delays no read.
    reader: Arc<Mutex<Connection>>,
    writer: Arc<Mutex<Connection>>,
    changes: watch::Sender<()>,
}

impl Db {
    /// It blocks, so it is called before the async runtime starts.
    pub fn open(state: &StateDir) -> Result<Self, Error> {
        state.prepare()?;
        // SQLite gives its other files this one's mode.
        state.open(FILE)?;
        let path = state.path.join(FILE);
        let damaged = |error| {
            Error::Refused(format!("cannot open {path}: {error}; restore it from a copy, or move it away"))
        };
        let mut writer = Connection::open(&path).map_err(damaged)?;
        if !migrate(&mut writer, &MIGRATIONS).map_err(damaged)? {
            return Err(Error::Refused(format!("{path} is from a newer Airlock; upgrade Airlock")));
        }
        let reader = Connection::open(&path).map_err(damaged)?;
        reader.pragma_update(None, "query_only", true).map_err(damaged)?;
        let [reader, writer] = [reader, writer].map(|connection| Arc::new(Mutex::new(connection)));
        Ok(Self { reader, writer, changes: watch::Sender::new(()) })
    }

    pub async fn read<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Connection) -> Answer<T> + Send + 'static,
    ) -> Answer<T> {
        on_pool(&self.reader, |connection| work(connection)).await
    }

    /// All or nothing.
    pub async fn write<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Connection) -> Answer<T> + Send + 'static,
    ) -> Answer<T> {
        on_pool(&self.writer, |connection| transact(connection, work)).await
    }

    /// As `write`. After the commit `log_line` goes to the operator's log, even if the caller has stopped waiting.
    pub async fn write_logged<T: Send + 'static>(
        &self,
        log_line: String,
        work: impl FnOnce(&Connection) -> Answer<T> + Send + 'static,
    ) -> Answer<T> {
        on_pool(&self.writer, |connection| transact(connection, work).inspect(|_| print_notice(log_line)))
            .await
    }

    /// As `write_logged`, for what can take access away. Whatever is open is then checked again.
    pub async fn change(
        &self,
        log_line: String,
        work: impl FnOnce(&Connection) -> Answer<()> + Send + 'static,
    ) -> Answer<()> {
        let changes = self.changes.clone();
        on_pool(&self.writer, move |connection| {
            transact(connection, work)?;
            changes.send_replace(());
            print_notice(log_line);
            Ok(())
        })
        .await
    }

    /// As `write`, for use before the async runtime starts. It blocks.
    pub fn write_blocking<T>(&self, work: impl FnOnce(&Connection) -> Answer<T>) -> Answer<T> {
        transact(&mut self.writer.blocking_lock(), work)
    }

    pub fn changes(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }
}

async fn on_pool<T: Send + 'static>(
    connection: &Arc<Mutex<Connection>>,
    work: impl FnOnce(&mut Connection) -> Answer<T> + Send + 'static,
) -> Answer<T> {
    let mut connection = connection.clone().lock_owned().await;
    tokio::task::spawn_blocking(move || work(&mut connection)).await.map_err(io::Error::from)?
}

fn transact<T>(connection: &mut Connection, work: impl FnOnce(&Connection) -> Answer<T>) -> Answer<T> {
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    let done = work(&transaction)?;
    transaction.commit()?;
    Ok(done)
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
