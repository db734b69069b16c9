//! The database's connections, and the transactions that run on them.

use std::sync::Arc;

use airlock_base::StateDir;
use airlock_base::output::print_notice;
use rusqlite::{Connection, TransactionBehavior};
use tokio::sync::{Mutex, oneshot, watch};

use super::error::{DbError, DbResult, OpenError};
use super::migrations::{MIGRATIONS, Schema, migrate};

const FILE: &str = "roost.db";

/// Each async method waits for its connection, and then runs the operation on tokio's blocking pool. An operation that
/// has started runs to its end even if the caller is cancelled.
pub struct Db {
    /// Separate from `writer`, so that a write that waits for a lock or for the disk delays no read.
    reader: Arc<Mutex<Connection>>,
    writer: Arc<Mutex<Connection>>,
    access_changes: watch::Sender<()>,
}

impl Db {
    /// Opens or creates the database. This blocks, so call it before the async runtime starts.
    pub fn open(state: &StateDir) -> Result<Self, OpenError> {
        state.prepare()?;
        // This creates the file with a private mode, which SQLite copies to its journal files.
        state.open(FILE)?;
        let path = state.path.join(FILE);
        let damaged = |cause| OpenError::Damaged { path: path.clone(), cause };
        let mut writer = Connection::open(&path).map_err(damaged)?;
        if migrate(&mut writer, MIGRATIONS).map_err(damaged)? == Schema::Newer {
            return Err(OpenError::NewerSchema(path));
        }
        let reader = Connection::open(&path).map_err(damaged)?;
        reader.pragma_update(None, "query_only", true).map_err(damaged)?;
        Ok(Self {
            reader: Arc::new(Mutex::new(reader)),
            writer: Arc::new(Mutex::new(writer)),
            access_changes: watch::Sender::new(()),
        })
    }

    pub async fn read<T: Send + 'static>(
        &self,
        operation: impl FnOnce(&Connection) -> DbResult<T> + Send + 'static,
    ) -> DbResult<T> {
        run_blocking(&self.reader, Box::new(|connection| operation(connection))).await
    }

    /// Runs `operation` in a transaction, which is rolled back if `operation` fails.
    pub async fn write<T: Send + 'static>(
        &self,
        operation: impl FnOnce(&Connection) -> DbResult<T> + Send + 'static,
    ) -> DbResult<T> {
        run_blocking(&self.writer, Box::new(|connection| in_transaction(connection, operation))).await
    }

    /// Like [`Self::write`], and logs `log_line` after the commit, even if the caller has been cancelled.
    ///
    /// The line is the record of a change of access, so it is written before this returns. `tracing` would only queue it.
    pub async fn write_logged<T: Send + 'static>(
        &self,
        log_line: String,
        operation: impl FnOnce(&Connection) -> DbResult<T> + Send + 'static,
    ) -> DbResult<T> {
        let write = move |connection: &mut Connection| {
            let value = in_transaction(connection, operation)?;
            print_notice(log_line);
            Ok(value)
        };
        run_blocking(&self.writer, Box::new(write)).await
    }

    /// Like [`Self::write_logged`], for a write that can revoke access. After the commit it notifies the subscribers of
    /// [`Self::access_changes`], so that open connections check their access again.
    pub async fn change_access(
        &self,
        log_line: String,
        operation: impl FnOnce(&Connection) -> DbResult<()> + Send + 'static,
    ) -> DbResult<()> {
        let access_changes = self.access_changes.clone();
        let write = move |connection: &mut Connection| {
            in_transaction(connection, operation)?;
            access_changes.send_replace(());
            print_notice(log_line);
            Ok(())
        };
        run_blocking(&self.writer, Box::new(write)).await
    }

    /// Like [`Self::write`], but blocks. It is for use outside the async runtime.
    pub fn write_blocking<T>(&self, operation: impl FnOnce(&Connection) -> DbResult<T>) -> DbResult<T> {
        in_transaction(&mut self.writer.blocking_lock(), operation)
    }

    pub fn access_changes(&self) -> watch::Receiver<()> {
        self.access_changes.subscribe()
    }
}

type Operation<T> = Box<dyn FnOnce(&mut Connection) -> DbResult<T> + Send>;

/// The task is boxed and returns `()`, so that tokio's task machinery is compiled once and not for every query.
async fn run_blocking<T: Send + 'static>(
    connection: &Arc<Mutex<Connection>>,
    operation: Operation<T>,
) -> DbResult<T> {
    let mut connection = connection.clone().lock_owned().await;
    let (sender, receiver) = oneshot::channel();
    let task: Box<dyn FnOnce() + Send> = Box::new(move || {
        // Sending fails only if the caller has been cancelled.
        sender.send(operation(&mut connection)).ok();
    });
    tokio::task::spawn_blocking(task);
    receiver.await.map_err(|_| DbError::Aborted)?
}

fn in_transaction<T>(
    connection: &mut Connection,
    operation: impl FnOnce(&Connection) -> DbResult<T>,
) -> DbResult<T> {
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    let value = operation(&transaction)?;
    transaction.commit()?;
    Ok(value)
}
