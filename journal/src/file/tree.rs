//! Reaches the host's files by path, and never through a symlink.

use std::cell::RefCell;
use std::ffi::{OsStr, OsString};
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, OwnedFd};
use std::rc::Rc;

use airlock_base::AbsPath;
use rustix::fs::CWD;

use super::place::{Place, with_owner_access};
use super::status::Status;

/// The host's file system. The folders on the way to the last path stay open, so paths are best used in sorted order.
#[derive(Default)]
pub struct Tree {
    /// The root, and then one folder for each further component.
    open: RefCell<Vec<(OsString, Rc<OwnedFd>)>>,
}

/// Folders below this depth are closed at once, which bounds the number of open descriptors.
const MAX_OPEN_DEPTH: usize = 64;

impl Tree {
    /// Runs `operation` on the entry at `path`. Fails with `NotFound` unless everything above it is a real folder.
    pub fn at<T>(&self, path: &AbsPath, operation: impl Fn(Place<'_>) -> io::Result<T>) -> io::Result<T> {
        let (parent, name) = path.parent().zip(path.file_name()).ok_or(ErrorKind::InvalidInput)?;
        let folder = self.folder(&parent)?;
        with_owner_access(&*folder, || operation(Place { folder: folder.as_fd(), name }))
    }

    /// The status of the entry at `path`, or `None` if it is absent.
    pub fn status(&self, path: &AbsPath) -> io::Result<Option<Status>> {
        match self.at(path, |place| place.status()) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            result => result,
        }
    }

    /// Calls `visit` with the path and the inode number of everything beneath `folder`. It returns whether to
    /// descend.
    pub fn walk(
        &self,
        folder: &AbsPath,
        visit: &mut dyn FnMut(&AbsPath, u64) -> io::Result<bool>,
    ) -> io::Result<()> {
        let mut folders = vec![folder.clone()];
        while let Some(folder) = folders.pop() {
            if !self.status(&folder)?.is_some_and(|status| status.is_folder()) {
                continue;
            }
            for (name, inode, may_be_folder) in self.at(&folder, |place| place.list())? {
                let path = folder.join(name);
                if visit(&path, inode)? && may_be_folder {
                    folders.push(path);
                }
            }
        }
        Ok(())
    }

    /// Closes the open folders. Call this after a folder has been moved or removed.
    pub fn close_folders(&self) {
        self.open.borrow_mut().clear();
    }

    fn folder(&self, path: &AbsPath) -> io::Result<Rc<OwnedFd>> {
        let mut open = self.open.borrow_mut();
        let shared = open.iter().zip(path.iter()).take_while(|((known, _), name)| known == name).count();
        open.truncate(shared);
        let mut current = open.last().map(|(_, folder)| Rc::clone(folder));
        for name in path.iter().skip(shared) {
            let folder = Rc::new(open_folder(current.as_deref(), name)?);
            if open.len() < MAX_OPEN_DEPTH {
                open.push((name.to_owned(), Rc::clone(&folder)));
            }
            current = Some(folder);
        }
        Ok(current.ok_or(ErrorKind::InvalidInput)?)
    }
}

fn open_folder(parent: Option<&OwnedFd>, name: &OsStr) -> io::Result<OwnedFd> {
    let folder = match parent {
        _ if name == ".." => return Err(ErrorKind::InvalidInput.into()),
        Some(parent) => with_owner_access(parent, || Place { folder: parent.as_fd(), name }.open_path())?,
        None => Place { folder: CWD, name }.open_path()?,
    };
    if Status::of(&folder)?.is_folder() { Ok(folder) } else { Err(ErrorKind::NotFound.into()) }
}
