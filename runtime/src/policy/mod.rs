//! From files and flags to one merged [`Policy`], and from that to what the daemon is asked to run.

mod builtin;
mod caches;
mod environment;
mod error;
mod file;
mod flags;
mod git;
mod model;
mod network;
mod setting;
mod spec;
#[cfg(test)]
mod tests;
mod tools;
mod values;
mod yaml;

use airlock_sandbox::{AbsPath, Access, Layer, PathRule};

pub use self::error::PolicyError;
pub use self::flags::PolicyFlags;
pub use self::model::Policy;
pub use self::setting::Setting;
pub use self::spec::session_spec;
pub use self::values::parse_duration;

/// The names of a policy file, in a project and in the state directory.
const FILE_NAMES: [&str; 2] = ["airlock.yaml", "egg.yaml"];

/// The user's policy, then the one given by `--policy`, then the flags. The built-in default is not
/// part of the result, because it differs for the agent and for each tool.
pub fn load(setting: &Setting, flags: &PolicyFlags) -> Result<Policy, PolicyError> {
    let mut policy = Policy::default();
    if let Some(own) = file_in(&setting.state.path)? {
        policy.merge(file::read(&own, Layer::User, setting)?);
    }
    if let Some(given) = &flags.policy {
        let given = setting.cwd.join(given);
        policy.merge(file::read(&given, Layer::Project, setting)?);
        policy.fs.push(PathRule::built_in(Access::DenyWrite, given));
    } else if let Some(found) = project_file(setting)? {
        let problem = "a project's policy is not applied by itself; read it, then name it with --policy";
        return Err(PolicyError::at(found, problem));
    }
    policy.merge(flags.to_policy(setting)?);
    policy.check()?;
    Ok(policy)
}

fn project_file(setting: &Setting) -> Result<Option<AbsPath>, PolicyError> {
    let mut folders = setting.cwd.lineage().take_while(|folder| *folder != setting.home);
    folders.find_map(|folder| file_in(&folder).transpose()).transpose()
}

fn file_in(folder: &AbsPath) -> Result<Option<AbsPath>, PolicyError> {
    let mut present =
        FILE_NAMES.iter().map(|name| folder.join(name)).filter(|path| path.symlink_metadata().is_ok());
    match (present.next(), present.next()) {
        (Some(_), Some(_)) => {
            Err(PolicyError::at(folder, "there are both airlock.yaml and egg.yaml; keep one"))
        }
        (found, _) => Ok(found),
    }
}
