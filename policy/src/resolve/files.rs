//! The path rules of the agent's sandbox and of each tool's.

use std::os::unix::fs::FileTypeExt;
use std::time::Instant;

use airlock_base::folder::create_private;
use airlock_base::paths::real_path;
use airlock_base::{AbsPath, Context, IoError};
use airlock_sandbox::launch::BIN_FOLDER;
use airlock_sandbox::{
    Access, BackendSupport, FsPolicy, HostFacts, Layer, LayerPolicy, PathRule, Plan, Source,
};

use super::agent_state::StateLayout;
use super::resolved_policy::ResolvedPolicy;
use crate::builtin::{self, home_locations, tool_folders};
use crate::context::Confinement;
use crate::language::{BuiltInBase, FILE_NAMES, PolicyError, SSH_AUTH_SOCK, Sourced, Tool};
use crate::spec::StateSpec;
use crate::{Error, git, gpu, held_scan};

impl ResolvedPolicy<'_> {
    /// The agent's path rules, and the specification of each of its state folders.
    pub fn agent_files(&self) -> Result<(FsPolicy, Vec<StateSpec>), Error> {
        let mut fs = self.base_files(Access::ReadWrite)?;
        if self.has_layer() {
            fs.layer = Some(LayerPolicy {
                tool_folders: tool_folders::tool_folders(self.context)?,
                caches: tool_folders::caches(self.context)?,
                reported: tool_folders::reported_paths(self.context)?,
                workspace: git::in_main_checkout(&self.context.workspace, &self.context.home),
                storage: None,
            });
        } else if self.base() != BuiltInBase::None {
            fs.rules.extend(self.private_caches()?);
        }
        let credentials = builtin::files::credential_paths(self.context, |name| self.file_variable(name));
        fs.rules.extend(credentials.into_iter().map(|path| PathRule::built_in(Access::Deny, path)));
        fs.rules.extend_from_slice(&self.policy.fs);
        if self.policy.is_unapproved {
            fs.previously_writable = self.session_writable_folders()?;
        }
        fs.other_checkouts = git::other_checkouts(&self.context.workspace, &self.context.home);
        fs.rules.extend(self.ssh_agent_rules()?);
        fs.rules.extend(self.container_rules());
        fs.rules.extend(self.gpu_rules());
        let extra_ca = self.policy.all_networks().flat_map(|network| &network.extra_ca);
        for Sourced { value: path, source } in self.policy.agent_settings.values().chain(extra_ca) {
            fs.rules.push(PathRule::new(Access::DenyWrite, path.clone(), source.clone()));
        }
        // Agents run commands in a login shell, and Debian's `/etc/profile` resets `PATH`.
        fs.appended_files
            .push((AbsPath::from_root("/etc/profile"), format!("\nPATH=\"{BIN_FOLDER}:$PATH\"\n")));
        let state = match StateLayout::new(self) {
            Some(layout) => layout.apply(&mut fs)?,
            None => Vec::new(),
        };
        if let Some(Confinement { allowed_folders, shared_folders }) = &self.context.confinement {
            let is_allowed = |path: &AbsPath| allowed_folders.iter().any(|folder| path.is_within(folder));
            fs.rules.retain(|rule| !rule.access.grants() || is_allowed(&rule.path));
            fs.untrusted.extend_from_slice(shared_folders);
        }
        self.add_secret_search(&mut fs)?;
        Ok((fs, state))
    }

    /// A tool can read what the agent can read, and write only what its own rules allow. It holds secrets, so it
    /// must not load anything from the private layer, and gets empty caches instead.
    pub(crate) fn tool_files(&self, tool: &Tool) -> Result<FsPolicy, IoError> {
        let mut fs = self.base_files(Access::ReadOnly)?;
        fs.toolchains.push(self.context.workspace.clone());
        fs.rules.extend(self.private_caches()?);
        for rule in &self.policy.fs {
            // `Access` is ordered by strictness, so this turns a writable path into a read-only one.
            fs.rules.push(PathRule { access: rule.access.max(Access::ReadOnly), ..rule.clone() });
        }
        fs.rules.extend_from_slice(&tool.fs);
        self.add_secret_search(&mut fs)?;
        Ok(fs)
    }

    /// A `deny:` rule other than `deny:/` keeps a device or a folder closed.
    fn gpu_rules(&self) -> Vec<PathRule> {
        let mut rules = gpu::rules(self.policy.gpu.as_ref(), self.is_allow_list());
        let denied = || self.policy.paths_with(Access::Deny).filter(|denied| denied.parent().is_some());
        rules.retain(|rule| denied().all(|denied| !rule.path.is_within(denied)));
        rules
    }

    fn private_caches(&self) -> Result<Vec<PathRule>, IoError> {
        let caches = tool_folders::caches(self.context)?.into_iter();
        Ok(caches.map(|cache| PathRule::built_in(Access::Private, cache)).collect())
    }

    /// Hides secrets by their kind, and keeps the programs on `PATH` visible in a folder that its mode hides.
    fn add_secret_search(&self, fs: &mut FsPolicy) -> Result<(), IoError> {
        if self.base() != BuiltInBase::None {
            self.set_search_scopes(&self.hidden_places(), fs)?;
            fs.program_folders = builtin::files::program_folders(self.context);
        }
        Ok(())
    }

    fn hidden_places(&self) -> Vec<AbsPath> {
        [builtin::hidden_paths(self.context), self.profiles.state_folders(self.context)].concat()
    }

    /// The plan that the daemon would make for the agent's sandbox if the session started at this moment. With no
    /// `backend`, the plan assumes the strongest. Outside the workspace, it hides only the secrets at `asked_paths`.
    pub fn plan(&self, backend: Option<BackendSupport>, asked_paths: &[AbsPath]) -> Result<Plan, Error> {
        let mut host = HostFacts::probe_with_max_landlock(self.context.state.newest_landlock())
            .context("read this machine's mounts and sockets")?;
        match backend {
            Some(backend) => backend.describe_to(&mut host),
            None => host.has_overlays = cfg!(target_os = "linux"),
        }
        let (mut fs, _) = self.agent_files()?;
        for path in asked_paths {
            let found = fs.scopes.iter().flat_map(|scope| scope.secrets_on_the_way_to(path, host.mounts()));
            fs.found_secrets.extend(found.collect::<Vec<_>>());
        }
        if let Some(scan) = self.held_scan() {
            scan.run(&mut fs, Instant::now());
        }
        Ok(Plan::new(&fs, &self.context.cwd, &host.with_folders(&self.missing_folders()?))?)
    }

    /// The folders for the agent's state that a launch creates, because the sandbox could not create them.
    pub(crate) fn missing_folders(&self) -> Result<Vec<AbsPath>, Error> {
        let folders = StateLayout::new(self).map(|layout| layout.missing_folders()).unwrap_or_default();
        folders.iter().map(|folder| self.resolve_state_path(folder)).collect()
    }

    pub(super) fn create_missing_folders(&self) -> Result<(), Error> {
        for folder in self.missing_folders()? {
            create_private(&folder).context(format_args!("create {folder} for the agent's state"))?;
        }
        Ok(())
    }

    /// Whether the agent writes to the home folder through the workspace's private layer.
    pub(super) fn has_layer(&self) -> bool {
        self.base() == BuiltInBase::Default && !self.is_allow_list()
    }

    /// Whether the policy has `deny:/`, so that the sandbox sees only the paths that the policy lists.
    fn is_allow_list(&self) -> bool {
        self.denies(&AbsPath::from_root("/"))
    }

    /// Whether the policy denies `path` or a folder above it.
    pub(super) fn denies(&self, path: &AbsPath) -> bool {
        self.policy.paths_with(Access::Deny).any(|denied| path.is_within(denied))
    }

    /// The rules of the built-in base, with `access` to the workspace and its git directory.
    fn base_files(&self, access: Access) -> Result<FsPolicy, IoError> {
        let context = self.context;
        let mut fs = self.mandatory_files()?;
        // These paths are only a convenience, so they are not added to the allow-list of a `deny:/` policy.
        let mut revealed = Vec::from_iter(builtin::files::reveal_home_in_private_folder(context));
        if self.base() == BuiltInBase::None {
            revealed.push(PathRule::built_in(Access::Reveal, context.workspace.clone()));
            fs.rules.extend(revealed.into_iter().filter(|rule| !self.denies(&rule.path)));
            return Ok(fs);
        }
        let hidden = self.hidden_places();
        if self.base() == BuiltInBase::Strict {
            revealed.extend(self.reveal_programs_in_home(&hidden)?);
            fs.rules.push(PathRule::built_in(Access::Deny, context.unresolved_home.clone()));
        } else {
            revealed.extend(builtin::files::reveal_rules(context));
        }
        if !self.is_allow_list() {
            fs.rules.extend(revealed);
        }
        fs.rules.extend(hidden.into_iter().map(|path| PathRule::built_in(Access::Deny, path)));
        fs.rules.push(PathRule::built_in(access, context.workspace.clone()));
        fs.rules.extend(held_scan::linked_from_home(context));
        fs.workspace_search = Some(git::workspace_search(context, self.repository.as_ref()));
        if let Some(repository) = &self.repository {
            repository.add_rules(&mut fs, context, access);
            if access == Access::ReadWrite {
                fs.git_exclude =
                    self.git_dir().map(|git_dir| (repository.root.clone(), git_dir.join("info/exclude")));
            }
        }
        Ok(fs)
    }

    /// The rules that apply under every base, including those that protect profiles and hide the files of secrets.
    fn mandatory_files(&self) -> Result<FsPolicy, IoError> {
        let mut fs = FsPolicy::new(builtin::files::mandatory_rules(self.context), self.context.home.clone());
        fs.rules.extend(self.profiles.files().map(|path| PathRule::fixed(Access::DenyWrite, path)));
        for secret in self.policy.secrets.values() {
            if let Some(path) = secret.value.file() {
                let source = Source { layer: Layer::Fixed, ..secret.source.clone() };
                fs.rules.push(PathRule::new(Access::Deny, path.clone(), source));
            }
        }
        fs.toolchains = builtin::files::toolchains(self.context);
        fs.held.exempt_folders = tool_folders::caches(self.context)?;
        fs.held.only_policies = self.base() == BuiltInBase::None;
        fs.held.approved_policy.clone_from(&self.policy.approved_file);
        fs.read_only_without_broker = FILE_NAMES.map(|name| self.context.workspace.join(name)).into();
        fs.appended_files = ssh_config_copies();
        Ok(fs)
    }

    /// The exceptions that let programs in the home folder run under `strict`. That base needs no approval, so it
    /// must not reveal anything that the default base or the policy hides.
    fn reveal_programs_in_home(&self, hidden: &[AbsPath]) -> Result<Vec<PathRule>, IoError> {
        let context = self.context;
        let mut folders = builtin::files::program_folders(context);
        if let Some(profile) = &self.profile {
            folders
                .extend(profile.installed_in.iter().flat_map(|relative| home_locations(context, relative)));
        }
        let is_in_home =
            |path: &AbsPath| path.is_beneath(&context.home) || path.is_beneath(&context.unresolved_home);
        let mut rules = Vec::new();
        for path in folders.into_iter().filter(|path| path.exists()) {
            let target = real_path(&path)?;
            let is_hidden = self.denies(&target)
                || self.denies(&path)
                || hidden.iter().any(|folder| target.is_within(folder));
            if (is_in_home(&path) || is_in_home(&target)) && !is_hidden && !context.home.is_within(&target) {
                rules.push(PathRule::built_in(Access::Reveal, path));
            }
        }
        Ok(rules)
    }

    /// The socket of the user's ssh-agent, if `$SSH_AUTH_SOCK` names one.
    pub(super) fn ssh_agent_socket(&self) -> Option<AbsPath> {
        let path = self.context.path_from_variable(SSH_AUTH_SOCK)?;
        path.metadata().is_ok_and(|metadata| metadata.file_type().is_socket()).then_some(path)
    }

    /// The rules for the ssh-agent's socket, and for the public keys by which programs choose one of its keys.
    fn ssh_agent_rules(&self) -> Result<Vec<PathRule>, PolicyError> {
        let setting = self.policy.ssh_agent_setting();
        let Some(Sourced { value: true, source }) = &setting else { return Ok(Vec::new()) };
        match self.ssh_agent_socket() {
            Some(path) => {
                let public_keys =
                    public_keys(&self.context.home.join(".ssh")).filter(|key| !self.denies(key));
                let revealed = public_keys.map(|key| PathRule::built_in(Access::Reveal, key));
                Ok(revealed.chain([PathRule::new(Access::ReadWrite, path, source.clone())]).collect())
            }
            // Like any other entry of `env`, `SSH_AUTH_SOCK` need not be set.
            None if setting != self.policy.ssh_agent => Ok(Vec::new()),
            None => Err(PolicyError::at(
                source,
                "the session is to use your ssh-agent, but $SSH_AUTH_SOCK names no socket; \
                 start ssh-agent first",
            )),
        }
    }
}

/// The regular files in `folder` whose names end in `.pub`.
fn public_keys(folder: &AbsPath) -> impl Iterator<Item = AbsPath> + use<> {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    let files = entries.filter(|entry| entry.file_type().is_ok_and(|file_type| file_type.is_file()));
    files
        .map(|entry| AbsPath::from_root(entry.path()))
        .filter(|path| path.extension() == Some("pub".as_ref()))
}

/// In a sandbox, root's files appear to belong to `nobody`, and `ssh` refuses to include such files. So the sandbox
/// gets a copy of each, with nothing appended.
fn ssh_config_copies() -> Vec<(AbsPath, String)> {
    if rustix::process::geteuid().is_root() {
        return Vec::new();
    }
    let mut files = Vec::new();
    for folder in ["/etc/ssh/ssh_config.d", "/usr/etc/ssh/ssh_config.d"] {
        let Ok(entries) = std::fs::read_dir(folder) else { continue };
        files.extend(entries.flatten().map(|entry| AbsPath::from_root(entry.path())));
    }
    files.push(AbsPath::from_root("/etc/crypto-policies/back-ends/openssh.config"));
    files.into_iter().map(|path| (path, String::new())).collect()
}
