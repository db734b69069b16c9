//! Records a session's start and end in the audit log, and builds the outcome for its launcher.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use airlock_base::AbsPath;
use rustix::process::Signal;
use tokio::time::{sleep, timeout};

use super::admission::ExitScan;
use super::info::{PublishedSession, SessionInfo};
use super::policy::PolicySummary;
use crate::async_io::try_unblock;
use crate::audit::{Audit, EndDetails, Event, ReachedLimit};
use crate::outcome::{Note, Notes, Outcome};
use crate::supervision::{Node, Reason};

const EXIT_SCAN_TIMEOUT: Duration = Duration::from_secs(60);
/// How much longer the exit scan may run once the daemon is stopping. This is less than a session's `stop_timeout`.
const EXIT_SCAN_TIMEOUT_AT_SHUTDOWN: Duration = Duration::from_secs(5);

pub struct Reporter {
    /// The description for the start record. The launch completes it step by step.
    pub info: SessionInfo,
    /// For each stronger backend, why it is not used.
    pub skipped_backends: Vec<String>,
    audit: Audit,
    published: Arc<PublishedSession>,
    notes: Notes,
    exit_scan: Option<ExitScan>,
    is_start_queued: bool,
}

impl Reporter {
    pub fn new(audit: Audit, published: Arc<PublishedSession>, exit_scan: ExitScan) -> Self {
        Self {
            info: published.initial_info.clone(),
            skipped_backends: Vec::new(),
            audit,
            published,
            notes: Notes::default(),
            exit_scan: Some(exit_scan),
            is_start_queued: false,
        }
    }

    /// The collection to which the session's other actors add their notes.
    pub fn notes(&self) -> Notes {
        self.notes.clone()
    }

    pub async fn record_start(&mut self) -> io::Result<()> {
        let SessionInfo { name, command, workspace, backend, gaps, client, owner, .. } = self.info.clone();
        let skipped_backends = self.skipped_backends.clone();
        self.is_start_queued = true;
        let event =
            Event::SessionStart { name, command, workspace, backend, gaps, skipped_backends, client, owner };
        self.audit.record(event).await
    }

    /// Records the end, and drops the session's redaction patterns. `summary` is `None` if the command never ran.
    pub async fn finish(
        mut self,
        session: &Node,
        reason: &Reason,
        summary: Option<PolicySummary>,
    ) -> Outcome {
        let mut outcome = Outcome::of(reason, "the session");
        let has_run = summary.is_some();
        let PolicySummary { cpu_limit, network_notes } = summary.unwrap_or_default();
        if let Some(seconds) = cpu_limit
            && *reason == Reason::Exited(128 + Signal::XCPU.as_raw() as u8)
        {
            outcome.notes.push(Note::CpuLimit { seconds }.to_string());
            self.audit.record_or_log(Event::SessionLimit { limit: ReachedLimit::Cpu, times: 1 }).await;
        }
        let start_result = if self.is_start_queued { Ok(()) } else { self.record_start().await };
        let details = EndDetails::new(session, reason, &outcome);

        let report = self.collect_report(session, network_notes).await;
        if self.may_lack_launcher(reason) && !report.is_empty() {
            self.audit.record_or_log(Event::SessionReport { notes: report.clone() }).await;
        }
        outcome.notes.extend(report);

        let end_result = self.audit.record_after(Event::SessionEnd(details)).await;
        // The outcome of a failed launch already explains the failure.
        if has_run && let Err(error) = start_result.and(end_result) {
            outcome.notes.push(Note::EndNotRecorded(error).to_string());
        }
        for note in &mut outcome.notes {
            *note = self.audit.patterns.redact(&*note);
        }
        self.audit.patterns.replace(None);
        outcome
    }

    /// Whether the session may have no launcher to show the report. The report then also goes to the audit log.
    fn may_lack_launcher(&self, reason: &Reason) -> bool {
        self.published.is_kept() || *reason == Reason::Disconnected || self.info.client.is_some()
    }

    async fn collect_report(&mut self, session: &Node, mut notes: Vec<Note>) -> Vec<String> {
        notes.extend(self.published.workspace.moved_to().await.map(Note::WorkspaceMoved));
        notes.extend(self.notes.take());
        let reported_paths = notes.iter().filter_map(Note::changed_path).cloned().collect();
        let scan_notes = self.run_exit_scan(session, reported_paths).await;
        let scan_notes = scan_notes.unwrap_or_else(|| vec![Note::ExitScanFailed.to_string()]);
        notes.iter().map(Note::to_string).chain(scan_notes).collect()
    }

    /// Returns `None` if the scan panics or takes too long.
    async fn run_exit_scan(&mut self, session: &Node, reported_paths: Vec<AbsPath>) -> Option<Vec<String>> {
        let exit_scan = self.exit_scan.take()?;
        let (path, open_folder) = (self.published.workspace.path(), self.published.workspace.close());
        let scan = try_unblock(move || {
            // Closing the folder can block too.
            drop(open_folder);
            exit_scan(&path, &reported_paths)
        });
        let shutdown_deadline = async {
            session.parent_revoked().await;
            sleep(EXIT_SCAN_TIMEOUT_AT_SHUTDOWN).await;
        };
        tokio::select! {
            result = scan => result.ok(),
            _ = timeout(EXIT_SCAN_TIMEOUT, shutdown_deadline) => None,
        }
    }
}
