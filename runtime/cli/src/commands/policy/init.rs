//! `airlock init`.

use std::path::PathBuf;

use airlock_base::output::{print, print_notice};
use airlock_policy::context::LaunchContext;
use clap::Args;

use crate::error::Error;

#[derive(Args)]
pub struct InitArgs {
    /// Import these settings of sandbox-runtime, Claude Code, fence or nono, instead of those in the usual places
    #[arg(long, value_name = "FILE")]
    from: Vec<PathBuf>,
}

impl InitArgs {
    /// Writes a policy but does not approve it, because it comes from files that a session may have written.
    pub fn run(self) -> Result<(), Error> {
        let context = LaunchContext::current()?;
        let (path, notes) = crate::init::write_policy(&context, &self.from)?;
        print(format_args!("wrote {}", context.display_name(&path)))?;
        notes.iter().for_each(print_notice);
        print_notice("read it, then approve it with `airlock trust`");
        Ok(())
    }
}
