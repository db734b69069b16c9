//! Checks the broker's path handling against the kernel's, for a fuzz target and a property test.

use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::symlink;
use std::{fs, io};

use airlock_base::AbsPath;
use rustix::fs::{AtFlags, Mode, OFlags, Stat, fstat, lstat, openat, statat};
use rustix::io::Errno;

use super::areas::{Area, Areas, Locator};
use super::call::{FileArg, PathArg};
use super::lookup::{Destination, Lookup};
use crate::broker::caller::CallingProcess;
use crate::plan::{Access, EntryKind, FsPolicy, HostFacts, PathRule, Plan, WriteRules};
use crate::sys::linux::mount::open_path;

/// How many folders deep the workspace is in the temporary folder.
const PADDING: usize = 8;

#[rustfmt::skip]
const LINKS: [(&str, &str); 7] = [
    ("l", "a/b"), ("m", "l/../f"), ("o", "o"), ("d", "absent"), ("s", "f/"), ("a/u", ".."), ("a/b/h", "../../.git"),
];

/// A temporary workspace with folders, files and symlinks.
pub struct FuzzedTree {
    _folder: tempfile::TempDir,
    root: OwnedFd,
    rules: WriteRules,
    areas: Areas,
}

impl FuzzedTree {
    /// Creates the workspace.
    pub fn new() -> io::Result<Self> {
        let folder = tempfile::tempdir()?;
        let root = AbsPath::from_root(folder.path().canonicalize()?).join("p/".repeat(PADDING));
        ["a/b", ".git/hooks"].iter().try_for_each(|path| fs::create_dir_all(root.join(path)))?;
        ["f", "a/f", ".git/config"].iter().try_for_each(|path| fs::write(root.join(path), ""))?;
        LINKS.iter().try_for_each(|(path, target)| symlink(target, root.join(path)))?;
        symlink(root.join("a"), root.join("w"))?;
        let policy =
            FsPolicy::new(vec![PathRule::built_in(Access::ReadWrite, root.clone())], root.join("home"));
        let rules = Plan::new(&policy, &root, &HostFacts::default()).map_err(io::Error::other)?.writes;
        let areas = Areas::open(&rules, &rules.roots)?;
        Ok(Self { _folder: folder, root: open_path(&root)?, rules, areas })
    }

    /// Panics unless `path` leads the broker to the same file or error as it leads the kernel, and the broker would
    /// judge that file by its real name. Nothing is changed.
    pub fn check(&self, path: &[u8]) {
        // This process is the caller as well as the broker, which refuses to follow its own links in `/proc`. So the
        // path must not reach the root folder.
        let steps_up = path.split(|byte| *byte == b'/').filter(|name| *name == b"..").count();
        if path.starts_with(b"/") || steps_up > PADDING || path.contains(&0) {
            return;
        }
        let argument = || PathArg { dir_fd: self.root.as_raw_fd(), path: path.to_vec() };
        let lookup = || Lookup::new(CallingProcess { thread_id: std::process::id() });
        let by_kernel =
            |flags| identity(openat(&self.root, path, flags | OFlags::PATH, Mode::empty()).and_then(fstat));
        for (follow, flags) in [(true, OFlags::empty()), (false, OFlags::NOFOLLOW)] {
            let file = lookup().file(&FileArg::Path { path: argument(), follow });
            assert_eq!(identity(file.and_then(fstat)), by_kernel(flags));
        }

        let entry = match lookup().destination(&argument()) {
            Ok(Destination::Entry(entry)) if !entry.is_special() && !entry.has_trailing_slash() => entry,
            Ok(_) => return,
            Err(error) => return assert_eq!(Err(error), by_kernel(OFlags::empty())),
        };
        let found = identity(statat(&entry.folder, entry.name(), AtFlags::SYMLINK_NOFOLLOW));
        assert_eq!(found, by_kernel(OFlags::empty()));
        if let Ok(Area::Judged(name)) =
            Locator::new(&self.areas).locate(entry.folder.as_fd(), Some(entry.name()))
        {
            assert_eq!(identity(lstat(&*name)), found);
            assert!(name.self_and_ancestors().all(|path| !path.is_symlink()), "{name}");
            for kind in [EntryKind::File, EntryKind::Folder, EntryKind::Symlink] {
                self.rules.judge(&name, kind, &|path| self.areas.exists(path));
            }
        }
    }
}

fn identity(status: Result<Stat, Errno>) -> Result<(u64, u64), Errno> {
    status.map(|status| (status.st_dev, status.st_ino))
}

#[cfg(test)]
mod tests {
    use proptest::test_runner::{Config, RngSeed, TestRunner};

    use super::*;

    #[test]
    fn a_path_leads_the_broker_where_it_leads_the_kernel() {
        let tree = FuzzedTree::new().unwrap();
        let config =
            Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::with_cases(5000) };
        let paths = r"(([abflmodsuhw.]|a/b|\.\.|\.git|hooks|config)/{1,2}){0,5}([abflmodsuhw.]|config)?";
        let check = |path: String| {
            tree.check(path.as_bytes());
            Ok(())
        };
        TestRunner::new(config).run(&paths, check).unwrap();
    }
}
