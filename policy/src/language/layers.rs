//! Finds the user's policy and the project's, and stacks them with the flags.

use airlock_base::AbsPath;
use airlock_sandbox::{Access, Layer, PathRule, Source};

use super::{Chain, FILE_NAMES, Policy, PolicyError, PolicyFlags};
use crate::setting::Setting;

/// The project's policy, or the one given by `--policy`.
#[derive(Clone)]
pub struct Project {
    pub path: AbsPath,
    pub chain: Chain,
    /// The policy further up that this one hides.
    pub shadows: Option<AbsPath>,
}

#[derive(Clone)]
pub struct Layers {
    pub user: Chain,
    pub project: Option<Project>,
    /// Whether the user named the project's policy, so that it needs no approval.
    pub is_given: bool,
    flags: Policy,
}

impl Layers {
    /// Also settles the workspace in `setting`.
    pub fn read(setting: &mut Setting, flags: &PolicyFlags) -> Result<Self, PolicyError> {
        let project = match &flags.policy {
            Some(given) => {
                let path = setting.cwd.join(given);
                Some(Project { chain: Chain::read_given(&path, setting)?, path, shadows: None })
            }
            None => discover(setting)?,
        };
        let user = Self::read_users(setting)?;
        Ok(Self { user, project, is_given: flags.policy.is_some(), flags: flags.to_policy(setting)? })
    }

    /// The user's own policy alone.
    pub fn read_users(setting: &Setting) -> Result<Chain, PolicyError> {
        let own =
            setting.policy_folders().iter().find_map(|folder| file_in(folder).transpose()).transpose()?;
        Ok(own.map(|path| Chain::read(&path, Layer::User, setting)).transpose()?.unwrap_or_default())
    }

    /// The user's policy and the flags.
    pub fn without_project(&self) -> Policy {
        let mut policy = self.user.policy.clone();
        policy.merge(self.flags.clone());
        policy
    }

    /// All layers as one. The built-in default and the agent's profile are not part of it, because they
    /// differ for the agent and for each tool.
    pub fn merged(&self) -> Result<Policy, PolicyError> {
        let mut policy = self.user.policy.clone();
        let protect = |layer| {
            move |(path, _): &(AbsPath, _)| PathRule {
                path: path.clone(),
                access: Access::DenyWrite,
                source: Source::built_in(layer),
            }
        };
        // The user's files need no approval, and may be links into a repository that is the workspace.
        policy.fs.extend(self.user.files.iter().map(protect(Layer::Fixed)));
        if let Some(project) = &self.project {
            policy.merge(project.chain.policy.clone());
            policy.fs.extend(project.chain.files.iter().map(protect(Layer::BuiltIn)));
        }
        policy.merge(self.flags.clone());
        policy.check()?;
        Ok(policy)
    }
}

/// The current directory and those above it, stopping below the home folder.
pub fn folders_searched(setting: &Setting) -> impl Iterator<Item = AbsPath> {
    setting.cwd.self_and_ancestors().take_while(|folder| *folder != setting.home)
}

fn discover(setting: &mut Setting) -> Result<Option<Project>, PolicyError> {
    let mut found = folders_searched(setting).filter_map(|folder| file_in(&folder).transpose());
    let Some(path) = found.next().transpose()? else { return Ok(None) };
    let shadows = found.next().transpose()?;
    drop(found);
    setting.workspace = path.parent().unwrap_or_else(|| path.clone());
    Ok(Some(Project { chain: Chain::read(&path, Layer::Project, setting)?, path, shadows }))
}

pub fn file_in(folder: &AbsPath) -> Result<Option<AbsPath>, PolicyError> {
    let mut present =
        FILE_NAMES.iter().map(|name| folder.join(name)).filter(|path| path.symlink_metadata().is_ok());
    match (present.next(), present.next()) {
        (Some(_), Some(_)) => {
            Err(PolicyError::at(folder, "there are both airlock.yaml and egg.yaml; keep one"))
        }
        (found, _) => Ok(found),
    }
}
