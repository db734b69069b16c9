//! Chooses the trees in which a session's secrets are searched for.

use airlock_base::paths::real_path;
use airlock_base::{AbsPath, IoError};
use airlock_sandbox::secrets::SearchScope;
use airlock_sandbox::{FsPolicy, Layer};

use super::resolved_policy::ResolvedPolicy;
use crate::builtin::tool_folders;
use crate::language::BuiltInBase;

/// The parents of a workspace that contain no other projects, or that a sandbox does not see.
const UNSEARCHED_PARENTS: [&str; 5] = ["/", "/tmp", "/private/tmp", "/dev/shm", "/usr"];

impl ResolvedPolicy<'_> {
    /// Sets the scopes of `fs`: the home folder, the tools' folders outside it, the projects beside a workspace that is
    /// outside it, and each folder in a hidden place that a rule grants. `hidden` are those places.
    pub(super) fn set_search_scopes(&self, hidden: &[AbsPath], fs: &mut FsPolicy) -> Result<(), IoError> {
        let context = self.context;
        let tool_folders = match &fs.layer {
            Some(layer) => layer.tool_folders.clone(),
            None => tool_folders::tool_folders(context)?,
        };
        let mut granted = Vec::new();
        for rule in fs.rules.iter().filter(|rule| rule.access.grants() && rule.source.layer > Layer::Profile)
        {
            granted.push(real_path(&rule.path)?);
        }
        let mut places = hidden.to_vec();
        places.extend([context.state.path.clone(), context.home.join(".airlock")]);
        places.extend(cfg!(target_os = "macos").then(|| context.home.join("Library")));

        let mut roots = Vec::new();
        if self.base() == BuiltInBase::Default || granted.iter().any(|path| path.is_within(&context.home)) {
            roots.push(context.home.clone());
        }
        let is_in_place = |path: &AbsPath| places.iter().any(|place| path.is_within(place));
        let mut candidates = tool_folders.others.clone();
        let parent = context
            .workspace
            .parent()
            .filter(|parent| !UNSEARCHED_PARENTS.iter().any(|it| parent.as_os_str() == *it));
        candidates.extend(parent.filter(|parent| !parent.is_within(&context.home)));
        candidates.retain(|folder| !folder.is_within(&context.home));
        candidates
            .extend(granted.into_iter().filter(|path| is_in_place(path) && !tool_folders.contains(path)));
        roots.extend(candidates.into_iter().filter(|folder| folder.is_dir()));
        roots.sort();
        roots.dedup();

        let template = SearchScope {
            root: context.home.clone(),
            package_stores: tool_folders::package_stores(context)?,
            skipped: Vec::new(),
            settings_folders: tool_folders::settings_folders(context),
            tool_folders,
        };
        let scope = |root: &AbsPath| {
            let beneath = |paths: &[AbsPath]| {
                paths.iter().filter(|path| path.is_beneath(root)).cloned().collect::<Vec<_>>()
            };
            // The home folder's index is shared by all workspaces, so its scope must not depend on the other roots.
            let other_roots = if *root == context.home { Vec::new() } else { beneath(&roots) };
            SearchScope {
                root: root.clone(),
                skipped: [beneath(&places), other_roots].concat(),
                ..template.clone()
            }
        };
        fs.scopes = roots.iter().filter(|root| !template.package_stores.contains(root)).map(scope).collect();
        fs.scope_template = Some(SearchScope { skipped: places, ..template });
        Ok(())
    }
}
