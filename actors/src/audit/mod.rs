//! The audit sink: the one actor that writes `audit.log`.

mod event;
mod log_file;

use std::io;
use std::path::Path;

use tokio::sync::oneshot;

pub use self::event::{Ending, Event};
use self::log_file::LogFile;
pub use self::log_file::{FILE_NAME, FORMAT_VERSION, escape_unprintable};
use crate::SessionId;
use crate::supervision::{Address, Fault, Role, Service, Worker};

pub(crate) struct Append {
    session: Option<SessionId>,
    event: Event,
    written: oneshot::Sender<io::Result<()>>,
}

pub(crate) struct AuditSink(LogFile);

impl AuditSink {
    pub fn open(state_dir: &Path) -> Result<Self, Fault> {
        let path = state_dir.join(FILE_NAME);
        Ok(Self(LogFile::open(&path).map_err(|error| format!("cannot open {}: {error}", path.display()))?))
    }
}

impl Worker for AuditSink {
    type Message = Append;
    const ROLE: Role = Role::AuditSink;

    async fn handle(
        &mut self,
        _: &Address<Append>,
        Append { session, event, written }: Append,
    ) -> Result<(), Fault> {
        // The caller may have been stopped while it waited; the record stands all the same.
        written.send(self.0.append(session.as_ref(), &event)).ok();
        Ok(())
    }
}

/// The way to the audit sink, for the daemon or for one session.
#[derive(Clone)]
pub(crate) struct Audit {
    pub sink: Service<Append>,
    pub session: Option<SessionId>,
}

impl Audit {
    pub fn for_session(&self, id: &SessionId) -> Self {
        Self { sink: self.sink.clone(), session: Some(id.clone()) }
    }

    /// Returns once the record is written. What needs a record must not happen if this fails.
    pub async fn record(&self, event: Event) -> io::Result<()> {
        let append = |written| Append { session: self.session.clone(), event: event.clone(), written };
        let failed = |error| io::Error::other(format!("cannot write the audit log: {error}"));
        self.sink.ask(append).await?.map_err(failed)
    }

    /// Records what has happened regardless. A failure goes to the daemon's own log.
    pub async fn note(&self, event: Event) {
        if let Err(error) = self.record(event).await {
            eprintln!("airlock: {error}");
        }
    }
}
