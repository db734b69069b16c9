//! The actor that owns a sandbox's folder on the host, for backends that cannot keep such files in a mount of their own.

use std::fs::{self, DirBuilder};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::sync::atomic::{AtomicU64, Ordering};

use airlock_base::AbsPath;
use sha2::{Digest, Sha256};

use crate::blocking::BlockingDrop;
use crate::session_folder::Owned;
use crate::supervision::{Node, Reason, Role, Worker};

static NEXT: AtomicU64 = AtomicU64::new(0);

/// Where one daemon's are. Not in the state directory, as sockets go there, whose paths must be short.
#[derive(Clone)]
pub struct ScratchSpace {
    folder: AbsPath,
    prefix: String,
}

impl ScratchSpace {
    /// `folder` is hidden from every sandbox, and shared by the user's daemons. What a killed one has left there is removed.
    pub fn new(folder: AbsPath, state_dir: &AbsPath) -> Self {
        let space = Self {
            folder,
            prefix: hex::encode(&Sha256::digest(state_dir.as_os_str().as_bytes())[..5]) + "-",
        };
        let entries =
            space.check().and_then(|()| fs::read_dir(&space.folder)).into_iter().flatten().flatten();
        let own = entries.filter(|entry| entry.file_name().as_bytes().starts_with(space.prefix.as_bytes()));
        own.for_each(|entry| airlock_base::folder::remove(&entry.path()));
        space
    }

    pub fn make(&self) -> io::Result<Scratch> {
        let create = |path: &AbsPath| DirBuilder::new().mode(0o700).create(path);
        create(&self.folder).or_else(|error| {
            if error.kind() == ErrorKind::AlreadyExists { self.check() } else { Err(error) }
        })?;
        // A daemon whose state directory was replaced may still be ending its sessions beside the new one.
        let name =
            format!("{}{:x}-{}", self.prefix, std::process::id(), NEXT.fetch_add(1, Ordering::Relaxed));
        let path = AbsPath::from_root(self.folder.canonicalize()?).join(name);
        create(&path).map(|()| Scratch(BlockingDrop::new(Owned(path))))
    }

    fn check(&self) -> io::Result<()> {
        let found = self.folder.symlink_metadata()?;
        let is_private =
            found.is_dir() && found.uid() == rustix::process::geteuid().as_raw() && found.mode() & 0o077 == 0;
        is_private.then_some(()).ok_or_else(|| {
            io::Error::other(format!("{} is not a folder of yours alone; remove it", self.folder))
        })
    }
}

pub struct Scratch(pub BlockingDrop<Owned>);

impl Worker for Scratch {
    type Message = ();
    const ROLE: Role = Role::Scratch;

    async fn finish(self, _: &Node, _: &Reason) {
        self.0.finish(|_| ()).await;
    }
}
