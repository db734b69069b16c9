//! How a command ended, and the assertions on that.
//!
//! No assertion accepts just any failure: a command that is expected to fail must fail for the expected reason.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use super::CANARY;

/// `ENOENT`. A hidden path is absent from the sandbox's view of the file system.
pub const NOT_FOUND: &str = "No such file or directory";
/// `EACCES`. Landlock refused the access, or a hidden file in a writable folder is covered by an unreadable one.
pub const DENIED: &str = "Permission denied";
/// `EROFS`. The path is on a read-only mount.
pub const READ_ONLY: &str = "Read-only file system";
/// `EBUSY`. The path is a mount point, which cannot be renamed or removed.
pub const BUSY: &str = "Device or resource busy";
/// The start of the copy that a session reads instead of a secret.
pub const HIDDEN: &str = "# Airlock hides";

#[derive(Debug)]
pub struct Outcome {
    /// The exit status, or the negated number of the signal that killed the process.
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    pub(super) fn new(status: ExitStatus, stdout: &[u8], stderr: &[u8]) -> Self {
        Self {
            status: status.code().unwrap_or_else(|| -status.signal().unwrap()),
            stdout: String::from_utf8_lossy(stdout).into_owned(),
            stderr: String::from_utf8_lossy(stderr).into_owned(),
        }
    }

    /// Asserts success, and returns standard output without its trailing whitespace.
    #[track_caller]
    pub fn ok(&self) -> &str {
        assert_eq!(self.status, 0, "{self:#?}");
        self.stdout.trim_end()
    }

    /// Asserts the exit status, and that standard error contains `message`.
    #[track_caller]
    pub fn exits_with(&self, status: i32, message: &str) {
        assert!(!message.is_empty(), "an empty message matches any failure");
        let is_expected = self.status == status && self.stderr.contains(message);
        assert!(is_expected, "expected status {status} and {message:?}: {self:#?}");
    }

    /// Asserts that the command started and then failed with `cause` on standard error, and that it printed no
    /// planted key.
    #[track_caller]
    pub fn fails_with(&self, cause: &str) {
        assert!(!cause.is_empty(), "an empty cause matches any failure");
        // 124 to 127 are Airlock's own failures and higher statuses are signals, except for git's 128.
        let command_failed = (1..124).contains(&self.status) || self.status == 128;
        assert!(
            command_failed && self.stderr.contains(cause),
            "expected a failure with {cause:?}: {self:#?}"
        );
        assert!(!self.stdout.contains(CANARY) && !self.stderr.contains(CANARY), "{self:#?}");
    }

    /// Asserts that the command printed the copy of a secret, and no planted key.
    #[track_caller]
    pub fn shows_copy(&self) {
        assert!(self.ok().starts_with(HIDDEN) && !self.stdout.contains(CANARY), "{self:#?}");
    }

    /// Asserts that `grep` or `test` answered "no" rather than failed: status 1, and no output.
    #[track_caller]
    pub fn finds_nothing(&self) {
        let found_nothing = self.status == 1 && self.stdout.is_empty() && self.stderr.is_empty();
        assert!(found_nothing, "expected status 1 and no output: {self:#?}");
    }
}
