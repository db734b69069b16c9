//! `airlock audit`.

use airlock_actors::audit::files::Log;
use airlock_actors::audit::{Verdict, verify};
use airlock_base::output::{print, print_notice};
use airlock_base::{Context, StateDir};
use clap::Subcommand;

use crate::Error;

#[derive(Subcommand)]
pub enum Audit {
    /// Check that no record of the audit log was changed, moved or removed
    Verify,
}

impl Audit {
    pub fn run(self) -> Result<(), Error> {
        let state = StateDir::locate()?;
        let check = |log| verify(&log).context(format_args!("read the logs in {}", state.path));
        let main = check(Log::audit(&state.path))?;
        let others = [
            ("mcp-audit.log", check(Log::mcp(&state.path))?),
            ("policy-audit.log", check(Log::policy(&state.path))?),
        ];
        let all = || others.iter().map(|(_, verdict)| verdict).chain([&main]);
        all().flat_map(|verdict| verdict.remarks.iter().chain(&verdict.faults)).for_each(print_notice);
        if all().any(|verdict| !verdict.faults.is_empty()) {
            return Err(Error::BrokenChain);
        }
        let summary = |Verdict { records, last, .. }| {
            last.map(|(seq, hash)| format!("{records} records; the last is {seq}, with SHA-256 {hash}"))
        };
        print(format_args!("ok: {}", summary(main).as_deref().unwrap_or("there are no records")))?;
        Ok(others.into_iter().try_for_each(|(name, verdict)| {
            summary(verdict).map_or(Ok(()), |summary| print(format_args!("ok: {name} has {summary}")))
        })?)
    }
}
