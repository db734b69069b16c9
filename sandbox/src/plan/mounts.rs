//! Chooses the mounts that make a [`View`] true.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::fmt;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;

use airlock_base::AbsPath;
use airlock_base::resolve::{PathKind, resolve};
use serde::{Deserialize, Serialize};

use crate::{Access, FsPolicy, View, Visibility, open_exact};

/// An amended file travels in the plan.
const LARGEST_AMENDED: u64 = 1 << 20;

/// What is mounted at a path.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum MountKind {
    /// The host's own, read-only.
    ReadOnly,
    /// The host's own, writable.
    Writable {
        /// What cannot be moved or removed beneath it.
        pins: BTreeSet<AbsPath>,
    },
    /// The host's folder, read-only, without certain names. Unlike a mask on each of them, a veil
    /// holds when the host replaces one or creates it later.
    Veil {
        /// The names left out, at any depth.
        hidden: BTreeSet<AbsPath>,
    },
    /// An empty read-only folder.
    BlankFolder,
    /// A file that cannot be opened.
    BlankFile,
    /// A read-only file with this content.
    Text(#[serde(with = "serde_bytes")] Vec<u8>),
    /// An empty writable folder.
    Private,
    /// This folder of the host's, writable, in place of another.
    StandIn(AbsPath),
    /// The sandbox's own `/dev`.
    Devices,
    /// The sandbox's own `/proc`.
    Processes,
}

impl fmt::Display for MountKind {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::ReadOnly => out.write_str("read-only"),
            Self::Writable { pins } => write!(out, "writable, with {} paths pinned", pins.len()),
            Self::Veil { hidden } => write!(out, "read-only, without {} names", hidden.len()),
            Self::BlankFolder | Self::BlankFile => out.write_str("hidden"),
            Self::Text(_) => out.write_str("an amended copy"),
            Self::StandIn(_) => out.write_str("a stand-in"),
            Self::Private | Self::Devices | Self::Processes => out.write_str("the sandbox's own"),
        }
    }
}

/// Something made inside a mount because the host's entry of that name is out of sight.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stub {
    /// A folder to mount on.
    Folder,
    /// A file to mount on.
    File,
    /// A symlink with this text.
    Link(OsString),
}

/// One mount of a plan.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mount {
    /// What it shows.
    pub kind: MountKind,
    /// What must be made inside it first.
    pub stubs: BTreeMap<AbsPath, Stub>,
}

#[derive(Default)]
struct Mounts(BTreeMap<AbsPath, Mount>);

pub(super) fn arrange(view: &View, policy: &FsPolicy) -> BTreeMap<AbsPath, Mount> {
    let mut mounts = Mounts::default();
    mounts.put(&AbsPath::from_root("/"), MountKind::BlankFolder);
    let to_veil = mounts.add_entries(view);
    mounts.put(&AbsPath::from_root("/dev"), MountKind::Devices);
    mounts.put(&AbsPath::from_root("/proc"), MountKind::Processes);
    for (path, kept_at) in &policy.stand_ins {
        if mounts.0.get(path).is_some_and(|mount| mount.kind == MountKind::Private) {
            mounts.put(path, MountKind::StandIn(kept_at.clone()));
        }
    }
    mounts.add_veils(to_veil, &policy.home);
    mounts.add_toolchains(view, &policy.toolchains);
    mounts.add_amended(view, &policy.amended);
    policy.provided.iter().for_each(|(path, content)| mounts.provide(view, path, content));
    policy.git_exclude.iter().for_each(|(top, exclude)| mounts.add_git_exclude(view, top, exclude));
    mounts.add_pins(view);
    mounts.add_stubs(view);
    mounts.0
}

impl Mounts {
    fn put(&mut self, path: &AbsPath, kind: MountKind) {
        self.0.insert(path.clone(), Mount { kind, stubs: BTreeMap::new() });
    }

    /// The mount that `path` is an entry of.
    fn holder(&mut self, path: &AbsPath) -> Option<(AbsPath, &mut Mount)> {
        let point =
            AbsPath::from_root(path.ancestor_keys().skip(1).find(|folder| self.0.contains_key(*folder))?);
        self.0.get_mut(&point).map(|mount| (point, mount))
    }

    /// Adds a mount wherever the visibility changes, and returns the names that need a veil instead.
    fn add_entries(&mut self, view: &View) -> Vec<AbsPath> {
        use Visibility::{Hidden, Private, ReadOnly, Writable};
        let (mut to_veil, mut folders) = (Vec::new(), BTreeSet::new());
        for (path, entry) in &view.entries {
            let around = view.around(path);
            let kind = match (around, entry.visibility, &entry.found) {
                (outer, inner, _) if outer == inner && entry.access != Access::Private => {
                    continue;
                }
                (ReadOnly, Hidden, PathKind::Absent { from }) => {
                    // Beneath a file there is nothing to hide.
                    let is_in_folder = from.parent().is_some_and(|above| {
                        folders.contains(&above) || (above.is_dir() && folders.insert(above))
                    });
                    to_veil.extend(is_in_folder.then(|| from.clone()));
                    continue;
                }
                (ReadOnly, Hidden, PathKind::Dir | PathKind::File | PathKind::Socket | PathKind::Link) => {
                    to_veil.push(path.clone());
                    continue;
                }
                (_, Private, PathKind::Dir) | (Hidden | Private, Private, _) => MountKind::Private,
                (_, _, found) if !found.exists() => continue,
                (_, Hidden, PathKind::Dir) => MountKind::BlankFolder,
                (_, Hidden | Private, _) => MountKind::BlankFile,
                (_, ReadOnly, _) => MountKind::ReadOnly,
                (_, Writable, _) => MountKind::Writable { pins: BTreeSet::new() },
            };
            self.put(path, kind);
        }
        to_veil
    }

    /// One veil over the home folder serves every name in it. Elsewhere the name's own folder is veiled.
    fn add_veils(&mut self, names: Vec<AbsPath>, home: &AbsPath) {
        let mut wanted = BTreeSet::new();
        for name in names {
            let (Some((point, _)), Some(parent)) = (self.holder(&name), name.parent()) else { continue };
            let in_home = name.is_beneath(home) && home.is_within(&point);
            wanted.insert((if in_home { home.clone() } else { parent }, name));
        }
        for (folder, name) in wanted {
            if let Some((_, Mount { kind: MountKind::Veil { hidden }, .. })) = self.holder(&name) {
                hidden.insert(name);
            } else {
                self.put(&folder, MountKind::Veil { hidden: BTreeSet::from([name]) });
            }
        }
    }

    /// A first lookup through a veil is several times slower, so large trees go around it.
    fn add_toolchains(&mut self, view: &View, toolchains: &[AbsPath]) {
        for found in toolchains.iter().filter(|path| path.is_dir()).filter_map(|path| resolve(path).ok()) {
            let path = &found.target;
            let plain = found.kind == PathKind::Dir && view.at(path) == Visibility::ReadOnly;
            if plain
                && !self.0.contains_key(path)
                && let Some((_, Mount { kind: MountKind::Veil { hidden }, .. })) = self.holder(path)
                && !hidden.iter().any(|name| name.is_within(path))
            {
                self.put(path, MountKind::ReadOnly);
            }
        }
    }

    fn add_amended(&mut self, view: &View, amended: &[(AbsPath, String)]) {
        for (path, addition) in
            amended.iter().filter_map(|(path, text)| Some((replaceable(view, path)?, text)))
        {
            self.amend(&path, addition.as_bytes());
        }
    }

    fn provide(&mut self, view: &View, path: &AbsPath, content: &[u8]) {
        if let Some(path) =
            if path.starts_with("/dev") { Some(path.clone()) } else { replaceable(view, path) }
        {
            self.put(&path, MountKind::Text(content.to_vec()));
        }
    }

    /// `git add -A` fails on a file that it cannot open, unless it is told to leave the file out.
    fn add_git_exclude(&mut self, view: &View, top: &AbsPath, exclude: &AbsPath) {
        let mut lines = Vec::new();
        for path in view.hidden_beneath(top).filter(|path| view.around(path) == Visibility::Writable) {
            lines.extend_from_slice(b"\n/");
            for byte in path.relative_to(top).as_os_str().as_bytes() {
                // A pattern cannot hold a line end, but `?` matches one.
                lines.extend(if *byte == b'\n' {
                    vec![b'?']
                } else if b"*?[\\ ".contains(byte) {
                    vec![b'\\', *byte]
                } else {
                    vec![*byte]
                });
            }
        }
        if !lines.is_empty() && view.at(exclude).shows_host() {
            lines.push(b'\n');
            self.amend(exclude, &lines);
        }
    }

    /// A file that the sandbox could not read anyway is left as it is.
    fn amend(&mut self, path: &AbsPath, addition: &[u8]) {
        let mut content = Vec::new();
        let read = open_exact(path).and_then(|file| file.take(LARGEST_AMENDED).read_to_end(&mut content));
        if read.is_ok_and(|size| (size as u64) < LARGEST_AMENDED) {
            content.extend_from_slice(addition);
            self.put(path, MountKind::Text(content));
        }
    }

    /// Moving a folder would carry a protected path out from under its rule for the next session.
    fn add_pins(&mut self, view: &View) {
        let protected = view.entries.iter().filter(|(_, entry)| entry.visibility != Visibility::Writable);
        let paths = protected.map(|(path, _)| path).chain(&view.anchored);
        let writable: Vec<&AbsPath> = view.writable().collect();
        let exposed = paths.filter(|path| writable.iter().any(|folder| path.is_beneath(folder)));
        for path in exposed.flat_map(AbsPath::self_and_ancestors).collect::<BTreeSet<_>>() {
            if !self.0.contains_key(&path)
                && let Some((_, Mount { kind: MountKind::Writable { pins }, .. })) = self.holder(&path)
                && path.symlink_metadata().is_ok()
            {
                pins.insert(path);
            }
        }
    }

    fn add_stubs(&mut self, view: &View) {
        let stub_for = |path: &AbsPath, mount: &Mount| match view.entries.get(path).map(|entry| &entry.found)
        {
            Some(PathKind::File | PathKind::Socket) => Stub::File,
            _ if matches!(mount.kind, MountKind::Text(_)) => Stub::File,
            _ => Stub::Folder,
        };
        let points: Vec<_> =
            self.0.iter().map(|(path, mount)| (path.clone(), stub_for(path, mount))).collect();
        let links = view.links.iter().map(|link| (link.path.clone(), Stub::Link(link.target.clone())));
        for (path, stub) in points.into_iter().chain(links) {
            let Some((_, mount)) = self.holder(&path) else { continue };
            let out_of_sight = match &mount.kind {
                MountKind::BlankFolder | MountKind::Private | MountKind::StandIn(_) | MountKind::Devices => {
                    true
                }
                MountKind::Veil { hidden } => hidden.iter().any(|name| path.is_within(name)),
                _ => false,
            };
            if out_of_sight {
                mount.stubs.insert(path, stub);
            }
        }
    }
}

/// The file that `path` leads to, if the sandbox can read it and can change neither it nor its folder.
fn replaceable(view: &View, path: &AbsPath) -> Option<AbsPath> {
    let file = resolve(path).ok().filter(|to| to.kind == PathKind::File)?.target;
    (view.at(&file) == Visibility::ReadOnly && view.around(&file) == Visibility::ReadOnly).then_some(file)
}
