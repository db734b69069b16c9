//! Resolves a path as the calling thread would.
//!
//! The broker shares the caller's mounts and user, so the kernel resolves most paths for it. Symlinks are followed
//! here, because `/proc/self` must mean the caller, and no path may lead to the broker's own descriptors.

use std::ffi::OsStr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use airlock_journal::file::Place;
use rustix::fs::{CWD, Mode, OFlags, PROC_SUPER_MAGIC, ResolveFlags, fstatfs, openat, openat2, readlinkat};
use rustix::io::Errno;

use super::call::{FileArg, PathArg};
use crate::broker::caller::CallingProcess;
use crate::sys::linux::this_process::path_of;

/// The kernel's limit on the number of symlinks that one lookup follows.
const MAX_LINKS: usize = 40;
const PATH_FLAGS: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);

/// A name in an open folder. The entry need not exist.
pub struct Entry {
    pub folder: OwnedFd,
    /// The last component of the path, with its trailing slashes.
    pub component: Vec<u8>,
}

impl Entry {
    /// The last component without trailing slashes.
    pub fn name(&self) -> &OsStr {
        OsStr::from_bytes(trim_slashes(&self.component))
    }

    pub fn place(&self) -> Place<'_> {
        Place { folder: self.folder.as_fd(), name: self.name() }
    }

    pub fn has_trailing_slash(&self) -> bool {
        self.component.ends_with(b"/")
    }

    /// Whether the last component is `.`, `..` or `/`. No call can create, remove or rename such an entry.
    pub fn is_special(&self) -> bool {
        matches!(self.name().as_bytes(), b"" | b"." | b"..")
    }
}

/// Where a path leads if a symlink at its end is followed.
pub enum Destination {
    /// An entry that is not a symlink.
    Entry(Entry),
    /// The file that a link in `/proc` stands for, which may have no name.
    File(OwnedFd),
}

enum Link {
    Target(Vec<u8>),
    /// A link in `/proc` that stands for an open file or a working directory.
    Magic,
}

/// One lookup.
pub struct Lookup {
    caller: CallingProcess,
    links_followed: usize,
}

impl Lookup {
    pub fn new(caller: CallingProcess) -> Self {
        Self { caller, links_followed: 0 }
    }

    /// Whether the lookup has followed a symlink.
    pub fn has_followed_link(&self) -> bool {
        self.links_followed > 0
    }

    /// Resolves all but the last component of `path`.
    pub fn entry(&mut self, path: &PathArg) -> Result<Entry, Errno> {
        let start = self.start(path)?;
        self.entry_from(start, &path.path)
    }

    /// Resolves `path`, and follows a symlink at its end. The destination need not exist. The lookup stops at a name
    /// with a trailing slash, which no call can open for writing.
    pub fn destination(&mut self, path: &PathArg) -> Result<Destination, Errno> {
        let mut entry = self.entry(path)?;
        loop {
            let target = match readlinkat(&entry.folder, entry.name(), Vec::new()) {
                Ok(target) if !entry.has_trailing_slash() => target.into_bytes(),
                // The caller's operation on the entry reports any other error.
                _ => return Ok(Destination::Entry(entry)),
            };
            match self.interpret_link(entry.folder.as_fd(), entry.name().as_bytes(), target)? {
                Link::Magic => {
                    return openat(&entry.folder, &*entry.component, PATH_FLAGS, Mode::empty())
                        .map(Destination::File);
                }
                Link::Target(target) => entry = self.entry_from(Some(entry.folder), &target)?,
            }
        }
    }

    /// Resolves `path` under the restrictions of an `openat2` call.
    pub fn restricted(
        &mut self,
        path: &PathArg,
        resolve: ResolveFlags,
        follow: bool,
    ) -> Result<Entry, Errno> {
        let start = self.restricted_start(path, resolve)?;
        let mut path = path.path.clone();
        for _ in 0..=MAX_LINKS {
            let (folder_path, component) = split(&path)?;
            let flags = PATH_FLAGS | OFlags::DIRECTORY;
            let folder = openat2(
                &start,
                [folder_path, b"."].concat(),
                flags,
                Mode::empty(),
                resolve | ResolveFlags::NO_MAGICLINKS,
            )?;
            let entry = Entry { folder, component: component.to_vec() };
            let follow = follow && !entry.has_trailing_slash();
            match readlinkat(&entry.folder, entry.name(), Vec::new()) {
                Ok(_) if follow && resolve.contains(ResolveFlags::NO_SYMLINKS) => break,
                Ok(target) if follow && target.as_bytes().starts_with(b"/") => path = target.into_bytes(),
                Ok(target) if follow => path = [folder_path, target.as_bytes()].concat(),
                _ => return Ok(entry),
            }
        }
        Err(Errno::LOOP)
    }

    /// Opens an existing folder with `O_PATH`, under the restrictions of an `openat2` call.
    pub fn restricted_folder(
        &self,
        path: &PathArg,
        resolve: ResolveFlags,
        follow: bool,
    ) -> Result<OwnedFd, Errno> {
        let start = self.restricted_start(path, resolve)?;
        let flags = PATH_FLAGS | OFlags::DIRECTORY | if follow { OFlags::empty() } else { OFlags::NOFOLLOW };
        openat2(start, &*path.path, flags, Mode::empty(), resolve | ResolveFlags::NO_MAGICLINKS)
    }

    fn restricted_start(&self, path: &PathArg, resolve: ResolveFlags) -> Result<OwnedFd, Errno> {
        let uses_dir_fd = resolve.contains(ResolveFlags::IN_ROOT) || !path.path.starts_with(b"/");
        self.caller.open_folder_fd(if uses_dir_fd { path.dir_fd } else { libc::AT_FDCWD })
    }

    /// Opens an existing file with `O_PATH`.
    pub fn file(&mut self, file: &FileArg) -> Result<OwnedFd, Errno> {
        match file {
            FileArg::Fd(fd) => self.caller.open_fd(*fd),
            FileArg::Path { path, follow } if *follow || path.path.ends_with(b"/") => {
                let start = self.start(path)?;
                self.walk(start.as_ref().map_or(CWD, AsFd::as_fd), &path.path)
            }
            FileArg::Path { path, .. } => {
                let entry = self.entry(path)?;
                openat(&entry.folder, entry.name(), PATH_FLAGS | OFlags::NOFOLLOW, Mode::empty())
            }
        }
    }

    /// The folder in which `path` starts, or `None` if the path is absolute.
    fn start(&self, path: &PathArg) -> Result<Option<OwnedFd>, Errno> {
        match path.path.first() {
            None => Err(Errno::NOENT),
            Some(b'/') => Ok(None),
            Some(_) => self.caller.open_folder_fd(path.dir_fd).map(Some),
        }
    }

    fn entry_from(&mut self, start: Option<OwnedFd>, path: &[u8]) -> Result<Entry, Errno> {
        let (folder_path, component) = split(path)?;
        let folder = match start {
            Some(start) if folder_path.is_empty() => start,
            start => self.walk(start.as_ref().map_or(CWD, AsFd::as_fd), folder_path)?,
        };
        Ok(Entry { folder, component: component.to_vec() })
    }

    /// Opens `path` with `O_PATH`, and follows every symlink in it.
    fn walk(&mut self, start: BorrowedFd<'_>, path: &[u8]) -> Result<OwnedFd, Errno> {
        match openat2(start, path, PATH_FLAGS, Mode::empty(), ResolveFlags::NO_SYMLINKS) {
            Err(Errno::LOOP) => {}
            result => return result,
        }
        let first = if path.starts_with(b"/") { "/" } else { "." };
        let mut current = openat(start, first, PATH_FLAGS, Mode::empty())?;
        for name in path.split(|byte| *byte == b'/').filter(|name| !name.is_empty()) {
            let next = openat(&current, name, PATH_FLAGS | OFlags::NOFOLLOW, Mode::empty())?;
            current = match readlinkat(&next, "", Vec::new()) {
                Err(Errno::NOENT | Errno::INVAL) => next,
                target => match self.interpret_link(current.as_fd(), name, target?.into_bytes())? {
                    Link::Target(target) => self.walk(current.as_fd(), &target)?,
                    Link::Magic => openat(&current, name, PATH_FLAGS, Mode::empty())?,
                },
            };
        }
        if path.ends_with(b"/")
            && !rustix::fs::FileType::from_raw_mode(rustix::fs::fstat(&current)?.st_mode).is_dir()
        {
            return Err(Errno::NOTDIR);
        }
        Ok(current)
    }

    /// What the symlink `name` in `folder`, whose text is `target`, means for the caller.
    fn interpret_link(
        &mut self,
        folder: BorrowedFd<'_>,
        name: &[u8],
        target: Vec<u8>,
    ) -> Result<Link, Errno> {
        self.links_followed += 1;
        if self.links_followed > MAX_LINKS {
            return Err(Errno::LOOP);
        }
        if fstatfs(folder)?.f_type != PROC_SUPER_MAGIC {
            return Ok(Link::Target(target));
        }
        let folder_path = path_of(folder).map_err(|_| Errno::ACCESS)?;
        let Some(process) = folder_path.strip_prefix("/proc").map_err(|_| Errno::ACCESS)?.iter().next()
        else {
            let is_self = name == b"self" || name == b"thread-self";
            return Ok(Link::Target(if is_self { self.caller.thread_id.to_string().into() } else { target }));
        };
        // The kernel lets a process follow all of its own links, which the caller may not.
        match rustix::fs::stat(Path::new("/proc/self/task").join(process)) {
            Err(Errno::NOENT) => Ok(Link::Magic),
            _ => Err(Errno::ACCESS),
        }
    }
}

/// Splits `path` before its last component, which keeps its trailing slashes. `/` is its own folder.
fn split(path: &[u8]) -> Result<(&[u8], &[u8]), Errno> {
    match trim_slashes(path) {
        [] if path.is_empty() => Err(Errno::NOENT),
        [] => Ok((b"/", b"/")),
        trimmed => {
            Ok(path.split_at(trimmed.iter().rposition(|byte| *byte == b'/').map_or(0, |slash| slash + 1)))
        }
    }
}

fn trim_slashes(path: &[u8]) -> &[u8] {
    &path[..path.iter().rposition(|byte| *byte != b'/').map_or(0, |last| last + 1)]
}
