//! Reads the policy of the folder that a caller has named. Everything here blocks.

use airlock_base::AbsPath;
use airlock_base::paths::real_path;
use airlock_policy::context::LaunchContext;
use airlock_policy::language::{Layers, Policy, PolicyFlags};
use airlock_policy::profile::{Profile, Profiles};
use airlock_policy::resolve::ResolvedPolicy;
use airlock_policy::trust;
use airlock_policy::trust::TrustStatus;

use super::allowed_folders::AllowedFolders;
use super::member::Member;
use crate::access::check_policy_files;
use crate::operations::context::{CallContext, Permissions};
use crate::operations::denial::{ArgumentError, Denial, PathError};

/// The policy that a caller's session would get in one folder, before the profile is added.
pub struct FolderPolicy {
    pub launch_context: LaunchContext,
    pub layers: Layers,
    pub flags: PolicyFlags,
    /// Whether the project's policy is approved.
    pub trust: TrustStatus,
    policy: Policy,
    profiles: Profiles,
}

impl FolderPolicy {
    /// Reads no file in the folder `cwd` until the folder is known to be open to the caller.
    pub fn read(context: &CallContext, permissions: &Permissions, cwd: Option<&str>) -> Result<Self, Denial> {
        let mut launch_context = context.host_launch_context()?;
        check_policy_files(&permissions.policy, &launch_context).map_err(Denial::UnsafeSharedWing)?;
        launch_context.cwd = resolve_cwd(context, permissions, &launch_context, cwd)?;
        launch_context.workspace = launch_context.cwd.clone();

        let allowed = AllowedFolders::new(context, permissions, &launch_context)?;
        let member = Member::of(permissions, &launch_context)?;
        if let Some(member) = &member {
            member.root_for(&launch_context.cwd, &launch_context)?;
        }
        allowed.check(&launch_context.cwd, &launch_context)?;
        if !launch_context.cwd.is_dir() {
            return Err(PathError::NotAFolder(launch_context.cwd).into());
        }
        if context.is_remote() && launch_context.cwd == launch_context.home {
            return Err(PathError::HomeFolder.into());
        }

        let hide = |denial| hide_from_member(permissions, denial);
        let flags = PolicyFlags::unsandboxed(context.caller.is_unsandboxed);
        let host = launch_context.clone();
        let is_open = |top: &AbsPath| {
            allowed.check(top, &host).is_ok()
                && member.as_ref().is_none_or(|member| {
                    member.root_for(top, &host).ok() == member.root_for(&host.cwd, &host).ok()
                })
        };
        let mut layers = Layers::read_with_limit(&mut launch_context, &flags, is_open)
            .map_err(Denial::policy)
            .map_err(hide)?;
        // If the project's policy is in a parent folder, that folder is now the workspace, and must be allowed too.
        allowed
            .check(&launch_context.workspace, &launch_context)
            .map_err(|error| PathError::Workspace(Box::new(error)))?;

        let mut profiles = Profiles::read(&launch_context).map_err(Denial::policy)?;
        let trust = trust::check(&mut layers, &launch_context, &profiles)
            .map_err(Denial::ApprovalCheck)
            .map_err(hide)?;
        let mut policy = layers.merged().map_err(Denial::policy).map_err(hide)?;
        if let Some(member) = &member {
            (launch_context, policy) = member.confine(&launch_context, &profiles, policy)?;
            profiles = Profiles::read(&launch_context).map_err(Denial::policy)?;
        }
        Ok(Self { launch_context, layers, flags, trust, policy, profiles })
    }

    /// The profile that the `agent` argument of a tool names.
    pub fn agent_profile(&self, agent: &str) -> Result<Profile, ArgumentError> {
        self.profiles.require(agent, "agent", &self.launch_context).map_err(ArgumentError::Agent)
    }

    /// The profile that `airlock run` would select for `program`.
    pub fn profile_for_program(&self, program: Option<&str>) -> Result<Option<Profile>, Denial> {
        self.profiles.select(None, program.map(AsRef::as_ref), &self.launch_context).map_err(Denial::policy)
    }

    pub fn resolved(&self, profile: Option<Profile>) -> Result<ResolvedPolicy<'_>, Denial> {
        ResolvedPolicy::new(&self.policy, &self.launch_context, &self.profiles, profile)
            .map_err(Denial::policy)
    }
}

/// The folder in which a session starts if the caller names none. For a caller on another machine this is its first
/// allowed path, because the folder in which the wing was started means nothing to that caller.
pub fn default_folder(context: &CallContext, permissions: &Permissions) -> String {
    if context.is_remote() {
        permissions.allowed_paths().first().copied().unwrap_or("~").to_owned()
    } else {
        context.caller.cwd.to_string()
    }
}

/// Resolves the `cwd` argument, which is relative to the default folder, to a path without symlinks.
fn resolve_cwd(
    context: &CallContext,
    permissions: &Permissions,
    host: &LaunchContext,
    cwd: Option<&str>,
) -> Result<AbsPath, Denial> {
    let expand =
        |path: &str, base: &AbsPath| host.expand_path(path.as_ref(), base).map_err(ArgumentError::Cwd);
    let base = if context.is_remote() {
        expand(&default_folder(context, permissions), &host.home)?
    } else {
        context.caller.cwd.clone()
    };
    let path = expand(cwd.unwrap_or("."), &base)?;
    real_path(&path).map_err(|error| hide_from_member(permissions, PathError::Io(error).into()))
}

fn hide_from_member(permissions: &Permissions, denial: Denial) -> Denial {
    if permissions.rights.member.is_some() { Denial::HiddenFromMember(Box::new(denial)) } else { denial }
}
