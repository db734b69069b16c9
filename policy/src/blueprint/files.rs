//! The path rules of the agent's sandbox and of each tool's.

use std::ffi::{OsStr, OsString};
use std::os::unix::fs::FileTypeExt;
use std::time::Instant;

use airlock_base::paths::real_path;
use airlock_base::{AbsPath, Context};
use airlock_sandbox::launch::BIN_FOLDER;
use airlock_sandbox::{Access, FsPolicy, Host, Layer, PathRule, Plan, Source};

use super::{Blueprint, builtin, caches, git};
use crate::Error;
use crate::language::{Foundation, PolicyError, Sourced, Tool, value_of};
use crate::profile::Layout;
use crate::setting::Confinement;
use crate::spec::StateSpec;

pub const SSH_AGENT: &str = "SSH_AUTH_SOCK";

impl Blueprint<'_> {
    /// The agent's files, and its state folders.
    pub fn agent_files(&self) -> Result<(FsPolicy, Vec<StateSpec>), Error> {
        let mut fs = self.foundation(Access::ReadWrite)?;
        fs.rules.extend(match self.base() {
            Foundation::Default if !self.is_jail() => caches::shared(self.setting),
            Foundation::None => Vec::new(),
            Foundation::Default | Foundation::Strict => caches::private(self.setting),
        });
        fs.rules.extend(
            caches::protections(self.setting).into_iter().filter(|_| self.base() != Foundation::None),
        );
        let in_file = |variable: &str| self.file_env.get(OsStr::new(variable)).map(OsString::as_os_str);
        let credentials = builtin::named_credentials(self.setting, in_file);
        fs.rules.extend(credentials.into_iter().map(|path| PathRule::built_in(Access::Deny, path)));
        fs.rules.extend_from_slice(&self.policy.fs);
        if self.policy.is_unapproved {
            fs.doubted = self.plantable()?;
        }
        fs.rules.extend(self.ssh_agent()?);
        let protect = |file: &Sourced<AbsPath>| PathRule {
            path: file.value.clone(),
            access: Access::DenyWrite,
            source: file.source.clone(),
        };
        let networks = self.policy.tools.values().map(|tool| &tool.network).chain([&self.policy.network]);
        fs.rules.extend(
            self.policy
                .agent_settings
                .values()
                .chain(networks.flat_map(|network| &network.extra_ca))
                .map(protect),
        );
        // Agents run commands in a login shell, and Debian's profile starts `PATH` afresh.
        fs.amended.push((AbsPath::from_root("/etc/profile"), format!("\nPATH=\"{BIN_FOLDER}:$PATH\"\n")));
        let state =
            self.profile.as_ref().map(|profile| Layout::new(profile, self).apply(&mut fs)).transpose()?;
        if let Some(Confinement { open, shared }) = &self.setting.confinement {
            fs.rules.retain(|rule| {
                !rule.access.grants() || open.iter().any(|folder| rule.path.is_within(folder))
            });
            fs.untrusted.extend_from_slice(shared);
        }
        Ok((fs, state.unwrap_or_default()))
    }

    /// A tool sees what the agent sees and writes none of it, unless its own rules say so. It holds
    /// secrets, so it must load nothing that the agent put in a cache.
    pub fn tool_files(&self, tool: &Tool) -> Result<FsPolicy, Error> {
        let mut fs = self.foundation(Access::ReadOnly)?;
        fs.toolchains.push(self.setting.workspace.clone());
        fs.rules.extend(caches::private(self.setting));
        fs.rules.extend(
            self.policy
                .fs
                .iter()
                .map(|rule| PathRule { access: rule.access.max(Access::ReadOnly), ..rule.clone() }),
        );
        fs.rules.extend_from_slice(&tool.fs);
        Ok(fs)
    }

    /// The agent's plan, as the daemon would make it for a launch now.
    pub fn plan(&self) -> Result<Plan, Error> {
        let host = Host::probe_as(self.setting.state.newest_landlock())
            .context("read this machine's mounts and sockets")?;
        let mut fs = self.agent_files()?.0;
        fs.rules.extend(self.survey().begin(Instant::now()));
        Ok(Plan::new(&fs, &self.setting.cwd, &host.with_folders(&self.missing_folders()?))?)
    }

    /// The folders that a launch creates, because nothing inside could.
    pub fn missing_folders(&self) -> Result<Vec<AbsPath>, Error> {
        Ok([self.missing_caches(), self.missing_state()?].concat())
    }

    pub fn create_folders(&self) -> Result<(), Error> {
        self.missing_caches().iter().try_for_each(caches::create)?;
        Ok(self.missing_state()?.iter().try_for_each(|folder| {
            let created = airlock_base::folder::create_private(folder);
            created.context(format_args!("create {folder} for the agent's state"))
        })?)
    }

    fn missing_caches(&self) -> Vec<AbsPath> {
        if self.base() == Foundation::Default && !self.is_jail() {
            caches::missing(self.setting)
        } else {
            Vec::new()
        }
    }

    fn missing_state(&self) -> Result<Vec<AbsPath>, Error> {
        let Some(layout) = self.profile.as_ref().map(|profile| Layout::new(profile, self)) else {
            return Ok(Vec::new());
        };
        layout
            .folders()
            .iter()
            .filter(|folder| !folder.exists())
            .map(|folder| layout.follow(folder))
            .collect()
    }

    /// The folders that sessions here write, or would but for the project's policy; without symlinks.
    pub fn plantable(&self) -> Result<Vec<AbsPath>, Error> {
        let granted = self
            .policy
            .fs
            .iter()
            .filter(|rule| rule.access == Access::ReadWrite)
            .map(|rule| rule.path.clone());
        let git_dir = self.repository.iter().flat_map(|repository| repository.common.clone());
        let folders = caches::folders(self.setting)
            .chain(granted)
            .chain(git_dir)
            .chain([self.setting.workspace.clone()]);
        folders.map(|folder| Ok(real_path(&folder)?)).collect()
    }

    pub fn base(&self) -> Foundation {
        value_of(&self.policy.fs_base)
    }

    fn is_jail(&self) -> bool {
        self.denies(&AbsPath::from_root("/"))
    }

    /// Whether the policy denies `path`, or a folder above it.
    fn denies(&self, path: &AbsPath) -> bool {
        self.policy.fs.iter().any(|rule| rule.access == Access::Deny && path.is_within(&rule.path))
    }

    /// The built-in base, with `access` to the workspace and its git directory.
    fn foundation(&self, access: Access) -> Result<FsPolicy, Error> {
        let Self { setting, repository, .. } = self;
        let mut fs = FsPolicy::new(builtin::always(setting), setting.home.clone());
        fs.rules.extend(self.profiles.files().map(|path| PathRule::fixed(Access::DenyWrite, path)));
        let secret_files = self.policy.secrets.values().filter_map(|secret| {
            Some(PathRule {
                path: secret.value.file()?.clone(),
                access: Access::Deny,
                source: Source { layer: Layer::Fixed, ..secret.source.clone() },
            })
        });
        fs.rules.extend(secret_files);
        fs.toolchains = builtin::toolchains(setting);
        fs.untrusted = caches::folders(setting).collect();
        fs.amended = ssh_configuration();
        // What the base shows by itself does not count as an entry of a `deny:/` allow-list.
        let mut extras: Vec<PathRule> = builtin::home_in_private_folder(setting).into_iter().collect();
        if self.base() == Foundation::None {
            extras.push(PathRule::built_in(Access::Reveal, setting.workspace.clone()));
            fs.rules.extend(extras.into_iter().filter(|rule| !self.denies(&rule.path)));
            return Ok(fs);
        }
        let hidden = [builtin::hidden(setting), self.profiles.state_folders(setting)].concat();
        if self.base() == Foundation::Strict {
            extras.extend(self.programs_in_home(&hidden)?);
            fs.rules.push(PathRule::built_in(Access::Deny, setting.spelled_home.clone()));
        } else {
            extras.extend(builtin::shown(setting));
        }
        fs.rules.extend(extras.into_iter().filter(|_| !self.is_jail()));
        fs.rules.extend(hidden.into_iter().map(|path| PathRule::built_in(Access::Deny, path)));
        fs.rules.push(PathRule::built_in(access, setting.workspace.clone()));
        fs.rules.extend(repository.iter().flat_map(|repository| repository.rules(setting, access)));
        fs.dotenv = Some(git::dotenv(setting, repository.as_ref()));
        let writable = repository.as_ref().filter(|_| access == Access::ReadWrite);
        fs.git_exclude = writable.and_then(|repository| {
            Some((repository.top.clone(), repository.common.as_ref()?.join("info/exclude")))
        });
        Ok(fs)
    }

    /// `strict` needs no approval, so it must show nothing that the default and the policy would hide.
    fn programs_in_home(&self, hidden: &[AbsPath]) -> Result<Vec<PathRule>, Error> {
        let installed = self
            .profile
            .iter()
            .flat_map(|profile| &profile.installed_in)
            .flat_map(|usual| builtin::places(self.setting, usual));
        let mut rules = Vec::new();
        for path in
            builtin::programs_in_home(self.setting).into_iter().chain(installed).filter(|path| path.exists())
        {
            let real = real_path(&path)?;
            let is_in_home = [&path, &real].iter().any(|path| {
                path.is_beneath(&self.setting.home) || path.is_beneath(&self.setting.spelled_home)
            });
            let is_hidden = self.denies(&real)
                || self.denies(&path)
                || hidden.iter().any(|folder| real.is_within(folder));
            if is_in_home && !is_hidden && !self.setting.home.is_within(&real) {
                rules.push(PathRule::built_in(Access::Reveal, path));
            }
        }
        Ok(rules)
    }

    fn ssh_agent(&self) -> Result<Option<PathRule>, PolicyError> {
        let Some(Sourced { value: true, source }) = &self.policy.ssh_agent else { return Ok(None) };
        let socket = self
            .setting
            .folder_in(SSH_AGENT)
            .filter(|path| path.metadata().is_ok_and(|found| found.file_type().is_socket()));
        let problem =
            "the session is to use your ssh-agent, but $SSH_AUTH_SOCK names no socket; start ssh-agent first";
        let path = socket.ok_or_else(|| PolicyError::at(source, problem))?;
        Ok(Some(PathRule { path, access: Access::ReadWrite, source: source.clone() }))
    }
}

/// Inside, root's files show as `nobody`'s, and `ssh` refuses to include those. It gets copies.
fn ssh_configuration() -> Vec<(AbsPath, String)> {
    if rustix::process::geteuid().is_root() {
        return Vec::new();
    }
    let folders = ["/etc/ssh/ssh_config.d", "/usr/etc/ssh/ssh_config.d"];
    let included = folders
        .iter()
        .flat_map(std::fs::read_dir)
        .flatten()
        .flatten()
        .map(|entry| AbsPath::from_root(entry.path()));
    included
        .chain([AbsPath::from_root("/etc/crypto-policies/back-ends/openssh.config")])
        .map(|path| (path, String::new()))
        .collect()
}
