//! `airlock doctor`.

use airlock_base::output::print_json;
use clap::Args;

use crate::Error;
use crate::doctor::{Report, apparmor};

#[derive(Args)]
pub struct Doctor {
    /// Print a JSON object
    #[arg(long)]
    json: bool,
    /// As root: install an AppArmor profile that lets this program make namespaces
    #[arg(long, conflicts_with = "json")]
    fix: bool,
}

impl Doctor {
    /// The status is 1 if no sandbox works.
    pub fn run(self) -> Result<u8, Error> {
        if self.fix {
            return apparmor::install().map(|()| 0);
        }
        let report = Report::make()?;
        if self.json {
            print_json(&report)?
        } else {
            report.print()?
        }
        Ok(u8::from(report.auto.is_none()))
    }
}
