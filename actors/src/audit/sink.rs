//! The one actor that has the audit logs written.

use std::io;
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::time::{Instant, timeout_at};

use super::queue::Queue;
use super::writer::Writer;
use crate::supervision::{Address, Fault, Node, Reason, Role, Worker};
use crate::{StateCheck, unblock};

/// The open logs and the records that wait for them. They outlive a sink that fails.
pub(crate) struct Logs {
    pub(super) queue: Queue,
    writer: Mutex<Writer>,
}

impl Logs {
    /// It blocks.
    pub fn open(state_dir: &Path, largest_file: u64, owns_state_dir: &StateCheck) -> io::Result<Arc<Self>> {
        let writer = Writer::open(state_dir, largest_file, owns_state_dir)?;
        Ok(Arc::new(Self { queue: Queue::default(), writer: Mutex::new(writer) }))
    }

    /// Writes all that waits, and returns when there is more to write even if no record comes.
    async fn flush(self: Arc<Self>) -> Option<Instant> {
        unblock(move || {
            let mut writer = self.writer.lock();
            self.queue.drain(|entry| writer.append(entry));
            writer.catch_up()
        })
        .await
    }
}

pub(crate) struct AuditSink(pub Arc<Logs>);

impl Worker for AuditSink {
    type Message = ();
    const ROLE: Role = Role::AuditSink;

    async fn begin(&mut self, me: &Address<()>) -> Result<(), Fault> {
        let logs = self.0.clone();
        me.node().spawn(async move {
            loop {
                match logs.clone().flush().await {
                    Some(due) => drop(timeout_at(due, logs.queue.added.notified()).await),
                    None => logs.queue.added.notified().await,
                }
            }
        });
        Ok(())
    }

    async fn finish(self, _: &Node, reason: &Reason) {
        // One that has failed gets a successor.
        if matches!(reason, Reason::Failed { role: Role::AuditSink, .. }) {
            return;
        }
        self.0.clone().flush().await;
        if let Err(error) = unblock(move || self.0.writer.lock().close()).await {
            tracing::error!("cannot close the audit log: {error}");
        }
    }
}
