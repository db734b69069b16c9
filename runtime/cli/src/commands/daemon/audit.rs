//! `airlock audit verify`.

use airlock_actors::audit::files::Log;
use airlock_actors::audit::{VerifyReport, verify};
use airlock_base::output::{print, print_notice};
use airlock_base::{Context, StateDir};
use clap::Subcommand;

use crate::error::Error;

#[derive(Subcommand)]
pub enum AuditCommand {
    /// Check that no record in the audit log has been changed, moved or removed
    Verify,
}

impl AuditCommand {
    pub fn run(self) -> Result<(), Error> {
        let state = StateDir::locate()?;
        let verify_log = |log| verify(&log).context(format_args!("read the logs in {}", state.path));
        let main_log = verify_log(Log::audit(&state.path))?;
        let mcp_log = verify_log(Log::mcp(&state.path))?;
        let policy_log = verify_log(Log::policy(&state.path))?;

        let verdicts = [&mcp_log, &policy_log, &main_log];
        for report in verdicts {
            report.warnings.iter().for_each(print_notice);
            report.errors.iter().for_each(print_notice);
        }
        if verdicts.iter().any(|report| !report.errors.is_empty()) {
            return Err(Error::AuditLogAltered);
        }

        print(format_args!("ok: {}", summarize(&main_log).as_deref().unwrap_or("there are no records")))?;
        for (name, report) in [("mcp-audit.log", &mcp_log), ("policy-audit.log", &policy_log)] {
            if let Some(summary) = summarize(report) {
                print(format_args!("ok: {name} has {summary}"))?;
            }
        }
        Ok(())
    }
}

/// Returns `None` if the log is empty.
fn summarize(report: &VerifyReport) -> Option<String> {
    let (sequence_number, hash) = report.last.as_ref()?;
    Some(format!("{} records; the last is {sequence_number}, with SHA-256 {hash}", report.records))
}
