//! The paths of a shared wing. People who are not its host user can write them, so no policy may depend on what they hold.

use std::os::unix::fs::MetadataExt;

use airlock_base::AbsPath;
use airlock_base::resolve::{Resolved, resolve};
use airlock_policy::language::Layers;
use airlock_policy::profile::Profiles;
use airlock_policy::setting::Setting;
use airlock_sandbox::Host;

use crate::access::wing::{Folder, Wing};
use crate::access::{Access, FILES};

/// Each entry of `paths`, with where it leads.
pub struct Granted<'a>(pub Vec<(&'a Folder, AbsPath)>);

fn look_up(path: &AbsPath) -> Result<Resolved, String> {
    resolve(path).map_err(|error| format!("cannot look up {path}: {error}"))
}

impl<'a> Granted<'a> {
    /// `host` is the host user's setting.
    pub fn new(wing: &'a Wing, host: &Setting) -> Result<Self, String> {
        let look_up =
            |folder: &'a Folder| Ok((folder, look_up(&host.path(folder.path().as_ref(), &host.home)?)?));
        let found: Vec<_> = wing.paths.iter().flatten().map(look_up).collect::<Result<_, String>>()?;
        let mut links = found.iter().flat_map(|(_, to)| &to.links);
        if let Some(link) = links.find(|link| found.iter().any(|(_, to)| link.path.is_beneath(&to.target))) {
            return Err(format!(
                "`paths` in wing.yaml leads through the link {}, which a session could aim anywhere; name the folder that it stands for, or put one in its place",
                link.path
            ));
        }
        let is_nested = |inner: &AbsPath| found.iter().any(|(_, outer)| inner.is_beneath(&outer.target));
        if let Some((entry, _)) = found.iter().find(|(_, to)| is_nested(&to.target) && !to.target.is_dir()) {
            return Err(format!(
                "{} of `paths` in wing.yaml lies in another, where a session could put a link; create it",
                entry.path()
            ));
        }
        Ok(Self(found.into_iter().map(|(folder, to)| (folder, to.target)).collect()))
    }

    /// The path by which `member` may use `folder`. The nearest entry decides.
    pub fn root_for(&self, folder: &AbsPath, member: &str) -> Option<&AbsPath> {
        let above = self.0.iter().filter(|(_, root)| folder.is_within(root));
        let (entry, root) =
            above.max_by_key(|(entry, root)| (root.iter().count(), !entry.is_open_to(member)))?;
        entry.is_open_to(member).then_some(root)
    }
}

/// Refuses a shared wing on which a policy of the host's can be changed through a path that it grants.
pub fn check_policy_files(access: &Access, host: &Setting) -> Result<(), String> {
    if !access.is_shared() {
        return Ok(());
    }
    let granted = Granted::new(&access.wing, host)?;
    let users = Layers::read_users(&Setting { workspace: host.home.clone(), ..host.clone() });
    let users = users.map_err(|error| error.to_string())?.files.into_iter().map(|(path, _)| path);
    let profiles = Profiles::read(host).map_err(|error| error.to_string())?;
    let machine = Host::probe().map_err(|error| format!("cannot read this machine's mounts: {error}"))?;
    for file in FILES
        .map(|name| host.state.unresolved_path.join(name))
        .into_iter()
        .chain(users)
        .chain(profiles.files())
    {
        let Resolved { target, links, .. } = look_up(&file)?;
        if target.metadata().is_ok_and(|found| found.is_file() && found.nlink() > 1) {
            return Err(format!(
                "the policy file {file} has another hard link, which a session might write; replace it with a copy"
            ));
        }
        let steps = links.into_iter().map(|link| link.path).chain([target]);
        for name in steps.flat_map(|step| machine.aliases(&step).into_iter().chain([step])) {
            if let Some((entry, _)) = granted.0.iter().find(|(_, root)| name.is_within(root)) {
                return Err(format!(
                    "the policy file {file} is writable as {name}, through {} of `paths`; a shared wing needs its policies outside every path",
                    entry.path()
                ));
            }
        }
    }
    Ok(())
}
