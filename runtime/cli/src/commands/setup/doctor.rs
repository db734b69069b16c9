//! `airlock doctor`.

use airlock_base::StateDir;
use airlock_base::output::print_json;
use clap::Args;

use crate::doctor::{Report, apparmor};
use crate::error::Error;
use crate::exit_status::{FAILURE, SUCCESS};

#[derive(Args)]
pub struct DoctorArgs {
    /// Print a JSON object
    #[arg(long)]
    json: bool,
    /// Install an AppArmor profile that lets Airlock create user namespaces (needs root)
    #[arg(long, conflicts_with = "json")]
    fix: bool,
}

impl DoctorArgs {
    /// Returns the exit status, which is 1 if no backend works.
    pub fn run(self) -> Result<u8, Error> {
        if self.fix {
            apparmor::install_profile()?;
            return Ok(SUCCESS);
        }
        let report = Report::collect(&StateDir::locate()?)?;
        if self.json {
            print_json(&report)?;
        } else {
            report.print()?;
        }
        Ok(if report.has_working_backend() { SUCCESS } else { FAILURE })
    }
}
