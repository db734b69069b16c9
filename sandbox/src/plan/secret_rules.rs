//! Decides which of the secrets that a search has found a sandbox must not see.

use airlock_base::AbsPath;
use airlock_base::resolve::resolve;

use super::host::HostFacts;
use super::rule::{Access, FsPolicy, Layer, Origin, PathRule, Source};
use super::view::{View, Visibility};
use crate::secret_names::is_git_config;
use crate::secrets::{SecretFile, SecretFiles, SecretKind, WorkspaceSearch, WorkspaceSecrets};
use crate::tool_folders::ToolFolders;

/// A private folder of the project is the project's own if git stores one of this many of its entries.
const MAX_COMPARED_ENTRIES: usize = 50;

/// The rules of one sandbox, before any secret is hidden.
#[derive(Debug, Clone, Default)]
pub(super) struct SecretRules {
    pub view: View,
    /// That search decides for the project's own files.
    workspace_search: Option<WorkspaceSearch>,
    tool_folders: Option<ToolFolders>,
}

/// The secrets of one launch.
pub(super) struct SelectedSecrets {
    files: SecretFiles,
    /// The paths that get a rule.
    pub hidden: Vec<AbsPath>,
}

impl SecretRules {
    pub fn new(view: View, policy: &FsPolicy) -> Self {
        let tool_folders = policy.scopes.first().map(|scope| scope.tool_folders.clone());
        Self { view, workspace_search: policy.workspace_search.clone(), tool_folders }
    }

    /// Whether a secret that an index has found at `path` is hidden. A rule shows a secret by naming the file, or by
    /// naming a folder that belongs to one program, such as `~/.aws`. An operator's grant must name the file,
    /// because the session may have chosen the folder.
    pub fn hides(&self, path: &AbsPath) -> bool {
        self.applies_to(path) && !self.is_in_project(path)
    }

    fn is_in_project(&self, path: &AbsPath) -> bool {
        self.workspace_search.as_ref().is_some_and(|search| {
            search.search_roots().chain(&search.git_dirs).any(|root| path.is_within(root))
        })
    }

    /// Whether a secret in the project is hidden that only an index recognises: by its mode, if the project contains
    /// the folders of other programs, or by the symlink that leads to it.
    fn hides_in_project(&self, path: &AbsPath, secret: &SecretFile) -> bool {
        let Some((search, tools)) = self.workspace_search.as_ref().zip(self.tool_folders.as_ref()) else {
            return false;
        };
        let is_own_mode =
            secret.kind == SecretKind::PrivateMode && tools.belongs_to_one_program(&search.workspace);
        let is_stored = |path: &AbsPath| search.is_stored_in_git(path, path);
        let has_stored_file = || {
            let mut entries = path.read_dir().into_iter().flatten().flatten().take(MAX_COMPARED_ENTRIES);
            entries.any(|entry| is_stored(&path.join(entry.file_name())))
        };
        !matches!(secret.kind, SecretKind::Pending | SecretKind::Unsearchable)
            && path.parent().is_some_and(|folder| search.searches(&folder))
            && !path.is_named(".git")
            && !is_own_mode
            && tools.contains(path)
            && self.applies_to(path)
            && !is_stored(path)
            && !has_stored_file()
    }

    fn applies_to(&self, path: &AbsPath) -> bool {
        let is_program_folder =
            |folder: &AbsPath| self.tool_folders.as_ref().is_some_and(|it| it.belongs_to_one_program(folder));
        let is_granted = path.self_and_ancestors().any(|above| {
            self.view.entries.get(&above).is_some_and(|entry| {
                let names_secret =
                    above == *path || (entry.source.origin != Origin::Grant && is_program_folder(&above));
                entry.access.grants()
                    && entry.source.layer >= Layer::Profile
                    && entry.kind.exists()
                    && names_secret
            })
        });
        self.view.at(path).shows_host() && !is_granted
    }

    pub fn select(&self, policy: &FsPolicy, in_workspace: &mut WorkspaceSecrets) -> SelectedSecrets {
        let found = policy
            .found_secrets
            .iter()
            .filter(|(path, secret)| self.hides(path) || self.hides_in_project(path, secret));
        let mut files: SecretFiles = found.map(|(path, secret)| (path.clone(), secret.clone())).collect();
        files.extend(in_workspace.to_hide.clone());
        let is_named_by_rule = |path: &AbsPath| {
            self.view
                .entries
                .get(path)
                .is_some_and(|entry| entry.access.grants() && entry.source.layer > Layer::Profile)
        };
        in_workspace
            .git_configs
            .retain(|path| self.view.at(path) == Visibility::Writable && !is_named_by_rule(path));
        // What a rule hides anyway gets no copy, which would show a part of it.
        files.retain(|path, _| {
            self.view.at(path) != Visibility::Hidden && !(is_git_config(path) && is_named_by_rule(path))
        });
        let hidden = files.keys().filter(|path| !in_workspace.git_configs.contains(path)).cloned().collect();
        SelectedSecrets { files, hidden }
    }
}

impl SelectedSecrets {
    /// The rules that show those of `program_folders` which are in a folder that only its mode hides.
    pub fn program_rules(&self, program_folders: &[AbsPath]) -> Vec<PathRule> {
        let is_private =
            |above| self.files.get(above).is_some_and(|secret| secret.kind == SecretKind::PrivateMode);
        let hidden = program_folders.iter().filter(|folder| folder.ancestor_keys().any(is_private));
        hidden
            .map(|folder| PathRule::new(Access::Reveal, folder.clone(), Source::built_in(Layer::Profile)))
            .collect()
    }

    /// The secrets that no rule has shown after all, by their real paths, including those at second mounts.
    pub fn in_effect(self, view: &View, host: &HostFacts) -> SecretFiles {
        let mut files = SecretFiles::new();
        for (path, secret) in self.files {
            let has_rule = self.hidden.binary_search(&path).is_ok();
            let is_link = secret.copy.is_some() && path.is_symlink();
            let target =
                is_link.then(|| resolve(&path).ok()).flatten().map_or(path, |resolved| resolved.target);
            let is_built_in = view.source_at(&target).is_some_and(|source| source.layer == Layer::BuiltIn);
            // A symlink must not produce a copy of a file in a hidden folder.
            let is_hidden_here =
                view.at(&target) == Visibility::Hidden && view.enclosing(&target).shows_host();
            if !has_rule || (is_hidden_here && is_built_in) {
                let aliases = if has_rule { host.aliases(&target) } else { Vec::new() };
                files.extend(aliases.into_iter().chain([target]).map(|path| (path, secret.clone())));
            }
        }
        files
    }
}
