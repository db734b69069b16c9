//! What a sandbox that is built ahead of need takes to be true of the host, beyond what its plan says.
//!
//! If all of it still holds when the command comes, the sandbox is what a new one would be.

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

use super::mount;
use crate::{MountKind, Plan};

const MOUNTS: &str = "/proc/self/mountinfo";

/// By default it notes nothing, for a sandbox whose command is there already.
#[derive(Default)]
pub struct Premises {
    /// The host's root folder, and its table of mounts, which signals each change.
    host: Option<(OwnedFd, File)>,
    /// The sandbox's own table names both ends of each mount as they are called now. So it changes when the host
    /// moves, replaces or removes anything that is mounted, or mounted on.
    own_mounts: Option<(File, Vec<u8>)>,
    /// What was mounted, or had its mode copied. Each is held open, so that no other file gets its number.
    files: Vec<(AbsPath, OwnedFd, Stat)>,
    /// Folders whose entries each got a mount or a rule.
    listings: Vec<(Entries, File)>,
}

/// The time of the last change is coarse, and a new file can get an old one's number, so both count.
#[derive(PartialEq, Eq)]
struct Entries((i64, i64), Vec<(CString, u64)>);

impl Entries {
    fn of(folder: &File) -> io::Result<Self> {
        let found = folder.metadata()?;
        let entries = Dir::read_from(folder)?
            .map(|entry| entry.map(|entry| (entry.file_name().to_owned(), entry.ino())));
        Ok(Self((found.ctime(), found.ctime_nsec()), entries.collect::<Result<_, _>>()?))
    }
}

impl Premises {
    /// Call this while still in the host's mount namespace.
    pub fn begin() -> io::Result<Self> {
        Ok(Self { host: Some((mount::locate("/".as_ref())?, File::open(MOUNTS)?)), ..Self::default() })
    }

    /// Call this before the file or folder is used.
    pub fn note(&mut self, path: &AbsPath) -> io::Result<()> {
        if self.host.is_some() && !self.files.iter().any(|(noted, ..)| noted == path) {
            let file = mount::locate(path)?;
            let found = fstat(&file)?;
            self.files.push((path.clone(), file, found));
        }
        Ok(())
    }

    /// Notes each folder on the way through a veil to a mount or a socket. An overlay remembers the folders that
    /// it has looked up, and goes on showing one that the host has moved away.
    pub fn note_ways(&mut self, plan: &Plan) -> io::Result<()> {
        if self.host.is_none() {
            return Ok(());
        }
        let is_veiled = |path: &AbsPath| {
            let holder = path.self_and_ancestors().find_map(|above| plan.mounts.get(&above));
            holder.is_some_and(|mount| matches!(mount.kind, MountKind::Veil { .. }))
        };
        let ways = plan.mounts.keys().chain(&plan.sockets).flat_map(|path| path.self_and_ancestors().skip(1));
        let folders: BTreeSet<AbsPath> = ways.filter(is_veiled).collect();
        folders.iter().try_for_each(|folder| self.note(folder))
    }

    /// Call this before the folder is listed.
    pub fn note_entries(&mut self, folder: &AbsPath) -> io::Result<()> {
        match self.host.as_ref().map(|_| File::open(folder)).transpose() {
            Err(error) if error.kind() == ErrorKind::PermissionDenied => self.note(folder)?,
            Ok(None) => {}
            Ok(Some(opened)) => self.listings.push((Entries::of(&opened)?, opened)),
            Err(error) => return Err(error),
        }
        Ok(())
    }

    /// Call this once the mounts are in place, and before they are verified.
    pub fn note_own_mounts(&mut self) -> io::Result<()> {
        if self.host.is_some() {
            let table = File::open(MOUNTS)?;
            let text = read_again(&table)?;
            self.own_mounts = Some((table, text));
        }
        Ok(())
    }

    /// Waits until the daemon speaks or a table of mounts changes, and says whether everything still holds.
    pub fn hold_until(self, daemon: &OwnedFd) -> io::Result<bool> {
        let (Some((root, host)), Some((own, text))) = (&self.host, &self.own_mounts) else {
            return Ok(false);
        };
        let mut events = [
            PollFd::new(daemon, PollFlags::IN),
            PollFd::new(host, PollFlags::PRI),
            PollFd::new(own, PollFlags::PRI),
        ];
        rustix::io::retry_on_intr(|| poll(&mut events, None))?;
        let mut holds =
            events[1..].iter().all(|event| event.revents().is_empty()) && read_again(own)? == *text;
        for (path, _, then) in &self.files {
            let now = statat(
                root,
                Path::new(".").join(path.relative_to(&AbsPath::from_root("/"))),
                AtFlags::SYMLINK_NOFOLLOW,
            )?;
            holds &= (now.st_dev, now.st_ino, now.st_mode) == (then.st_dev, then.st_ino, then.st_mode);
        }
        for (entries, folder) in &self.listings {
            holds &= Entries::of(folder)? == *entries;
        }
        Ok(holds)
    }
}

fn read_again(mut table: &File) -> io::Result<Vec<u8>> {
    let mut text = Vec::with_capacity(16 << 10);
    table.rewind()?;
    table.read_to_end(&mut text).map(|_| text)
}
