//! The [`Plan`], and how it is built from a policy.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::time::Instant;

use airlock_base::AbsPath;
use airlock_base::resolve::{Link, PathKind};
use serde::{Deserialize, Serialize};

use super::error::PlanError;
use super::guard::Guard;
use super::host::HostFacts;
use super::mounts::{self, Mount};
use super::rule::{Access, FsPolicy, PathRule};
use super::view::{View, Visibility};
use super::writes::WriteRules;
use crate::scan::DotEnvFiles;

/// A complete description of a sandbox's file system.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Plan {
    /// The mounts, by mount point. Each mount sorts after the mount that contains it, so `/` is first.
    pub mounts: BTreeMap<AbsPath, Mount>,
    /// The host's Unix sockets that the sandbox may connect to.
    pub sockets: Vec<AbsPath>,
    /// The launcher's home folder.
    pub home: AbsPath,
    /// The Landlock ABI version that the plan relies on.
    pub landlock: u32,
    /// The rules by which the write broker judges each change in a writable folder.
    pub writes: WriteRules,
    /// The hidden paths that mounts alone cannot keep hidden while the sandbox runs.
    pub guard: Guard,
    /// The resolved rules that the plan enforces.
    #[serde(skip)]
    pub view: View,
    /// The policy's rules, followed by the rules that hide `.env` files and the host's sockets.
    #[serde(skip)]
    pub rules: Vec<PathRule>,
}

impl Plan {
    /// Resolves `policy` for a command that starts in `cwd`.
    pub fn new(policy: &FsPolicy, cwd: &AbsPath, host: &HostFacts) -> Result<Self, PlanError> {
        let dotenv_files = match &policy.dotenv {
            Some(dotenv) => dotenv.scan(host.fresh_since.unwrap_or_else(Instant::now))?,
            None => DotEnvFiles::default(),
        };
        let mut rules = policy.rules.clone();
        for path in dotenv_files.to_hide.iter().chain(&host.sockets_to_hide) {
            rules.push(PathRule::built_in(Access::Deny, path.clone()));
        }

        if host.lacks_broker {
            let read_only = policy.read_only_without_broker.iter().cloned();
            rules.extend(read_only.map(|path| PathRule::built_in(Access::DenyWrite, path)));
            for rule in rules.iter_mut().filter(|rule| rule.access == Access::Hold) {
                rule.access = Access::DenyWrite;
            }
        }

        let mut view = View::new(&rules, &policy.untrusted, host)?;
        view.previously_writable.clone_from(&policy.previously_writable);
        override_links(&mut view, &policy.links);
        check_cwd_is_visible(&view, cwd)?;
        check_no_hard_links(&view, &policy.read_only_without_broker)?;

        let mounts = mounts::choose_mounts(&view, policy, host.lacks_broker);
        Ok(Self {
            sockets: granted_sockets(&view),
            home: policy.home.clone(),
            landlock: host.landlock,
            writes: WriteRules::new(&view, policy.held.clone()),
            guard: Guard::new(&view, &mounts, policy.dotenv.as_ref(), dotenv_files),
            mounts,
            view,
            rules,
        })
    }
}

/// Adds the policy's symlinks to the view. Each replaces any symlink of the host at the same path.
fn override_links(view: &mut View, links: &[(AbsPath, AbsPath)]) {
    view.links.retain(|host_link| links.iter().all(|(path, _)| host_link.path != *path));
    for (path, target) in links {
        view.links.push(Link { path: path.clone(), target: target.as_os_str().into(), is_last: true });
    }
}

fn check_cwd_is_visible(view: &View, cwd: &AbsPath) -> Result<(), PlanError> {
    if view.at(cwd).shows_host() {
        return Ok(());
    }
    let location = view.source_at(cwd).map(ToString::to_string);
    Err(PlanError::HiddenDirectory { cwd: cwd.clone(), location })
}

/// Rejects a protected file in a writable folder if the file has another hard link. An earlier session may have
/// created that link before the file was protected. `held` are the held paths to check.
fn check_no_hard_links(view: &View, held: &[AbsPath]) -> Result<(), PlanError> {
    let restricted = view
        .entries
        .iter()
        .filter(|(_, entry)| entry.kind == PathKind::File && entry.visibility != Visibility::Writable);
    for path in restricted.map(|(path, _)| path).chain(held) {
        if view.enclosing(path) == Visibility::Writable
            && path.symlink_metadata().is_ok_and(|file| file.is_file() && file.nlink() > 1)
        {
            return Err(PlanError::HardLink { path: path.clone() });
        }
    }
    Ok(())
}

/// The sockets that a rule names and makes writable.
fn granted_sockets(view: &View) -> Vec<AbsPath> {
    view.entries
        .iter()
        .filter(|(_, entry)| entry.kind == PathKind::Socket && entry.visibility == Visibility::Writable)
        .map(|(path, _)| path.clone())
        .collect()
}
