//! Records the state of the host that a spare sandbox depends on, beyond what its plan contains.
//!
//! A spare is built before its command is known. If every precondition still holds when the command arrives, the spare
//! is identical to a sandbox built at that moment.

use std::collections::BTreeSet;
use std::ffi::CString;
use std::fs::File;
use std::io::{self, ErrorKind, Read, Seek};
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use airlock_base::AbsPath;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{AtFlags, Dir, Stat, fstat, statat};

use crate::plan::{MountKind, Plan};
use crate::sys::linux::mount::open_path;

const MOUNTINFO: &str = "/proc/self/mountinfo";

/// The preconditions of one sandbox.
pub struct Preconditions {
    /// `None` if nothing is recorded.
    host: Option<HostHandles>,
    sandbox_mounts: Option<MountinfoSnapshot>,
    /// The files and folders that were mounted, or whose mode was copied.
    files: Vec<FileSnapshot>,
    /// The folders whose entries each got a mount or a Landlock rule.
    folders: Vec<(FolderSnapshot, File)>,
}

struct HostHandles {
    root: OwnedFd,
    /// The host's `mountinfo`, which signals `POLLPRI` whenever a mount is added or removed.
    mountinfo: File,
}

/// The sandbox's `mountinfo` lists the current source and mount point of each mount. So its text changes when the host
/// moves, replaces or removes either of them.
struct MountinfoSnapshot {
    file: File,
    text: Vec<u8>,
}

struct FileSnapshot {
    path: AbsPath,
    stat: Stat,
    /// Keeps the inode number from being reused.
    _handle: OwnedFd,
}

/// Neither field is enough alone: the `ctime` is coarse, and a new file can reuse the inode number of a deleted file.
#[derive(PartialEq, Eq)]
struct FolderSnapshot {
    ctime: (i64, i64),
    names_and_inodes: Vec<(CString, u64)>,
}

impl FolderSnapshot {
    fn read(folder: &File) -> io::Result<Self> {
        let metadata = folder.metadata()?;
        let mut names_and_inodes = Vec::new();
        for entry in Dir::read_from(folder)? {
            let entry = entry?;
            names_and_inodes.push((entry.file_name().to_owned(), entry.ino()));
        }
        Ok(Self { ctime: (metadata.ctime(), metadata.ctime_nsec()), names_and_inodes })
    }
}

impl Preconditions {
    /// Records nothing. This is for a sandbox whose command has already arrived.
    pub fn disabled() -> Self {
        Self { host: None, sandbox_mounts: None, files: Vec::new(), folders: Vec::new() }
    }

    /// Starts recording. Call this while the process is still in the host's mount namespace.
    pub fn start_recording() -> io::Result<Self> {
        let host = HostHandles { root: open_path("/".as_ref())?, mountinfo: File::open(MOUNTINFO)? };
        Ok(Self { host: Some(host), ..Self::disabled() })
    }

    fn is_recording(&self) -> bool {
        self.host.is_some()
    }

    /// Records the identity and the mode of a file or folder. Call this before the path is used.
    pub fn record_file(&mut self, path: &AbsPath) -> io::Result<()> {
        if self.is_recording() && !self.files.iter().any(|file| file.path == *path) {
            let handle = open_path(path)?;
            self.files.push(FileSnapshot { path: path.clone(), stat: fstat(&handle)?, _handle: handle });
        }
        Ok(())
    }

    /// Records each folder in an overlay that is an ancestor of a mount point or a socket. An overlay caches the
    /// folders that it has looked up, and keeps showing a folder that the host has moved away.
    pub fn record_overlay_folders(&mut self, plan: &Plan) -> io::Result<()> {
        if !self.is_recording() {
            return Ok(());
        }
        let is_in_overlay = |path: &AbsPath| {
            let mount = path.self_and_ancestors().find_map(|ancestor| plan.mounts.get(&ancestor));
            mount.is_some_and(|mount| match &mount.kind {
                MountKind::Overlay { hidden, .. } => {
                    !path.ancestor_keys().any(|above| hidden.contains(above))
                }
                _ => false,
            })
        };
        let ancestors =
            plan.mounts.keys().chain(&plan.sockets).flat_map(|path| path.self_and_ancestors().skip(1));
        let folders: BTreeSet<AbsPath> = ancestors.filter(is_in_overlay).collect();
        folders.iter().try_for_each(|folder| self.record_file(folder))
    }

    /// Records the entries of a folder. Call this before the folder is listed.
    pub fn record_entries(&mut self, folder: &AbsPath) -> io::Result<()> {
        if !self.is_recording() {
            return Ok(());
        }
        match File::open(folder) {
            Ok(handle) => self.folders.push((FolderSnapshot::read(&handle)?, handle)),
            Err(error) if error.kind() == ErrorKind::PermissionDenied => self.record_file(folder)?,
            Err(error) => return Err(error),
        }
        Ok(())
    }

    /// Records the sandbox's mounts. Call this after they are attached, and before they are verified.
    pub fn record_sandbox_mounts(&mut self) -> io::Result<()> {
        if self.is_recording() {
            let file = File::open(MOUNTINFO)?;
            let text = read_from_start(&file)?;
            self.sandbox_mounts = Some(MountinfoSnapshot { file, text });
        }
        Ok(())
    }

    /// Waits until `daemon` is readable or a mount table changes. Returns whether every precondition still holds.
    pub fn wait_and_check(self, daemon: &OwnedFd) -> io::Result<bool> {
        let (Some(host), Some(sandbox_mounts)) = (&self.host, &self.sandbox_mounts) else { return Ok(false) };
        let mut events = [
            PollFd::new(daemon, PollFlags::IN),
            PollFd::new(&host.mountinfo, PollFlags::PRI),
            PollFd::new(&sandbox_mounts.file, PollFlags::PRI),
        ];
        rustix::io::retry_on_intr(|| poll(&mut events, None))?;
        let mount_table_changed = events[1..].iter().any(|event| !event.revents().is_empty());
        let mut all_hold =
            !mount_table_changed && read_from_start(&sandbox_mounts.file)? == sandbox_mounts.text;
        for FileSnapshot { path, stat: recorded, .. } in &self.files {
            let relative_path = Path::new(".").join(path.relative_to_root());
            let current = statat(&host.root, relative_path, AtFlags::SYMLINK_NOFOLLOW)?;
            all_hold &= current.st_dev == recorded.st_dev
                && current.st_ino == recorded.st_ino
                && current.st_mode == recorded.st_mode;
        }
        for (recorded, handle) in &self.folders {
            all_hold &= FolderSnapshot::read(handle)? == *recorded;
        }
        Ok(all_hold)
    }
}

fn read_from_start(mut file: &File) -> io::Result<Vec<u8>> {
    let mut text = Vec::with_capacity(16 << 10);
    file.rewind()?;
    file.read_to_end(&mut text)?;
    Ok(text)
}
