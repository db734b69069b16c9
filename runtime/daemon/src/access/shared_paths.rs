//! The `paths` of a shared wing. People other than the host user can write there, so no policy may depend on
//! their contents.

use std::os::unix::fs::MetadataExt;

use airlock_base::resolve::{Resolved, resolve};
use airlock_base::{AbsPath, Context, IoError};
use airlock_policy::context::LaunchContext;
use airlock_policy::language::{Layers, PolicyError};
use airlock_policy::profile::Profiles;
use airlock_sandbox::HostFacts;

use super::policy::{self, AccessPolicy};
use super::wing_config::{PathEntry, WingConfig};

/// Why the paths of a shared wing cannot be used safely.
#[derive(Debug, thiserror::Error)]
pub enum SharedPathError {
    /// A path or the mount table cannot be read.
    #[error(transparent)]
    Io(#[from] IoError),
    /// The host user's policy is invalid.
    #[error(transparent)]
    Policy(#[from] PolicyError),
    /// The host user's profiles cannot be read.
    #[error(transparent)]
    Profiles(#[from] airlock_policy::Error),
    /// An entry of `paths` cannot be expanded.
    #[error(transparent)]
    InvalidEntry(airlock_policy::context::PathError),
    /// An entry is resolved through this symlink, which is inside a shared path.
    #[error(
        "`paths` in wing.yaml leads through the link {0}, which a session could point anywhere; name the link's \
         target, or replace the link with a folder"
    )]
    WritableLink(AbsPath),
    /// This entry is inside another one, and does not exist as a folder.
    #[error(
        "{0} of `paths` in wing.yaml is inside another entry and is not a folder yet, so a session could put \
         a link there; create it"
    )]
    MissingNestedFolder(String),
    /// This policy file has more than one hard link.
    #[error("the policy file {0} has another hard link, which a session might write; replace it with a copy")]
    HardLinkedPolicy(AbsPath),
    /// A policy file can be reached from inside a shared path.
    #[error(
        "the policy file {file} is writable as {alias}, through {entry} of `paths`; a shared wing needs its \
         policies outside every path"
    )]
    WritablePolicy {
        /// The policy file.
        file: AbsPath,
        /// The name of the file, or of a symlink that leads to it, inside the shared path.
        alias: AbsPath,
        /// The entry of `paths`.
        entry: String,
    },
}

/// The entries of `paths`, resolved.
pub struct SharedPaths<'a>(Vec<SharedPath<'a>>);

struct SharedPath<'a> {
    entry: &'a PathEntry,
    /// The entry's folder, without symlinks.
    root: AbsPath,
}

impl<'a> SharedPaths<'a> {
    /// Resolves the entries for the host user, and rejects any that a session could redirect.
    pub fn resolve(wing: &'a WingConfig, host: &LaunchContext) -> Result<Self, SharedPathError> {
        let mut paths = Self(Vec::new());
        let mut links = Vec::new();
        for entry in wing.paths.iter().flatten() {
            let expanded = host.expand_path(entry.path().as_ref(), &host.home);
            let resolved = look_up(&expanded.map_err(SharedPathError::InvalidEntry)?)?;
            links.extend(resolved.links.into_iter().map(|link| link.path));
            paths.0.push(SharedPath { entry, root: resolved.target });
        }
        if let Some(link) = links.into_iter().find(|link| paths.is_beneath_a_root(link)) {
            return Err(SharedPathError::WritableLink(link));
        }
        for SharedPath { entry, root } in &paths.0 {
            if paths.is_beneath_a_root(root) && !root.is_dir() {
                return Err(SharedPathError::MissingNestedFolder(entry.path().to_owned()));
            }
        }
        Ok(paths)
    }

    pub fn roots(&self) -> impl Iterator<Item = &AbsPath> {
        self.0.iter().map(|path| &path.root)
    }

    /// The shared path through which `member` may use `folder`. The innermost entry that contains the folder
    /// decides. If two entries name the same folder, one that excludes the member wins.
    pub fn root_for(&self, folder: &AbsPath, member: &str) -> Option<&AbsPath> {
        let containing = self.0.iter().filter(|path| folder.is_within(&path.root));
        let innermost =
            containing.max_by_key(|path| (path.root.iter().count(), !path.entry.is_open_to(member)))?;
        innermost.entry.is_open_to(member).then_some(&innermost.root)
    }

    fn is_beneath_a_root(&self, path: &AbsPath) -> bool {
        self.roots().any(|root| path.is_beneath(root))
    }

    /// Fails if a session in a shared path could change or replace the policy file `file`.
    fn check_not_writable(&self, file: &AbsPath, machine: &HostFacts) -> Result<(), SharedPathError> {
        let Resolved { target, links, .. } = look_up(file)?;
        if target.metadata().is_ok_and(|metadata| metadata.is_file() && metadata.nlink() > 1) {
            return Err(SharedPathError::HardLinkedPolicy(file.clone()));
        }
        for step in links.into_iter().map(|link| link.path).chain([target]) {
            for alias in machine.aliases(&step).into_iter().chain([step]) {
                if let Some(shared) = self.0.iter().find(|shared| alias.is_within(&shared.root)) {
                    let entry = shared.entry.path().to_owned();
                    return Err(SharedPathError::WritablePolicy { file: file.clone(), alias, entry });
                }
            }
        }
        Ok(())
    }
}

/// Rejects a shared wing on which one of the host user's policy files can be changed through a shared path.
pub fn check_policy_files(policy: &AccessPolicy, host: &LaunchContext) -> Result<(), SharedPathError> {
    if !policy.is_shared() {
        return Ok(());
    }
    let shared_paths = SharedPaths::resolve(&policy.wing, host)?;
    let user_policy =
        Layers::read_user_policy(&LaunchContext { workspace: host.home.clone(), ..host.clone() })?;
    let mut files = policy::FILES.map(|name| host.state.unresolved_path.join(name)).to_vec();
    files.extend(user_policy.files.into_iter().map(|file| file.path));
    files.extend(Profiles::read(host)?.files());
    let machine = HostFacts::probe().context("read this machine's mounts")?;
    files.iter().try_for_each(|file| shared_paths.check_not_writable(file, &machine))
}

fn look_up(path: &AbsPath) -> Result<Resolved, IoError> {
    resolve(path).context(format_args!("look up {path}"))
}
