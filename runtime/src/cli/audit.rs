//! `airlock audit`.

use airlock_actors::audit::verify;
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
        let verdict = verify(&state.path).context(format_args!("read the audit log in {}", state.path))?;
        verdict.remarks.iter().chain(&verdict.faults).for_each(say);
        match verdict.last {
            _ if !verdict.faults.is_empty() => Err(Error::BrokenChain),
            Some((seq, hash)) => {
                print(format_args!("ok: {} records; the last is {seq}, with SHA-256 {hash}", verdict.records))
            }
            None => print("ok: there are no records"),
        }
    }
}
