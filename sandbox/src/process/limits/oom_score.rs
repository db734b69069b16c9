//! Makes a sandbox's processes the first that the kernel kills when the machine runs out of memory.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use airlock_base::{Context, IoError};

const FILE: &str = "/proc/self/oom_score_adj";
/// The kernel kills a process with this adjustment before any process with none, whatever their sizes.
const KILL_FIRST: &str = "1000";

/// This process's `oom_score_adj`, which its children inherit.
pub struct OomScore {
    /// `None` if the score is at its highest already, as it is inside another sandbox whose `/proc` is read-only.
    file: Option<File>,
    original: String,
}

impl OomScore {
    /// Call this before the process becomes untraceable. From then on, only root can open the file.
    pub fn open() -> Result<Self, IoError> {
        let original = fs::read_to_string(FILE).context(format_args!("read {FILE}"))?;
        let file = (original.trim() != KILL_FIRST).then(|| File::options().write(true).open(FILE));
        Ok(Self { file: file.transpose().context(format_args!("open {FILE}"))?, original })
    }

    /// Makes this process and its later children the first to be killed.
    pub fn raise(&self) -> Result<(), IoError> {
        self.write(KILL_FIRST)
    }

    /// Restores this process's score, and leaves that of its children. The process must not have dropped capabilities
    /// since [`Self::raise`], because a score that was set with `CAP_SYS_RESOURCE` is a minimum.
    pub fn restore(&self) -> Result<(), IoError> {
        self.write(&self.original)
    }

    fn write(&self, score: &str) -> Result<(), IoError> {
        let Some(file) = &self.file else { return Ok(()) };
        file.write_all_at(score.as_bytes(), 0).context(format_args!("write {FILE}"))
    }
}
