//! Works out which versions of held files must be mounted or unmounted in a sandbox.

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use airlock_base::{AbsPath, is_dotenv_name};
use airlock_held::ShownVersion;
use airlock_sandbox::write_protocol::VersionMount;
use rustix::fs::{AtFlags, Stat, lstat, statat};

/// The mounts of one sandbox's versions.
#[derive(Default)]
pub struct VersionMounts {
    /// The roots in which files can be held: each one's path at launch, and the folder as the sandbox has it.
    roots: Vec<(AbsPath, Arc<OwnedFd>)>,
    /// The sandbox's user and mount namespaces, if the daemon may join them.
    namespaces: Vec<Arc<OwnedFd>>,
    /// The version that was last mounted at each path.
    mounted: BTreeMap<AbsPath, Stat>,
}

impl VersionMounts {
    /// `fds` came with the broker's first message.
    pub fn new(root_paths: Vec<AbsPath>, fds: Vec<OwnedFd>) -> Self {
        let mut fds = fds.into_iter().map(Arc::new);
        let roots = root_paths.into_iter().zip(&mut fds).collect();
        Self { roots, namespaces: fds.collect(), mounted: BTreeMap::new() }
    }

    pub fn add_root(&mut self, path: AbsPath, fd: Arc<OwnedFd>) {
        self.roots.push((path, fd));
    }

    /// The descriptors for the helper.
    pub fn fds(&self) -> Vec<Arc<OwnedFd>> {
        self.namespaces.iter().chain(self.roots.iter().map(|(_, fd)| fd)).cloned().collect()
    }

    /// The changes after which the sandbox sees exactly `versions`. This blocks.
    pub fn changes_to(&mut self, versions: Vec<ShownVersion>) -> Vec<VersionMount> {
        let mut obsolete = std::mem::take(&mut self.mounted);
        let mut changes = Vec::new();
        for ShownVersion { path, version, is_unchanged } in versions {
            if is_unchanged && let Some(mounted) = obsolete.remove(&path) {
                self.mounted.insert(path, mounted);
                continue;
            }
            let Ok(wanted) = lstat(&*version) else { continue };
            obsolete.remove(&path);
            if self.shows(&path, &wanted) == Some(false) {
                changes.extend(self.request(&path, Some(version)));
            }
            self.mounted.insert(path, wanted);
        }
        // The host may have put a secret in a `.env` file since, and the mount is all that hides that file.
        obsolete.retain(|path, version| {
            self.shows(path, version) == Some(true) && !path.file_name().is_some_and(is_dotenv_name)
        });
        changes.extend(obsolete.keys().filter_map(|path| self.request(path, None)));
        changes
    }

    /// Whether the sandbox has the file `version` at `path`. `None` if it has nothing there.
    fn shows(&self, path: &AbsPath, version: &Stat) -> Option<bool> {
        let (root, fd) = self.roots.iter().rfind(|(root, _)| path.is_within(root))?;
        let shown = statat(fd, path.relative_to(root), AtFlags::SYMLINK_NOFOLLOW).ok()?;
        let is_folder = rustix::fs::FileType::from_raw_mode(shown.st_mode).is_dir();
        (!is_folder).then_some((shown.st_dev, shown.st_ino) == (version.st_dev, version.st_ino))
    }

    fn request(&self, path: &AbsPath, version: Option<AbsPath>) -> Option<VersionMount> {
        let root_index = self.roots.iter().rposition(|(root, _)| path.is_within(root))?;
        let path_in_root = AbsPath::from_root(path.relative_to(&self.roots[root_index].0));
        Some(VersionMount { root_index, path_in_root, version })
    }
}
