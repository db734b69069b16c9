//! The plan: everything a backend must do to the file system, decided before anything is done.

mod answer;
mod guard;
mod mounts;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::time::Instant;

use airlock_base::AbsPath;
use airlock_base::resolve::{Link, PathKind};
use serde::{Deserialize, Serialize};

pub use self::answer::Answer;
pub use self::guard::{Guard, Protection};
pub use self::mounts::{Mount, MountKind, Stub};
use crate::host::LANDLOCK_RENAMES;
use crate::{Access, Backend, FsPolicy, Host, PathRule, View, Visibility};

/// Why no plan can enforce a policy.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs)]
pub enum PlanError {
    #[error("cannot look up {path}: {cause}; repair that path, or remove the rule that names it")]
    Lookup { path: AbsPath, cause: io::Error },
    #[error("cannot search {folder} for .env files: {cause}; repair or move that folder")]
    Scan { folder: AbsPath, cause: io::Error },
    #[error(
        "{place}: the rule leads through {link}, a symlink that a sandbox can replace; \
         if you mean {target}, name that instead"
    )]
    PlantableLink { place: String, link: AbsPath, target: AbsPath },
    #[error(
        "{path} is protected, but has a second name (a hard link) by which a sandbox could reach it; \
         remove that one, or replace this file with a copy of itself"
    )]
    HardLink { path: AbsPath },
    #[error("{place}: {path} cannot be restricted, as each sandbox has its own; remove the rule")]
    OwnFolder { place: String, path: AbsPath },
    #[error(
        "the current directory {cwd} is hidden from the sandbox ({place}); \
         start from another folder, or pass --allow-write with this one"
    )]
    HiddenDirectory { cwd: AbsPath, place: String },
}

/// What a sandbox's file system is made of.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Plan {
    /// The mounts by where they go, each after the one that holds it. The first is `/`.
    pub mounts: BTreeMap<AbsPath, Mount>,
    /// The host's sockets that may be connected to.
    pub sockets: Vec<AbsPath>,
    /// The launcher's home folder.
    pub home: AbsPath,
    /// The version of Landlock that the plan counts on.
    pub landlock: u32,
    /// What mounts alone cannot keep protected while the sandbox runs.
    pub guard: Guard,
    /// The resolved rules that the plan enforces.
    #[serde(skip)]
    pub view: View,
    /// The policy's rules, and those that the search for `.env` files and sockets added.
    #[serde(skip)]
    pub rules: Vec<PathRule>,
}

impl Plan {
    /// Resolves `policy` for a command that starts in `cwd`.
    pub fn new(policy: &FsPolicy, cwd: &AbsPath, host: &Host) -> Result<Self, PlanError> {
        let as_of = host.as_of.unwrap_or_else(Instant::now);
        let scan = policy.dotenv.as_ref().map(|dotenv| dotenv.scan(as_of)).transpose();
        let scan = scan.map_err(|(folder, cause)| PlanError::Scan { folder, cause })?.unwrap_or_default();
        let mut rules = policy.rules.clone();
        let hidden = scan.to_hide.iter().chain(&host.sockets);
        rules.extend(hidden.map(|path| PathRule::built_in(Access::Deny, path.clone())));

        let mut view = View::new(&rules, &policy.untrusted, host)?;
        view.doubted.clone_from(&policy.doubted);
        let own_link = |(at, to): &(AbsPath, AbsPath)| Link {
            path: at.clone(),
            target: to.as_os_str().into(),
            is_last: true,
        };
        view.links.retain(|link| policy.links.iter().all(|(at, _)| link.path != *at));
        view.links.extend(policy.links.iter().map(own_link));
        if !view.at(cwd).shows_host() {
            let place =
                view.source_at(cwd).map_or_else(|| "no rule shows it".to_owned(), ToString::to_string);
            return Err(PlanError::HiddenDirectory { cwd: cwd.clone(), place });
        }
        // An earlier session can have made the link, before the file was protected.
        let is_linked =
            |path: &AbsPath| path.symlink_metadata().is_ok_and(|file| file.is_file() && file.nlink() > 1);
        let protected = view
            .entries
            .iter()
            .filter(|(_, entry)| entry.found == PathKind::File && entry.visibility != Visibility::Writable);
        if let Some(path) = protected
            .map(|(path, _)| path)
            .find(|path| view.around(path) == Visibility::Writable && is_linked(path))
        {
            return Err(PlanError::HardLink { path: path.clone() });
        }
        let named_sockets = view
            .entries
            .iter()
            .filter(|(_, entry)| entry.found == PathKind::Socket && entry.visibility == Visibility::Writable);
        let mounts = mounts::arrange(&view, policy);
        Ok(Self {
            sockets: named_sockets.map(|(path, _)| path.clone()).collect(),
            home: policy.home.clone(),
            landlock: host.landlock,
            guard: Guard::new(&view, &mounts, policy.dotenv.as_ref(), scan),
            mounts,
            view,
            rules,
        })
    }

    /// What `backend` does for this plan, in order, for people.
    pub fn steps(&self, backend: Backend) -> Vec<String> {
        let mut steps = Vec::new();
        let [capabilities, seccomp] =
            ["drop every capability", "install the seccomp filter"].map(str::to_owned);
        let landlock = format!("apply Landlock, version {}", self.landlock);
        if backend.has_namespaces() {
            steps.push("enter the namespaces".to_owned());
            steps.extend(self.mounts.iter().map(|(path, mount)| format!("mount {path}: {}", mount.kind)));
            steps.push("verify the mounts".to_owned());
            steps.extend(
                [capabilities, seccomp]
                    .into_iter()
                    .chain((self.landlock >= LANDLOCK_RENAMES).then_some(landlock)),
            );
        } else {
            steps.push("fill the sandbox's own folder".to_owned());
            match backend {
                Backend::Landlock => steps.extend([capabilities, landlock, seccomp]),
                Backend::Seatbelt => steps.push("apply the Seatbelt profile".to_owned()),
                _ => {}
            }
        }
        steps.push("start the command".to_owned());
        steps
    }
}
