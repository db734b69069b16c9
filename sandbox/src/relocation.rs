//! What a sandbox has of its own, where it has no mounts: real folders elsewhere, and variables that lead there.
//!
//! If any of them stands for a path in the home folder, `HOME` becomes a folder of symlinks: to those, and otherwise to
//! the real entries.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::fs;
use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::symlink;
use std::os::unix::net::UnixListener;

use airlock_base::AbsPath;

use crate::launch::{BIN_FOLDER, Command, OWN_FOLDER, TOOL_SOCKET, ToolAccess};
use crate::{Mount, MountKind, Plan, Stub};

/// The folder that stands for [`OWN_FOLDER`].
pub struct OwnFolder(pub AbsPath);

impl OwnFolder {
    /// Makes it, with the plan's files for it.
    pub fn new(plan: &Plan, scratch: &AbsPath) -> io::Result<Self> {
        let own = Self(scratch.join("airlock"));
        fs::create_dir(&own.0)?;
        for (path, mount) in plan.mounts.iter().filter(|(path, _)| path.starts_with(OWN_FOLDER)) {
            if let MountKind::Text(content) = &mount.kind {
                fs::write(own.place(path), content)?;
            }
        }
        Ok(own)
    }

    pub fn place(&self, path: impl AsRef<std::path::Path>) -> AbsPath {
        self.0.join(AbsPath::from_root(path).relative_to(&AbsPath::from_root(OWN_FOLDER)))
    }

    /// Makes the tools' names and their socket. Returns that, and where the program itself has to be put.
    pub fn offer_tools(&self, tools: &ToolAccess) -> io::Result<(OwnedFd, AbsPath)> {
        let bin = self.place(BIN_FOLDER);
        fs::create_dir(&bin)?;
        tools.names.iter().try_for_each(|name| symlink("airlock", bin.join(name)))?;
        Ok((UnixListener::bind(self.place(TOOL_SOCKET))?.into(), bin.join("airlock")))
    }

    /// Agents run commands in a login shell, and Debian's profile starts `PATH` afresh. Bash reads `BASH_ENV` after that.
    pub fn keep_on_path(&self, command: &mut Command) -> io::Result<()> {
        let script = self.0.join("path.sh");
        command.env.insert(0, ("BASH_ENV".into(), script.as_os_str().into()));
        fs::write(
            script,
            "case :$PATH: in *:\"${AIRLOCK_SOCKET%/*}/bin\":*) ;; *) PATH=${AIRLOCK_SOCKET:+${AIRLOCK_SOCKET%/*}/bin:}$PATH ;; esac\n",
        )
    }
}

pub struct Relocation {
    /// Each private path of the plan, with the folder that stands for it.
    pub folders: BTreeMap<AbsPath, AbsPath>,
    /// The home folder, and its copy.
    home: Option<(AbsPath, AbsPath)>,
}

impl Relocation {
    /// Unless `is_confined`, only what has no place on the host is moved.
    pub fn new(plan: &Plan, scratch: &AbsPath, is_confined: bool) -> io::Result<Self> {
        let mut folders = BTreeMap::new();
        for (index, (path, mount)) in plan.mounts.iter().enumerate() {
            let folder = match &mount.kind {
                _ if **path == *OsStr::new("/dev/shm") || !(is_confined || path.starts_with("/dev")) => {
                    continue;
                }
                MountKind::StandIn(folder) => folder.clone(),
                MountKind::Private if is_temporary(path) => scratch.join("tmp"),
                MountKind::Private => scratch.join(index.to_string()),
                _ => continue,
            };
            fs::create_dir_all(&folder)?;
            folders.insert(path.clone(), folder);
        }
        let in_home = folders.keys().any(|path| path.is_beneath(&plan.home));
        let relocation = Self { folders, home: in_home.then(|| (plan.home.clone(), scratch.join("home"))) };
        for (path, folder) in relocation.folders.iter().filter(|(path, _)| !is_temporary(path)) {
            relocation.link_stubs(path, folder, &plan.mounts[path])?;
        }
        if let Some((home, copy)) = &relocation.home {
            let stubs = plan.mounts.values().flat_map(|mount| &mount.stubs);
            let links = stubs.filter_map(|(path, stub)| match stub {
                Stub::Link(text) => Some((path.clone(), relocation.moved(&AbsPath::new(text)?)?)),
                _ => None,
            });
            mirror(home, copy, &links.chain(relocation.folders.clone()).collect())?;
        }
        Ok(relocation)
    }

    pub fn home_copy(&self) -> Option<&AbsPath> {
        self.home.as_ref().map(|(_, copy)| copy)
    }

    /// What would be mounted inside `folder` is linked.
    fn link_stubs(&self, path: &AbsPath, folder: &AbsPath, mount: &Mount) -> io::Result<()> {
        for (point, stub) in &mount.stubs {
            let place = folder.join(point.relative_to(path));
            place.parent().iter().try_for_each(fs::create_dir_all)?;
            match stub {
                Stub::Link(text) => symlink(path_of(point, text), place),
                _ => symlink(self.folders.get(point).unwrap_or(point), place),
            }?;
        }
        Ok(())
    }

    /// Where `path` is now, if it lies in a folder that has moved. The host's `/tmp` keeps what rules show of it.
    fn moved(&self, path: &AbsPath) -> Option<AbsPath> {
        let mut moved = self.folders.iter().filter(|(from, _)| !is_temporary(from) || !path.exists());
        moved.rfind(|(from, _)| path.is_within(from)).map(|(from, to)| to.join(path.relative_to(from)))
    }

    /// Makes the command's variables lead to these folders. `also` are further texts to replace in them.
    pub fn apply(&self, command: &mut Command, also: &[(OsString, OsString)]) {
        let devices = self.folders.iter().filter(|(from, _)| from.starts_with("/dev"));
        let devices: Vec<(OsString, OsString)> =
            devices.map(|(from, to)| (from.as_os_str().into(), to.as_os_str().into())).collect();
        command.argv.iter_mut().for_each(|word| replace_all(word, &devices));
        for (_, value) in command.env.iter_mut().filter(|(name, _)| name != "PWD") {
            let in_copy = |path: &AbsPath| {
                let (home, copy) = self.home.as_ref()?;
                let leads_there =
                    path.is_within(home) && self.folders.keys().any(|from| from.is_beneath(path));
                leads_there.then(|| copy.join(path.relative_to(home)))
            };
            match AbsPath::new(&*value).and_then(|path| self.moved(&path).or_else(|| in_copy(&path))) {
                Some(path) => *value = path.as_os_str().into(),
                None => [&devices[..], also].into_iter().for_each(|pairs| replace_all(value, pairs)),
            }
        }
        let (home, temporary) =
            (self.home_copy(), self.folders.iter().find(|(from, _)| is_temporary(from)).map(|(_, to)| to));
        // The last of two with one name counts.
        let set = [("HOME", home), ("TMPDIR", temporary), ("TMUX_TMPDIR", temporary)];
        command.env.extend(
            set.into_iter().filter_map(|(name, folder)| Some((name.into(), folder?.as_os_str().into()))),
        );
    }
}

/// On macOS `/tmp` is a symlink.
fn is_temporary(path: &AbsPath) -> bool {
    matches!(path.to_str(), Some("/tmp" | "/private/tmp"))
}

/// What the link at `link` with this text leads to, from wherever a copy of it lies.
fn path_of(link: &AbsPath, text: &OsStr) -> std::path::PathBuf {
    link.parent().map_or_else(|| text.into(), |folder| std::path::Path::join(&folder, text))
}

/// Fills `copy` with a link to each entry of `folder`, or to what `changed` has in its place.
fn mirror(folder: &AbsPath, copy: &AbsPath, changed: &BTreeMap<AbsPath, AbsPath>) -> io::Result<()> {
    fs::create_dir(copy)?;
    let beneath = changed.keys().filter(|path| path.is_beneath(folder));
    let mut names: BTreeSet<OsString> =
        beneath.filter_map(|path| path.relative_to(folder).iter().next()).map(Into::into).collect();
    match fs::read_dir(folder) {
        Err(error) if error.kind() == ErrorKind::NotFound => {}
        entries => {
            names.extend(entries?.map(|entry| Ok(entry?.file_name())).collect::<io::Result<Vec<_>>>()?)
        }
    }
    for (real, place) in names.iter().map(|name| (folder.join(name), copy.join(name))) {
        match changed.get(&real) {
            None if changed.keys().any(|path| path.is_beneath(&real)) => mirror(&real, &place, changed),
            other => symlink(other.unwrap_or(&real), place),
        }?;
    }
    Ok(())
}

fn replace_all(text: &mut OsString, pairs: &[(OsString, OsString)]) {
    for (old, new) in pairs {
        let (mut rest, mut replaced) = (text.as_bytes(), Vec::new());
        while let Some(start) = rest.windows(old.len()).position(|part| part == old.as_bytes()) {
            replaced.extend([&rest[..start], new.as_bytes()].concat());
            rest = &rest[start + old.len()..];
        }
        *text = OsString::from_vec([&replaced, rest].concat());
    }
}
