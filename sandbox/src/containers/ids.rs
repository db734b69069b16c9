//! The user and group ids of containers, and user namespaces that map them.
//!
//! In the engine, the id 0 is the user, and the ids from 1 are the user's subordinate ids. Root is the exception. The
//! kernel lets the real user id 0 change its settings from any namespace, so root's engine has only subordinate ids.

use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::{Command, Stdio};
use std::{fs, io};

use airlock_base::{AbsPath, Context, IoError, framing, is_absent};
use nix::unistd::{Uid, User};
use rustix::process::{Pid, WaitOptions, getegid, geteuid, waitpid};
use rustix::thread::UnshareFlags;

use crate::error::{SetupError, with_namespace_advice};
use crate::process::linux::IdMaps;
use crate::sys::SingleThread;

/// Images use the ids up to 65534.
const MIN_IDS: u32 = 65_535;
/// Root's ids if it has no subordinate ones. Neither `useradd` nor systemd assigns this range.
const ROOT_RANGE: IdRange = IdRange { first: 0x7000_0000, count: 65_536 };

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
struct IdRange {
    first: u32,
    count: u32,
}

/// The ids of one kind: of users, or of groups.
#[derive(Debug, Clone, Copy)]
struct Ids {
    own: u32,
    subordinate: IdRange,
}

/// The ids that a user's containers have on the host.
#[derive(Debug, Clone, Copy)]
pub struct ContainerIds {
    users: Ids,
    groups: Ids,
}

impl ContainerIds {
    pub fn of_this_user() -> Result<Self, SetupError> {
        let user = geteuid().as_raw();
        let account = User::from_uid(Uid::from_raw(user)).map_err(io::Error::from);
        let name = account.context("look up your account")?.map_or(user.to_string(), |account| account.name);
        let find = |file: &str, own: u32| -> Result<Ids, SetupError> {
            let text = match fs::read(file) {
                Err(error) if is_absent(&error) => Vec::new(),
                text => text.context(format_args!("read {file}"))?,
            };
            let range = find_range(&String::from_utf8_lossy(&text), &[&name, &user.to_string()]);
            let Some(subordinate) = range.or((user == 0).then_some(ROOT_RANGE)) else {
                let cause = format!("{file} gives {name} no range of at least {MIN_IDS}");
                let first = first_free_id(&String::from_utf8_lossy(&text));
                let range = format!("{first}-{}", first + u64::from(MIN_IDS));
                return Err(SetupError::new("find your subordinate ids", cause).advise(&format!(
                    "run `sudo usermod --add-subuids {range} --add-subgids {range} {name}`"
                )));
            };
            Ok(Ids { own, subordinate })
        };
        Ok(Self { users: find("/etc/subuid", user)?, groups: find("/etc/subgid", getegid().as_raw())? })
    }

    pub fn is_for_root(&self) -> bool {
        self.users.own == 0
    }

    /// The host's user and group that are root in the engine.
    pub fn engine_root(&self) -> (u32, u32) {
        match self.is_for_root() {
            true => (self.users.subordinate.first, self.groups.subordinate.first),
            false => (self.users.own, self.groups.own),
        }
    }

    /// Forks into a new user namespace, in which the user's own and subordinate ids map to themselves, and into the
    /// `other` namespaces. Returns the child's id in the parent, and `None` in the child once its ids are mapped.
    pub fn fork(&self, single_thread: &SingleThread, other: UnshareFlags) -> Result<Option<Pid>, SetupError> {
        let child = fork_and_map(single_thread, other, |pid| match self.is_for_root() {
            true => Ok(IdMaps::for_this_user().context("read your id maps")?.write(pid)?),
            false => {
                map_with("newuidmap", pid, self.users).and_then(|()| map_with("newgidmap", pid, self.groups))
            }
        })?;
        Ok(child.map(|(pid, _)| pid))
    }

    /// Gives the new user namespace of `pid` the engine's ids. The caller must be root, or be in the namespace from
    /// [`Self::fork`].
    pub fn map_engine_ids(&self, pid: Pid) -> Result<(), SetupError> {
        let map = |Ids { own, subordinate: IdRange { first, count } }| match self.is_for_root() {
            true => format!("0 {first} {count}\n"),
            false => format!("0 {own} 1\n1 {first} {count}\n"),
        };
        Ok(write_maps(pid, map(self.users), map(self.groups))?)
    }

    /// A user namespace for id-mapped mounts, in which the files of the real root belong to the engine's root.
    pub fn root_mapping(&self, single_thread: &SingleThread) -> Result<OwnedFd, SetupError> {
        let ((user, group), mut namespace) = (self.engine_root(), None);
        let child = fork_and_map(single_thread, UnshareFlags::empty(), |pid| {
            write_maps(pid, format!("0 {user} 1\n"), format!("{} {group} 1\n", self.groups.own))?;
            namespace =
                Some(fs::File::open(format!("/proc/{pid}/ns/user")).context("open a user namespace")?);
            Ok(())
        })?;
        let Some(((pid, _), namespace)) = child.zip(namespace) else {
            std::process::exit(libc::EXIT_SUCCESS)
        };
        wait_for(pid).map(|()| namespace.into())
    }
}

/// Forks into a new user namespace and the `other` namespaces, and calls `map` in the parent. Returns the child's id
/// and a pidfd in the parent. Returns `None` in the child, which exits instead if `map` fails.
pub fn fork_and_map(
    single_thread: &SingleThread,
    other: UnshareFlags,
    map: impl FnOnce(Pid) -> Result<(), SetupError>,
) -> Result<Option<(Pid, OwnedFd)>, SetupError> {
    let operation = "create the namespaces for containers";
    let (parent_end, child_end) = UnixStream::pair().context(operation)?;
    let forked = single_thread.fork_into(UnshareFlags::NEWUSER | other).context(operation);
    let Some((pid, pidfd)) = forked.map_err(with_namespace_advice)? else {
        drop(parent_end);
        if framing::receive::<()>(&child_end).is_err() {
            std::process::exit(libc::EXIT_FAILURE);
        }
        return Ok(None);
    };
    if let Err(error) = map(pid).and_then(|()| Ok(framing::send(&parent_end, &(), &[]).context(operation)?)) {
        drop(parent_end);
        return wait_for(pid).and(Err(error));
    }
    Ok(Some((pid, pidfd)))
}

/// Waits until the child `pid` has exited.
pub fn wait_for(pid: Pid) -> Result<(), SetupError> {
    rustix::io::retry_on_intr(|| waitpid(Some(pid), WaitOptions::empty())).context("wait for a process")?;
    Ok(())
}

/// The folders in which the engine's programs are looked for. A session can write none of them by default.
pub const SEARCH_PATH: [&str; 6] =
    ["/usr/local/bin", "/usr/local/sbin", "/usr/bin", "/usr/sbin", "/bin", "/sbin"];

/// The file `name` in the first of `folders` that has it.
pub fn find_program(folders: &[&str], name: &str) -> Option<AbsPath> {
    folders.iter().map(|folder| AbsPath::from_root(Path::new(folder).join(name))).find(|path| path.is_file())
}

/// The setuid program `name`. It runs on the host, so it is not looked for in `/usr/local`, which users often own.
pub fn find_id_mapper(name: &str) -> Option<AbsPath> {
    find_program(&["/usr/bin", "/bin"], name)
}

fn write_maps(pid: Pid, users: String, groups: String) -> Result<(), IoError> {
    for (file, map) in [("uid_map", users), ("gid_map", groups)] {
        fs::write(format!("/proc/{pid}/{file}"), map).context(format_args!("write the engine's {file}"))?;
    }
    Ok(())
}

fn map_with(program: &str, pid: Pid, Ids { own, subordinate }: Ids) -> Result<(), SetupError> {
    let operation = format!("map your subordinate ids with {program}");
    let path = find_id_mapper(program).ok_or_else(|| SetupError::new(&operation, "it is not installed"))?;
    let ranges = [own, own, 1, subordinate.first, subordinate.first, subordinate.count];
    let mut command = Command::new(&*path);
    command.arg(pid.to_string()).args(ranges.map(|number| number.to_string())).env_clear();
    let output = command.stdin(Stdio::null()).output().context(&operation)?;
    if output.status.success() {
        return Ok(());
    }
    Err(SetupError::new(operation, String::from_utf8_lossy(&output.stderr).trim())
        .advise("it must be setuid root, and Airlock must not run with no_new_privs"))
}

/// The owner and the range of each valid line of `subuid(5)`.
fn ranges(text: &str) -> impl Iterator<Item = (&str, IdRange)> {
    text.lines().filter_map(|line| match line.trim().split(':').collect::<Vec<_>>()[..] {
        [owner, first, count] => {
            Some((owner, IdRange { first: first.parse().ok()?, count: count.parse().ok()? }))
        }
        _ => None,
    })
}

/// The first range of one of `owners` that is large enough. A range with the id 0 would make a container the real root.
fn find_range(text: &str, owners: &[&str]) -> Option<IdRange> {
    let is_usable = |range: &IdRange| range.first > 0 && range.count >= MIN_IDS;
    ranges(text).filter(|(owner, _)| owners.contains(owner)).map(|(_, range)| range).find(is_usable)
}

fn first_free_id(text: &str) -> u64 {
    const USUAL_FIRST: u64 = 100_000;
    ranges(text).map(|(_, range)| u64::from(range.first) + u64::from(range.count)).fold(USUAL_FIRST, u64::max)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_large_range_of_the_user_is_found_by_name_or_number() {
        let text = "# comment\nme:5000:10\nyou:100000:65536\r\nme:0:65536\nbroken\n1000:165536:65536";
        assert_eq!(find_range(text, &["me", "1000"]), Some(IdRange { first: 165_536, count: 65_536 }));
        assert_eq!(find_range(text, &["you"]), Some(IdRange { first: 100_000, count: 65_536 }));
        assert_eq!(find_range(text, &["me"]), None);
        assert_eq!((first_free_id(text), first_free_id("")), (231_072, 100_000));
    }
}
