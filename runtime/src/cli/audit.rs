//! `airlock audit`.

use airlock_actors::audit::files::Log;
use airlock_actors::audit::{Verdict, verify};
use clap::Subcommand;

use crate::output::{print, say};
use crate::state_dir::StateDir;
use crate::{Context, Error};

#[derive(Subcommand)]
pub enum Audit {
    /// Check that no record of the audit log was changed, moved or removed
    Verify,
}

impl Audit {
    pub fn run(self) -> Result<(), Error> {
        let state = StateDir::locate()?;
        let check = |log| verify(&log).context(format_args!("read the logs in {}", state.path));
        let (main, mcp) = (check(Log::audit(&state.path))?, check(Log::mcp(&state.path))?);
        [&main, &mcp].iter().flat_map(|verdict| verdict.remarks.iter().chain(&verdict.faults)).for_each(say);
        if !main.faults.is_empty() || !mcp.faults.is_empty() {
            return Err(Error::BrokenChain);
        }
        let summary = |Verdict { records, last, .. }| {
            last.map(|(seq, hash)| format!("{records} records; the last is {seq}, with SHA-256 {hash}"))
        };
        print(format_args!("ok: {}", summary(main).as_deref().unwrap_or("there are no records")))?;
        summary(mcp).map_or(Ok(()), |summary| print(format_args!("ok: mcp-audit.log has {summary}")))
    }
}
