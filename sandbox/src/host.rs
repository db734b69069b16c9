//! Facts about this machine that shape a plan.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::time::Instant;

use airlock_base::AbsPath;

use crate::mount_table::MountTable;
use crate::sys;

/// Before this version Landlock refuses every rename between folders, which breaks ordinary work.
pub const LANDLOCK_RENAMES: u32 = 2;
/// The first that can refuse to truncate a file.
#[cfg(target_os = "linux")]
pub const LANDLOCK_TRUNCATES: u32 = 3;
/// The first that keeps signals inside.
pub const LANDLOCK_SCOPES: u32 = 6;
/// The first Landlock version that can refuse `connect()` to a Unix socket by path.
pub const LANDLOCK_RESOLVES_UNIX: u32 = 9;

/// What a plan needs to know of the machine, read afresh for each launch.
#[derive(Debug, Clone, Default)]
pub struct Host {
    /// The version of Landlock to use; 0 if there is none.
    pub(crate) landlock: u32,
    pub(crate) mounts: MountTable,
    /// Paths to hide because Landlock is too old to keep the sandbox from sockets there.
    pub(crate) sockets: Vec<AbsPath>,
    /// Folders that are absent, and are taken to exist.
    pub(crate) to_come: Vec<AbsPath>,
    /// What a folder was seen to hold after this moment is not looked up again.
    pub as_of: Option<Instant>,
}

impl Host {
    /// Other paths at which bind mounts show `path`, or a part of it.
    pub fn aliases(&self, path: &AbsPath) -> Vec<AbsPath> {
        self.mounts.aliases(path)
    }

    /// Reads the facts.
    pub fn probe() -> io::Result<Self> {
        Self::probe_as(u32::MAX)
    }

    /// Reads the facts as a kernel with at most this version of Landlock would give them.
    pub fn probe_as(newest_landlock: u32) -> io::Result<Self> {
        if cfg!(target_os = "macos") {
            return Ok(Self::default());
        }
        let landlock = sys::landlock_version().min(newest_landlock);
        let mut sockets = Vec::new();
        if landlock < LANDLOCK_RESOLVES_UNIX {
            sockets = bound_sockets(&std::fs::read("/proc/self/net/unix")?);
            // Desktop services start on demand, so their sockets may not exist yet.
            sockets.extend(["/run/user", "/run/dbus", "/run/docker.sock"].map(AbsPath::from_root));
        }
        Ok(Self { landlock, mounts: MountTable::read()?, sockets, ..Self::default() })
    }

    /// The version of Landlock to use; 0 if there is none.
    pub fn landlock(&self) -> u32 {
        self.landlock
    }

    /// The facts as they will be once these folders have been created.
    pub fn with_folders(self, folders: &[AbsPath]) -> Self {
        let absent = folders
            .iter()
            .flat_map(AbsPath::self_and_ancestors)
            .filter(|folder| folder.symlink_metadata().is_err());
        Self { to_come: absent.collect(), ..self }
    }
}

/// The paths in `/proc/net/unix`. No earlier column holds a slash; an abstract name starts with `@`.
fn bound_sockets(table: &[u8]) -> Vec<AbsPath> {
    let path_of = |line: &[u8]| {
        let start = line.iter().position(|byte| matches!(byte, b'/' | b'@'))?;
        line[..start].ends_with(b" ").then(|| AbsPath::new(OsStr::from_bytes(&line[start..])))?
    };
    let mut paths: Vec<AbsPath> = table.split(|byte| *byte == b'\n').filter_map(path_of).collect();
    paths.sort();
    paths.dedup();
    paths
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_sockets_with_absolute_paths_only() {
        let table = b"Num RefCount Protocol Flags Type St Inode Path\n\
            0: 2 0 0 1 01 17 /run/a b.sock\n0: 2 0 0 1 01 18 @/tmp/.X11-unix/X0\n\
            0: 2 0 0 1 01 19\n0: 2 0 0 1 01 20 private/smtp\n0: 2 0 0 1 03 21 /run/a b.sock\n";
        assert_eq!(bound_sockets(table), [AbsPath::from_root("/run/a b.sock")]);
    }
}
