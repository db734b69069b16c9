//! Approval of a project's policy. The project is not the user's to trust unread, and a session can write it.

pub mod accepted_gaps;
pub mod network_grants;
pub mod prompt;
pub mod store;
pub mod terms;

use airlock_base::AbsPath;
use airlock_base::paths::real_path;
use airlock_sandbox::{Access, PathRule};

pub use self::prompt::{ask, has_terminal, show};
use self::store::{Approval, Store};
use self::terms::Terms;
use crate::Error;
use crate::blueprint::git::Repository;
use crate::language::{Layers, PolicyError, Project, file_in, folders_searched};
use crate::profile::Profiles;
use crate::setting::Setting;

/// A project's policy, weighed against what the user has approved.
pub struct Review<'a> {
    setting: &'a Setting,
    pub project: &'a Project,
    pub digest: String,
    /// What it allows beyond the user's own policy, for people.
    pub grants: Vec<String>,
    /// Why else it needs approval.
    pub concerns: Vec<String>,
    /// The folder in which these very bytes were approved.
    pub approved_in: Option<AbsPath>,
    record: Approval,
}

impl<'a> Review<'a> {
    pub fn new(
        project: &'a Project,
        layers: &Layers,
        setting: &'a Setting,
        profiles: &Profiles,
    ) -> Result<Self, Error> {
        let (store, folder, digest) = (Store::of(setting), &setting.workspace, project.chain.digest());
        let terms = Terms::of(&project.chain.policy, &layers.user.policy, setting)?;
        let record = Approval::new(folder, place_in_repository(folder, setting), &digest, &terms);
        let mut review = Self {
            setting,
            project,
            digest,
            grants: Vec::new(),
            concerns: Vec::new(),
            approved_in: None,
            record,
        };
        let own = store.read(folder)?;
        // The same bytes can name other paths: from another worktree, or once a session has put a symlink on the way.
        let covers = |approval: &&Approval| {
            approval.sha256 == review.digest && approval.reaches == review.record.reaches
        };
        if own.as_ref().filter(covers).is_some() {
            (review.approved_in, review.grants) = (Some(folder.clone()), terms.grants);
            return Ok(review);
        }
        let relatives = store.of_same_repository(&review.record)?;
        review.approved_in = relatives.iter().find(covers).map(Approval::folder).transpose()?;
        let is_redirected = own.as_ref().is_some_and(|own| own.sha256 == review.digest);
        review.concerns.extend(
            is_redirected.then(|| "follow a path that leads elsewhere than when you approved it".to_owned()),
        );

        let earlier = own.map_or(relatives, |own| vec![own]);
        let dropped = earlier
            .iter()
            .flat_map(|approval| &approval.restrictions)
            .filter(|old| !terms.restrictions.contains(*old));
        let dropped: std::collections::BTreeSet<_> = dropped.collect();
        review
            .concerns
            .extend(dropped.iter().map(|old| format!("drop a restriction that you approved: {old}")));
        review.concerns.extend(
            project
                .shadows
                .iter()
                .map(|above| format!("take the place of {above}, whose rules would no longer apply here")),
        );
        if *folder != setting.cwd && is_foreign(project, setting) {
            review.concerns.push(format!("make {folder} the workspace, though the file is another user's"));
        }
        review.grants = terms.grants_given(&layers.without_project(), setting, profiles)?;
        Ok(review)
    }

    pub fn is_pending(&self) -> bool {
        self.approved_in.is_none() && !(self.grants.is_empty() && self.concerns.is_empty())
    }

    /// Whether the approval is another worktree's.
    pub fn is_lent(&self) -> bool {
        self.approved_in.as_ref().is_some_and(|folder| *folder != self.setting.workspace)
    }

    pub fn name(&self) -> String {
        self.setting.name_of(&self.project.path)
    }

    /// Records these bytes as approved here, in place of any approved before.
    pub fn approve(&self) -> Result<(), Error> {
        self.setting.state.prepare()?;
        Store::of(self.setting).write(&self.record)
    }

    /// An approval that another worktree lends was given with that worktree's files protected. A session
    /// can make a worktree inside its own, so those files stay protected here too.
    fn lent_restrictions(&self) -> Vec<PathRule> {
        let (workspace, rules) = (&self.setting.workspace, &self.project.chain.policy.fs);
        let Some(lender) = self.approved_in.as_ref().filter(|_| self.is_lent()) else { return Vec::new() };
        let lend = |rule: &PathRule| PathRule {
            path: lender.join(rule.path.relative_to(workspace)),
            access: if rule.access == Access::ReadOnly { Access::DenyWrite } else { rule.access },
            source: rule.source.clone(),
        };
        rules
            .iter()
            .filter(|rule| rule.access != Access::ReadWrite && rule.path.is_beneath(workspace))
            .map(lend)
            .collect()
    }
}

/// How the project's policy stands with the user.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Standing {
    Approved,
    NotNeeded,
    Pending,
}

/// Weighs the project's policy without asking anything, and adds the rules that its approval brings.
pub fn weigh(layers: &mut Layers, setting: &Setting, profiles: &Profiles) -> Result<Standing, Error> {
    settle(layers, setting, profiles, |_| Ok(Standing::Pending))
}

/// Returns once the project's policy may be used. On a terminal the user is asked; otherwise it is an error.
pub fn require(layers: &mut Layers, setting: &Setting, profiles: &Profiles) -> Result<(), Error> {
    let decide = |review: &Review<'_>| {
        show(review);
        if !has_terminal() || !ask("Approve this policy?")? {
            return Err(Error::Unapproved(review.name()));
        }
        review.approve().map(|()| Standing::Approved)
    };
    settle(layers, setting, profiles, decide).map(drop)
}

fn settle(
    layers: &mut Layers,
    setting: &Setting,
    profiles: &Profiles,
    decide: impl FnOnce(&Review<'_>) -> Result<Standing, Error>,
) -> Result<Standing, Error> {
    if layers.is_given {
        return Ok(Standing::NotNeeded);
    }
    check_none_vanished(setting)?;
    let Some(project) = &layers.project else { return Ok(Standing::NotNeeded) };
    let review = Review::new(project, layers, setting, profiles)?;
    let standing = match review.approved_in {
        Some(_) => Standing::Approved,
        None if review.is_pending() => decide(&review)?,
        None => Standing::NotNeeded,
    };
    let lent = review.lent_restrictions();
    if let Some(project) = &mut layers.project {
        project.chain.policy.fs.extend(lent);
        project.chain.policy.is_unapproved = standing != Standing::Approved;
    }
    Ok(standing)
}

/// Removing a policy is the simplest way to drop its restrictions.
fn check_none_vanished(setting: &Setting) -> Result<(), Error> {
    for folder in folders_searched(setting) {
        if let Some(restriction) =
            Store::of(setting).read(&folder)?.and_then(|approval| approval.restrictions.into_iter().next())
            && file_in(&folder)?.is_none()
        {
            let problem = format!(
                "the policy that you approved here is gone, and with it {restriction}; restore the file, or run `airlock trust --revoke` in that folder"
            );
            return Err(PolicyError::at(folder, problem).into());
        }
    }
    Ok(())
}

/// Withdraws the nearest approval, in every worktree. The policy need not parse, or exist. Returns its folder.
pub fn revoke(setting: &Setting) -> Result<Option<AbsPath>, Error> {
    let store = Store::of(setting);
    for folder in folders_searched(setting) {
        let here = Approval::new(&folder, place_in_repository(&folder, setting), "", &Terms::default());
        let had_own = store.remove(&folder)?;
        let relatives = store.of_same_repository(&here)?;
        for other in &relatives {
            store.remove(&other.folder()?)?;
        }
        if had_own || !relatives.is_empty() {
            return Ok(Some(folder));
        }
        if file_in(&folder)?.is_some() {
            break;
        }
    }
    Ok(None)
}

/// What all worktrees of a repository call this folder: the git directory, and the way down from the top.
fn place_in_repository(folder: &AbsPath, setting: &Setting) -> Option<AbsPath> {
    let repository = Repository::find(folder, &setting.home)?;
    Some(repository.common?.join("...").join(folder.relative_to(&repository.top)))
}

/// Anyone can leave a policy in a shared folder above the user's.
fn is_foreign(project: &Project, setting: &Setting) -> bool {
    use std::os::unix::fs::MetadataExt;
    let owner = |path: &AbsPath| path.symlink_metadata().ok().map(|found| found.uid());
    ![Some(rustix::process::geteuid().as_raw()), owner(&setting.cwd)].contains(&owner(&project.path))
}

/// For showing where a rule really leads.
fn shown(path: &AbsPath, setting: &Setting) -> Result<String, Error> {
    Ok(setting.short(&real_path(path)?))
}
