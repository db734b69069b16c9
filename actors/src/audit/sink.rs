//! The actor that writes the queued records to the audit logs.

use std::io;
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::time::{Instant, timeout_at};

use super::queue::Queue;
use super::writer::Writer;
use crate::async_io::unblock;
use crate::audit::StateDirCheck;
use crate::supervision::{ActorError, Address, Node, Reason, Role, Worker};

/// The open logs and their queue. They are shared so that a restarted sink loses no record. The writer is locked only
/// on blocking threads.
pub(crate) struct Logs {
    pub(super) queue: Arc<Queue>,
    writer: Mutex<Writer>,
}

impl Logs {
    /// Opens the logs. This call blocks.
    pub fn open(
        state_dir: &Path,
        max_file_size: u64,
        owns_state_dir: &StateDirCheck,
    ) -> io::Result<Arc<Self>> {
        let writer = Writer::open(state_dir, max_file_size, owns_state_dir)?;
        Ok(Arc::new(Self { queue: Arc::default(), writer: Mutex::new(writer) }))
    }

    /// Writes every queued record. Returns when to flush again even if no new record arrives.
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

    async fn begin(&mut self, this: &Address<()>) -> Result<(), ActorError> {
        let logs = self.0.clone();
        this.node().spawn(async move {
            loop {
                match logs.clone().flush().await {
                    Some(deadline) => drop(timeout_at(deadline, logs.queue.added.notified()).await),
                    None => logs.queue.added.notified().await,
                }
            }
        });
        Ok(())
    }

    async fn finish(self, _: &Node, reason: &Reason) {
        // A sink that has failed is restarted, so the logs stay open.
        if matches!(reason, Reason::Failed { role: Role::AuditSink, .. }) {
            return;
        }
        self.0.clone().flush().await;
        if let Err(error) = unblock(move || self.0.writer.lock().close()).await {
            tracing::error!("cannot close the audit log: {error}");
        }
    }
}
