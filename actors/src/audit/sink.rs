//! The one actor that writes the audit logs.

use std::collections::HashMap;
use std::io;
use std::path::Path;
use std::sync::Arc;

use serde_json::Value;
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::files::Log;
use super::flood::{Flood, WINDOW};
use super::log_file::LogFile;
use super::{Fields, Ledger};
use crate::SessionId;
use crate::supervision::{Address, Fault, Node, Reason, Role, Worker};

pub(crate) enum AuditMessage {
    Append {
        session: Option<SessionId>,
        fields: Arc<Fields>,
        written: oneshot::Sender<io::Result<()>>,
    },
    /// Write the counts of the windows that have ended.
    CloseWindows,
}

pub(crate) struct AuditSink {
    log: LogFile,
    ledger: Ledger,
    /// Each is opened for its first record.
    mcp: (Log, Option<LogFile>),
    policy: (Log, Option<LogFile>),
    largest_file: u64,
    /// With the end of its window.
    floods: HashMap<SessionId, (Instant, Flood)>,
    has_timer: bool,
}

impl AuditSink {
    pub fn open(state_dir: &Path, largest_file: u64, ledger: &Ledger) -> Result<Self, Fault> {
        let name = Log::audit(state_dir);
        let log = LogFile::open(&name, largest_file)
            .map_err(|error| format!("cannot open {}: {error}", name.path(0).display()))?;
        Ok(Self {
            log,
            ledger: ledger.clone(),
            mcp: (Log::mcp(state_dir), None),
            policy: (Log::policy(state_dir), None),
            largest_file,
            floods: HashMap::new(),
            has_timer: false,
        })
    }

    fn append(&mut self, session: Option<SessionId>, fields: &Fields) -> io::Result<()> {
        match (&session, fields.get("event").and_then(Value::as_str)) {
            (Some(id), Some("net.deny" | "net.ask" | "exec.deny")) => {
                let (_, flood) = self
                    .floods
                    .entry(id.clone())
                    .or_insert_with(|| (Instant::now() + WINDOW, Flood::default()));
                if !flood.admits(fields) {
                    return Ok(());
                }
            }
            (_, Some(event @ ("mcp.call" | "relay.refuse"))) => {
                let (name, open) = if event == "mcp.call" { &mut self.mcp } else { &mut self.policy };
                let log = open.take().map_or_else(|| LogFile::open(name, self.largest_file), Ok)?;
                return open.insert(log).append(None, fields);
            }
            (Some(ended), Some("session.end")) => self.write_counts(|id, _| id == ended),
            _ => {}
        }
        self.ledger.append(&mut self.log, session.as_ref(), fields)
    }

    fn write_counts(&mut self, is_due: impl Fn(&SessionId, Instant) -> bool) {
        for (id, (_, flood)) in self.floods.extract_if(|id, (end, _)| is_due(id, *end)) {
            if let Err(error) = flood.counts().try_for_each(|fields| self.log.append(Some(&id), &fields)) {
                eprintln!("airlock: cannot write the audit log: {error}");
            }
        }
    }
}

impl Worker for AuditSink {
    type Message = AuditMessage;
    const ROLE: Role = Role::AuditSink;

    async fn handle(&mut self, me: &Address<AuditMessage>, message: AuditMessage) -> Result<(), Fault> {
        match message {
            // The caller may have been stopped while it waited; the record stands all the same.
            AuditMessage::Append { session, fields, written } => {
                drop(written.send(self.append(session, &fields)))
            }
            AuditMessage::CloseWindows => {
                self.write_counts(|_, end| end <= Instant::now());
                self.has_timer = false;
            }
        }
        if !self.has_timer
            && let Some(next) = self.floods.values().map(|(end, _)| *end).min()
        {
            let sink = me.clone();
            self.has_timer = true;
            me.node().spawn(async move {
                tokio::time::sleep_until(next).await;
                // A sink that has stopped has written its counts.
                sink.tell(AuditMessage::CloseWindows).ok();
                Ok(())
            });
        }
        Ok(())
    }

    async fn finish(mut self, _: &Node, reason: &Reason) {
        self.write_counts(|_, _| true);
        // One that has failed gets a successor.
        let is_last = !matches!(reason, Reason::Failed { role: Role::AuditSink, .. });
        if let Some(Err(error)) = is_last.then(|| self.ledger.close(&mut self.log)) {
            eprintln!("airlock: cannot close the audit log: {error}");
        }
    }
}
