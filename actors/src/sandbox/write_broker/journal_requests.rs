//! Serves one write broker's requests that concern the session's journal.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use airlock_sandbox::write_protocol::{HeldRequest, JournalRequest};
use rustix::io::Errno;

use super::actor::BrokerOwner;
use crate::async_io::unblock;
use crate::outcome::{Note, Notes};
use crate::sandbox::journal::{BrokerLink, SessionJournal};

pub struct JournalRequests {
    journal: Arc<SessionJournal>,
    owner: BrokerOwner,
    notes: Notes,
    /// Set once the broker has joined the journal.
    link: Option<BrokerLink>,
    has_reported_failure: bool,
}

impl JournalRequests {
    pub fn new(journal: Arc<SessionJournal>, owner: BrokerOwner, notes: Notes) -> Self {
        Self { journal, owner, notes, link: None, has_reported_failure: false }
    }

    /// The journal, if `request` can lead to a change that a later review must be able to record there.
    pub fn needed_by(&self, request: &HeldRequest) -> Option<Arc<SessionJournal>> {
        matches!(request, HeldRequest::Open { .. } | HeldRequest::Replace { .. })
            .then(|| self.journal.clone())
    }

    /// Returns the descriptor for the response. The broker reports an error itself, if that refuses a change.
    pub async fn serve(
        &mut self,
        request: JournalRequest,
        fd: Option<OwnedFd>,
    ) -> Result<Option<OwnedFd>, Errno> {
        let journal = self.journal.clone();
        let result = match request {
            JournalRequest::Join => journal.join(self.owner.tool.is_some()).await.map(|joined| {
                let (link, socket) = joined.unzip();
                self.link = link;
                socket
            }),
            JournalRequest::SaveBlob(name, method) => {
                let file = File::from(fd.ok_or(Errno::IO)?);
                unblock(move || journal.save_blob(name, &file, method)).await.map(|()| None)
            }
            JournalRequest::RemoveBlob(name) => {
                unblock(move || journal.existing().map_or(Ok(()), |journal| journal.remove_blob(name)))
                    .await
                    .map(|()| None)
            }
            JournalRequest::ReportFailure { path, cause } => {
                if !std::mem::replace(&mut self.has_reported_failure, true) {
                    self.notes
                        .add(Note::NotJournaled { path: path.display_from(&self.owner.workspace), cause });
                }
                Ok(None)
            }
        };
        result.map_err(|error: io::Error| Errno::from_io_error(&error).unwrap_or(Errno::IO))
    }
}
