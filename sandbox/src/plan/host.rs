//! The facts about this machine that a plan depends on.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::time::Instant;

use airlock_base::AbsPath;

use super::root_files::{can_act_as_nobody, owns_system_files};
use crate::sys::mount_table::MountTable;

/// The first Landlock version that can allow a rename between folders. Earlier versions deny every such rename, which
/// breaks ordinary work.
pub const LANDLOCK_RENAMES: u32 = 2;
/// The first Landlock version that can deny truncating a file.
#[cfg(target_os = "linux")]
pub const LANDLOCK_TRUNCATES: u32 = 3;
/// The first Landlock version that can deny signals to processes outside the sandbox.
pub const LANDLOCK_SCOPES: u32 = 6;
/// The first Landlock version that can deny `connect()` to a Unix socket by path.
pub const LANDLOCK_RESOLVES_UNIX: u32 = 9;

/// Desktop services start on demand, so their sockets may not exist yet when a plan is made.
const ON_DEMAND_SOCKET_PATHS: [&str; 3] = ["/run/user", "/run/dbus", "/run/docker.sock"];

/// A snapshot of the facts about this machine that a plan depends on. Each launch takes a new snapshot.
#[derive(Debug, Clone, Default)]
pub struct HostFacts {
    /// The Landlock ABI version to use, or 0 if Landlock is unavailable.
    pub(crate) landlock: u32,
    pub(crate) mounts: MountTable,
    /// The paths to hide because Landlock is too old to block connections to the sockets there.
    pub(crate) sockets_to_hide: Vec<AbsPath>,
    /// The folders that do not exist yet, and that the plan treats as existing.
    pub(crate) assumed_folders: Vec<AbsPath>,
    /// Whether the backend has no write broker here, so that mounts must enforce what they can of the write rules.
    pub lacks_broker: bool,
    /// Whether the backend mounts overlays itself, and can change them while the sandbox runs.
    pub has_overlays: bool,
    /// Whether this process is root, and can create an overlay with the rights of `nobody`.
    pub(crate) can_act_as_nobody: bool,
    /// Whether this process is the root who owns the system's files.
    pub(crate) owns_system_files: bool,
    /// A cached folder listing that was validated after this instant is used without being validated again.
    pub fresh_since: Option<Instant>,
}

impl HostFacts {
    /// Takes a snapshot.
    pub fn probe() -> io::Result<Self> {
        Self::probe_with_max_landlock(u32::MAX)
    }

    /// Takes a snapshot, as if the kernel's Landlock version were at most `max_landlock`.
    pub fn probe_with_max_landlock(max_landlock: u32) -> io::Result<Self> {
        if cfg!(target_os = "macos") {
            return Ok(Self::default());
        }
        let landlock = kernel_landlock_version().min(max_landlock);
        let mut sockets_to_hide = Vec::new();
        if landlock < LANDLOCK_RESOLVES_UNIX {
            sockets_to_hide = bound_sockets(&std::fs::read("/proc/self/net/unix")?);
            sockets_to_hide.extend(ON_DEMAND_SOCKET_PATHS.map(AbsPath::from_root));
        }
        Ok(Self {
            landlock,
            mounts: MountTable::read()?,
            sockets_to_hide,
            can_act_as_nobody: can_act_as_nobody(),
            owns_system_files: owns_system_files(),
            ..Self::default()
        })
    }

    /// The machine's mounts.
    pub fn mounts(&self) -> &MountTable {
        &self.mounts
    }

    /// The snapshot as it will be once `folders` and their ancestors have been created.
    pub fn with_folders(self, folders: &[AbsPath]) -> Self {
        let assumed_folders = folders
            .iter()
            .flat_map(AbsPath::self_and_ancestors)
            .filter(|folder| folder.symlink_metadata().is_err())
            .collect();
        Self { assumed_folders, ..self }
    }

    /// The Landlock ABI version to use, or 0 if Landlock is unavailable.
    pub fn landlock(&self) -> u32 {
        self.landlock
    }

    /// The other paths at which bind mounts expose `path` or something beneath `path`.
    pub fn aliases(&self, path: &AbsPath) -> Vec<AbsPath> {
        self.mounts.aliases(path)
    }
}

#[cfg(target_os = "linux")]
fn kernel_landlock_version() -> u32 {
    crate::sys::linux::landlock_version()
}

#[cfg(not(target_os = "linux"))]
fn kernel_landlock_version() -> u32 {
    0
}

/// The absolute socket paths in the text of `/proc/net/unix`.
fn bound_sockets(table: &[u8]) -> Vec<AbsPath> {
    let mut paths: Vec<AbsPath> = table.split(|byte| *byte == b'\n').filter_map(socket_path).collect();
    paths.sort();
    paths.dedup();
    paths
}

/// The path is the last column. No earlier column contains a slash, and an abstract name starts with `@`.
fn socket_path(line: &[u8]) -> Option<AbsPath> {
    let start = line.iter().position(|byte| matches!(byte, b'/' | b'@'))?;
    let (earlier_columns, path) = line.split_at(start);
    if !earlier_columns.ends_with(b" ") {
        return None;
    }
    AbsPath::new(OsStr::from_bytes(path))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_only_sockets_with_absolute_paths() {
        let table = b"Num RefCount Protocol Flags Type St Inode Path\n\
            0: 2 0 0 1 01 17 /run/a b.sock\n0: 2 0 0 1 01 18 @/tmp/.X11-unix/X0\n\
            0: 2 0 0 1 01 19\n0: 2 0 0 1 01 20 private/smtp\n0: 2 0 0 1 03 21 /run/a b.sock\n";
        assert_eq!(bound_sockets(table), [AbsPath::from_root("/run/a b.sock")]);
    }
}
