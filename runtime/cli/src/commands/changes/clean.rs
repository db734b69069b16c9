//! `airlock clean`.

use airlock_base::StateDir;
use airlock_base::output::print;
use airlock_base::paths::current_dir;
use airlock_journal::changes::count;
use airlock_journal::store::{Cleaned, Selection, Store};
use clap::Args;

use crate::error::Error;

#[derive(Args)]
pub struct CleanArgs {
    /// Also remove this workspace's other journals, so that its ended sessions can no longer be undone
    #[arg(long)]
    history: bool,
    /// Remove the journals of every ended session, in every workspace
    #[arg(long)]
    all: bool,
    /// Say what would be removed, and remove nothing
    #[arg(long)]
    dry_run: bool,
}

impl CleanArgs {
    pub fn run(self) -> Result<(), Error> {
        let state = StateDir::locate()?;
        state.check()?;
        let selection = match (self.all, self.history) {
            (true, _) => Selection::All,
            (false, true) => Selection::Around(current_dir()?),
            (false, false) => Selection::Expired,
        };
        let store = Store::new(&state.path);
        let all = store.clean(&Selection::All, true)?;
        let cleaned = store.clean(&selection, self.dry_run)?;
        print(format_args!("{} {}", if self.dry_run { "would free" } else { "freed" }, describe(cleaned)))?;
        let journals = all.journals.saturating_sub(cleaned.journals);
        if journals > 0 {
            let kept = Cleaned { journals, bytes: all.bytes.saturating_sub(cleaned.bytes) };
            print(format_args!("--all would free another {}", describe(kept)))?;
        }
        Ok(())
    }
}

fn describe(Cleaned { journals, bytes }: Cleaned) -> String {
    let units = [("GiB", 1_u64 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10)];
    let size = match units.into_iter().find(|(_, unit)| bytes >= *unit) {
        Some((name, unit)) => format!("{:.1} {name}", bytes as f64 / unit as f64),
        None => format!("{bytes} bytes"),
    };
    format!("{size} in {}", count(journals, "journal"))
}
