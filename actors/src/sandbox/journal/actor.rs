//! The actor that owns a session's journal, and ends it once the session's sandboxes are gone.

use std::sync::Arc;
use std::time::Duration;

use airlock_journal::store::{Selection, Store};
use tokio::time::timeout;

use super::handle::SessionJournal;
use crate::async_io::unblock;
use crate::supervision::{self, Node, Reason, Role, Worker};

/// How long the end of a session waits for old journals to be removed. The removal continues afterwards.
const EXPIRY_WAIT: Duration = Duration::from_millis(20);

struct JournalOwner(Arc<SessionJournal>);

/// Starts the actor. The journal's files are created at the first change, unless they only say why there is none.
pub async fn start(session: &Arc<Node>, journal: SessionJournal) -> Result<Arc<SessionJournal>, Reason> {
    let journal = Arc::new(journal);
    if journal.unavailable().is_some() {
        let journal = journal.clone();
        if let Err(error) = unblock(move || journal.create()).await {
            tracing::error!("cannot note that a session has no journal: {error}");
        }
    }
    supervision::start(session, "", |_| Ok(JournalOwner(journal.clone()))).await.map_err(Reason::refused)?;
    Ok(journal)
}

/// Starts to remove the journals that have expired. Failures are logged.
pub fn remove_expired(store: Store) -> impl Future {
    tokio::task::spawn_blocking(move || {
        if let Err(error) = store.clean(&Selection::Expired, false) {
            tracing::error!("cannot remove the journals that have expired: {error}");
        }
    })
}

impl Worker for JournalOwner {
    type Message = ();
    const ROLE: Role = Role::Journal;

    async fn finish(self, _: &Node, _: &Reason) {
        let Some(live) = self.0.close() else { return };
        if let Err(error) = unblock(move || live.end()).await {
            tracing::error!("cannot record the end of a journal: {error}");
        }
        timeout(EXPIRY_WAIT, remove_expired(self.0.store.clone())).await.ok();
    }
}
