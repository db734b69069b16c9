//! Reports the changes that fail because their folder is not among the writable ones, so that the user can grant it.

use std::os::unix::fs::MetadataExt;

use airlock_base::AbsPath;
use rustix::fs::OFlags;
use rustix::io::Errno;

use super::call::Call;
use super::handler::Attempt;

const KERNEL_FOLDERS: [&str; 3] = ["/dev", "/proc", "/sys"];
/// Python tries to create this folder beside every module that it imports, and works without it.
const PYTHON_CACHE: &str = "__pycache__";

impl Attempt<'_> {
    /// Reports `call` for `path`, if the call would have changed a file of the user's outside a sandbox.
    pub fn report_if_read_only(&self, call: &Call, path: &AbsPath) -> Result<(), Errno> {
        let is_ignored = KERNEL_FOLDERS.iter().any(|folder| path.starts_with(folder))
            || path.iter().any(|name| name == PYTHON_CACHE)
            || self.handler.rules.layer.as_ref().is_some_and(|layer| layer.is_writable_by_default(path));
        if is_ignored {
            return Ok(());
        }
        let existing = path.symlink_metadata().ok();
        let would_change = match (call, &existing) {
            (Call::Open(args), Some(file)) => file.is_file() && args.flags.intersects(OFlags::RWMODE),
            (Call::Open(args), None) => args.flags.contains(OFlags::CREATE),
            (Call::Create(..), None) | (Call::Remove(..), Some(_)) | (Call::Rename { .. }, _) => true,
            _ => false,
        };
        let owned = existing.or_else(|| path.parent()?.metadata().ok());
        if would_change && owned.is_some_and(|file| file.uid() == rustix::process::geteuid().as_raw()) {
            self.handler.daemon.report_read_only(path)?;
        }
        Ok(())
    }
}
