//! Translates a plan into arguments for bubblewrap, and lists the mounts that must exist afterwards.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileTypeExt;

use airlock_base::{AbsPath, Context};
use serde::{Deserialize, Serialize};

use super::mounts::devices::{BLANK_FILE, BLANK_FOLDER};
use super::mounts::stubs::{create_blank_file, create_stubs};
use crate::backend::airlock_folder::AirlockFolder;
use crate::error::SetupError;
use crate::plan::builtin_paths::{AIRLOCK_FOLDER, DEV_AND_PROC, is_host_device};
use crate::plan::{Mount, MountKind, Plan, Stub};
use crate::sys::linux::mount::open_path;

/// A mount that bubblewrap is told to make. PID 1 verifies each mount, because bubblewrap follows symlinks, and
/// another sandbox could create a symlink just before the mount is made.
#[derive(Serialize, Deserialize)]
pub struct ExpectedMount {
    pub read_only: bool,
    /// For a bind mount, the device and inode numbers of the host's file.
    pub source_id: Option<(u64, u64)>,
}

/// A host file that is not in the plan, and that is mounted read-only in Airlock's folder.
pub struct ExtraFile {
    pub source: AbsPath,
    /// The mount point, as a real path in the [`AirlockFolder`].
    pub mount_point: AbsPath,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum BindMode {
    ReadOnly,
    Writable,
    Device,
}

/// The mount arguments for one run of bubblewrap.
pub struct BwrapArguments<'a> {
    pub args: Vec<OsString>,
    /// The mounts that are visible once bubblewrap has finished, by mount point.
    pub expected: BTreeMap<AbsPath, ExpectedMount>,
    airlock_folder: &'a AirlockFolder,
    /// The most bytes that each private folder holds.
    private_size: Option<u64>,
}

impl<'a> BwrapArguments<'a> {
    /// Also creates, in `scratch`, the files that the arguments refer to.
    pub fn new(
        plan: &'a Plan,
        airlock_folder: &'a AirlockFolder,
        scratch: &AbsPath,
        extra_files: Vec<ExtraFile>,
        private_size: Option<u64>,
    ) -> Result<Self, SetupError> {
        fs::create_dir(airlock_folder.real_path(BLANK_FOLDER))
            .and_then(|()| create_blank_file(&airlock_folder.real_path(BLANK_FILE)))
            .context(format_args!("fill {scratch}"))?;
        // Bubblewrap would follow a symlink instead of mounting on it. A stand-in lacks the host's symlinks.
        let is_in_stand_in = |path: &AbsPath| {
            let folder = path.parent().and_then(|parent| plan.mounts.get(&parent));
            matches!(folder, Some(Mount { kind: MountKind::StandIn(_), .. }))
        };
        let mounts: Vec<_> = plan
            .mounts
            .iter()
            .filter(|(path, _)| {
                !path.starts_with(AIRLOCK_FOLDER) && (!path.is_symlink() || is_in_stand_in(path))
            })
            .collect();

        let mut arguments =
            Self { args: Vec::new(), expected: BTreeMap::new(), airlock_folder, private_size };
        for (index, (path, mount)) in mounts.into_iter().enumerate() {
            let scratch_file = scratch.join(index.to_string());
            arguments
                .add_mount(path, mount, &scratch_file)
                .context(format_args!("prepare the mount at {path}"))?;
        }
        for ExtraFile { source, mount_point } in extra_files {
            let sandbox_path =
                AbsPath::from_root(AIRLOCK_FOLDER).join(mount_point.relative_to(&airlock_folder.path));
            create_blank_file(&mount_point)
                .and_then(|()| arguments.bind(BindMode::ReadOnly, &source, &sandbox_path))
                .context(format_args!("show {source} in the sandbox"))?;
        }
        // New file systems are made read-only last, because bubblewrap has to create mount points in them.
        for (path, expected) in &arguments.expected {
            if expected.read_only && expected.source_id.is_none() {
                arguments.args.extend(["--remount-ro".into(), path.as_os_str().into()]);
            }
        }
        Ok(arguments)
    }

    /// `scratch_file` is an unused path, for a mount that needs a file on the host.
    fn add_mount(&mut self, path: &AbsPath, mount: &Mount, scratch_file: &AbsPath) -> io::Result<()> {
        let airlock_folder = self.airlock_folder;
        match &mount.kind {
            MountKind::ReadOnly | MountKind::Writable if is_host_device(path) => {
                self.bind(BindMode::Device, path, path)?
            }
            MountKind::ReadOnly => self.bind(BindMode::ReadOnly, path, path)?,
            MountKind::Writable => self.bind(BindMode::Writable, path, path)?,
            MountKind::Overlay { hidden, copies, .. } => {
                self.new_read_only_fs("--tmpfs", path);
                self.bind_entries_except(path, hidden)?;
                for (index, (secret, copy)) in copies.iter().enumerate() {
                    let file = AbsPath::from_root(scratch_file.with_added_extension(index.to_string()));
                    fs::write(&file, copy)?;
                    self.bind(BindMode::ReadOnly, &file, secret)?;
                }
            }
            MountKind::BlankFolder => self.new_read_only_fs("--tmpfs", path),
            MountKind::BlankFile => {
                self.bind(BindMode::ReadOnly, &airlock_folder.real_path(BLANK_FILE), path)?
            }
            MountKind::Text(content) => {
                fs::write(scratch_file, content)?;
                self.bind(BindMode::ReadOnly, scratch_file, path)?;
            }
            MountKind::Private => {
                if let Some(size) = self.private_size {
                    self.push("--size", &[size.to_string().as_ref()]);
                }
                self.new_writable_fs("--tmpfs", path);
            }
            MountKind::StandIn(folder) => {
                // The stubs, including the symlinks, are created directly in the host folder.
                create_stubs(folder, path, &mount.stubs)?;
                return self.bind(BindMode::Writable, folder, path);
            }
            MountKind::Devices => {
                self.new_read_only_fs("--dev", path);
                self.bind(BindMode::ReadOnly, &airlock_folder.path, &AbsPath::from_root(AIRLOCK_FOLDER))?;
            }
            MountKind::Processes if rustix::process::geteuid().is_root() => {
                self.new_read_only_fs("--proc", path)
            }
            MountKind::Processes => self.new_writable_fs("--proc", path),
        }
        // Bubblewrap creates missing mount points itself, so only the symlink stubs need arguments.
        for (link, stub) in &mount.stubs {
            if let Stub::Link(target) = stub {
                self.push("--symlink", &[target, link.as_os_str()]);
            }
        }
        Ok(())
    }

    /// Emulates an overlay with one mount for each entry, because older versions of bubblewrap cannot mount overlays.
    fn bind_entries_except(&mut self, folder: &AbsPath, hidden: &BTreeSet<AbsPath>) -> io::Result<()> {
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            let file_type = entry.file_type()?;
            let path = folder.join(entry.file_name());
            if hidden.contains(&path)
                || file_type.is_socket()
                || DEV_AND_PROC.iter().any(|name| *path == **name)
            {
                continue;
            }
            if file_type.is_symlink() {
                self.push("--symlink", &[fs::read_link(&path)?.as_os_str(), path.as_os_str()]);
            } else if hidden.iter().any(|hidden_path| hidden_path.is_beneath(&path)) {
                self.push("--dir", &[path.as_os_str()]);
                self.bind_entries_except(&path, hidden)?;
            } else {
                match self.bind(BindMode::ReadOnly, &path, &path) {
                    // The entry was removed after the folder was listed.
                    Err(error) if error.kind() == ErrorKind::NotFound => {}
                    result => result?,
                }
            }
        }
        Ok(())
    }

    fn bind(&mut self, mode: BindMode, source: &AbsPath, mount_point: &AbsPath) -> io::Result<()> {
        let stat = rustix::fs::fstat(open_path(source)?)?;
        let source_id = Some((stat.st_dev, stat.st_ino));
        self.expect_mount(mount_point, ExpectedMount { read_only: mode == BindMode::ReadOnly, source_id });
        let option = match mode {
            BindMode::ReadOnly => "--ro-bind",
            BindMode::Writable => "--bind",
            BindMode::Device => "--dev-bind",
        };
        self.push(option, &[source.as_os_str(), mount_point.as_os_str()]);
        Ok(())
    }

    fn new_read_only_fs(&mut self, option: &str, mount_point: &AbsPath) {
        self.new_fs(option, mount_point, ExpectedMount { read_only: true, source_id: None });
    }

    fn new_writable_fs(&mut self, option: &str, mount_point: &AbsPath) {
        self.new_fs(option, mount_point, ExpectedMount { read_only: false, source_id: None });
    }

    fn new_fs(&mut self, option: &str, mount_point: &AbsPath, expected: ExpectedMount) {
        self.expect_mount(mount_point, expected);
        // Bubblewrap's root is already an empty tmpfs.
        if mount_point.parent().is_some() {
            self.push(option, &[mount_point.as_os_str()]);
        }
    }

    /// The new mount covers the earlier mounts beneath `mount_point`, so those cannot be expected to be visible.
    fn expect_mount(&mut self, mount_point: &AbsPath, expected: ExpectedMount) {
        self.expected.retain(|path, _| !path.is_beneath(mount_point));
        self.expected.insert(mount_point.clone(), expected);
    }

    fn push(&mut self, option: &str, values: &[&OsStr]) {
        self.args.push(option.into());
        self.args.extend(values.iter().map(OsString::from));
    }
}
