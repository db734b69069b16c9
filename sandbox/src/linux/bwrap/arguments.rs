//! A plan as bubblewrap's arguments, with what must be found at each path afterwards.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileTypeExt;

use airlock_base::{AbsPath, Context};
use serde::{Deserialize, Serialize};

use crate::backend::unpinned_by_bwrap;
use crate::launch::{OWN_FOLDER, SetupError};
use crate::linux::devices::{BLANK_FILE, BLANK_FOLDER};
use crate::linux::mount::locate;
use crate::linux::scratch::{blank_file, make_stubs};
use crate::relocation::OwnFolder;
use crate::view::OWN_FOLDERS;
use crate::{Mount, MountKind, Plan, Stub};

/// One mount, as it is meant. Bubblewrap follows symlinks, and another sandbox could plant one at the last moment.
#[derive(Serialize, Deserialize)]
pub struct Expected {
    pub read_only: bool,
    /// The device and the inode of the host's file.
    pub file: Option<(u64, u64)>,
}

pub struct Arguments<'a> {
    pub words: Vec<OsString>,
    pub expected: BTreeMap<AbsPath, Expected>,
    own: &'a OwnFolder,
}

impl<'a> Arguments<'a> {
    /// `files` are to be shown too, each at its place in `own`.
    pub fn new(
        plan: &Plan,
        own: &'a OwnFolder,
        scratch: &AbsPath,
        files: Vec<(AbsPath, AbsPath)>,
    ) -> Result<Self, SetupError> {
        let mut arguments = Self { words: Vec::new(), expected: BTreeMap::new(), own };
        fs::create_dir(own.place(BLANK_FOLDER))
            .and_then(|()| blank_file(&own.place(BLANK_FILE)))
            .context(format_args!("fill {scratch}"))?;
        let unpinned: BTreeSet<&AbsPath> = unpinned_by_bwrap(plan).collect();
        let wanted =
            plan.mounts.iter().filter(|(path, _)| !path.starts_with(OWN_FOLDER) && !unpinned.contains(path));
        for (index, (path, mount)) in wanted.enumerate() {
            let added = arguments.add(path, mount, &unpinned, &scratch.join(index.to_string()));
            added.context(format_args!("prepare the mount at {path}"))?;
        }
        for (file, place) in files {
            let inside = AbsPath::from_root(OWN_FOLDER).join(place.relative_to(&own.0));
            blank_file(&place)
                .and_then(|()| arguments.bind("--ro-bind", &file, &inside))
                .context(format_args!("show {file} in the sandbox"))?;
        }
        // Last, as mount points are made in them.
        let made =
            arguments.expected.iter().filter(|(_, expected)| expected.read_only && expected.file.is_none());
        let closing: Vec<OsString> =
            made.flat_map(|(path, _)| ["--remount-ro".into(), path.as_os_str().into()]).collect();
        arguments.words.extend(closing);
        Ok(arguments)
    }

    fn add(
        &mut self,
        path: &AbsPath,
        mount: &Mount,
        unpinned: &BTreeSet<&AbsPath>,
        spare: &AbsPath,
    ) -> io::Result<()> {
        match &mount.kind {
            MountKind::ReadOnly | MountKind::Writable { .. }
                if crate::linux::devices::is_host_device(path) =>
            {
                self.bind("--dev-bind", path, path)?
            }
            MountKind::ReadOnly => self.bind("--ro-bind", path, path)?,
            MountKind::Writable { pins } => {
                // As in `filesystem::pin`, these go on a copy that the writable one covers.
                let pins: Vec<&AbsPath> = pins.iter().rev().filter(|pin| !unpinned.contains(pin)).collect();
                if !pins.is_empty() {
                    self.push("--ro-bind", &[path.as_os_str(); 2]);
                }
                for pin in pins {
                    let blank = self.own.place(if pin.is_dir() { BLANK_FOLDER } else { BLANK_FILE });
                    self.push("--ro-bind", &[blank.as_os_str(), pin.as_os_str()]);
                }
                self.bind("--bind", path, path)?;
            }
            MountKind::Veil { hidden } => {
                self.make("--tmpfs", path, true);
                self.show_all_but(path, hidden)?;
            }
            MountKind::BlankFolder => self.make("--tmpfs", path, true),
            MountKind::BlankFile => self.bind("--ro-bind", &self.own.place(BLANK_FILE), path)?,
            MountKind::Text(content) => {
                fs::write(spare, content).and_then(|()| self.bind("--ro-bind", spare, path))?
            }
            MountKind::Private => self.make("--tmpfs", path, false),
            MountKind::StandIn(folder) => {
                return make_stubs(folder, path, &mount.stubs)
                    .and_then(|()| self.bind("--bind", folder, path));
            }
            MountKind::Devices => {
                self.make("--dev", path, true);
                self.bind("--ro-bind", &self.own.0, &AbsPath::from_root(OWN_FOLDER))?;
            }
            MountKind::Processes => self.make("--proc", path, rustix::process::geteuid().is_root()),
        }
        for (link, stub) in &mount.stubs {
            if let Stub::Link(text) = stub {
                self.push("--symlink", &[text, link.as_os_str()]);
            }
        }
        Ok(())
    }

    /// Entry by entry, as older versions have no overlay.
    fn show_all_but(&mut self, folder: &AbsPath, hidden: &BTreeSet<AbsPath>) -> io::Result<()> {
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            let (kind, path) = (entry.file_type()?, folder.join(entry.file_name()));
            if hidden.contains(&path) || kind.is_socket() || OWN_FOLDERS.iter().any(|own| *path == **own) {
                continue;
            }
            if kind.is_symlink() {
                self.push("--symlink", &[fs::read_link(&path)?.as_os_str(), path.as_os_str()]);
            } else if hidden.iter().any(|name| name.is_beneath(&path)) {
                self.push("--dir", &[path.as_os_str()]);
                self.show_all_but(&path, hidden)?;
            } else {
                match self.bind("--ro-bind", &path, &path) {
                    // Removed since it was listed.
                    Err(error) if error.kind() == ErrorKind::NotFound => {}
                    bound => bound?,
                }
            }
        }
        Ok(())
    }

    fn bind(&mut self, option: &str, from: &AbsPath, to: &AbsPath) -> io::Result<()> {
        let found = rustix::fs::fstat(locate(from)?)?;
        self.expect(
            to,
            Expected { read_only: option == "--ro-bind", file: Some((found.st_dev, found.st_ino)) },
        );
        self.push(option, &[from.as_os_str(), to.as_os_str()]);
        Ok(())
    }

    fn make(&mut self, option: &str, path: &AbsPath, read_only: bool) {
        self.expect(path, Expected { read_only, file: None });
        // Its root is an empty tmpfs already.
        if path.parent().is_some() {
            self.push(option, &[path.as_os_str()]);
        }
    }

    /// What was beneath `path` is covered from now on.
    fn expect(&mut self, path: &AbsPath, expected: Expected) {
        self.expected.retain(|covered, _| !covered.is_beneath(path));
        self.expected.insert(path.clone(), expected);
    }

    fn push(&mut self, option: &str, values: &[&OsStr]) {
        self.words.extend([option.as_ref()].iter().chain(values).map(OsString::from));
    }
}
