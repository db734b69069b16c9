//! Finds the hosts, ports and variables that a project's package managers and git remotes need.

use std::collections::{BTreeMap, BTreeSet};

use airlock_base::{AbsPath, Context, IoError};
use airlock_policy::builtin::{hidden_paths, home_locations};
use airlock_policy::context::LaunchContext;
use airlock_policy::git::{GitConfig, Repository};
use airlock_proxy::Host;
use airlock_sandbox::{open_regular, read_at_most};
use url::Url;

use super::ecosystems::{ECOSYSTEMS, Ecosystem, RegistryFile};
use super::urls;

const MAX_FILE_SIZE: u64 = 64 << 20;
/// Directories that hold dependencies or build output. Their manifests do not belong to the project.
const SKIPPED_DIRS: [&str; 3] = ["node_modules", "target", "vendor"];

/// What the policy should allow. The *source* of a host or port is the first file or variable that named it.
#[derive(Default)]
pub struct Findings {
    /// Each host with its source, in the order found.
    pub hosts: Vec<(Host, String)>,
    /// Each port on the host's loopback, with its source.
    pub local_ports: BTreeMap<u16, String>,
    /// The environment variables to pass to sessions.
    pub variables: BTreeSet<&'static str>,
    /// Advice for the user, which becomes comments in the policy.
    pub notes: BTreeSet<String>,
}

impl Findings {
    /// Scans the current directory and its direct subdirectories.
    pub fn scan(context: &LaunchContext) -> Result<Self, IoError> {
        let mut findings = Self::default();
        let dirs = project_dirs(&context.cwd)?;
        for ecosystem in &ECOSYSTEMS {
            let has_marker =
                |dir: &&AbsPath| ecosystem.marker_files.iter().any(|name| dir.join(name).is_file());
            let ecosystem_dirs: Vec<_> = dirs.iter().filter(has_marker).collect();
            if !ecosystem_dirs.is_empty() {
                findings.scan_ecosystem(ecosystem, &ecosystem_dirs, context)?;
            }
        }
        findings.scan_git_remotes(context);
        Ok(findings)
    }

    fn scan_ecosystem(
        &mut self,
        ecosystem: &Ecosystem,
        dirs: &[&AbsPath],
        context: &LaunchContext,
    ) -> Result<(), IoError> {
        let mut found_registry = false;
        for dir in dirs {
            for file in ecosystem.project_files {
                found_registry |= self.scan_file(&dir.join(file.path), file.keys, file.path)?;
            }
        }
        for file in ecosystem.user_files {
            found_registry |= self.scan_user_file(file, context)?;
        }
        for name in ecosystem.variables {
            if let Some(value) = context.variable(name).and_then(|value| value.to_str()) {
                self.add_variable(name, value);
                found_registry = true;
            }
        }
        if !found_registry {
            self.notes.insert(format!(
                "No file names a registry for {}. Install once in a session, and Airlock lists the hosts to add.",
                ecosystem.name
            ));
        }
        Ok(())
    }

    /// Scans a config file in the home directory. Returns whether it contains a URL.
    fn scan_user_file(&mut self, file: &RegistryFile, context: &LaunchContext) -> Result<bool, IoError> {
        let mut found_url = false;
        for path in home_locations(context, file.path) {
            if !self.scan_file(&path, file.keys, &format!("~/{}", file.path))? {
                continue;
            }
            found_url = true;
            if hidden_paths(context).contains(&path) {
                self.notes.insert(format!(
                    "~/{0} is hidden from sessions, as it may hold tokens. Name its registry in the project's {0}.",
                    file.path
                ));
            }
        }
        Ok(found_url)
    }

    /// Adds the hosts that a file names. Returns whether the file exists and contains a URL.
    fn scan_file(&mut self, path: &AbsPath, keys: &[&str], source: &str) -> Result<bool, IoError> {
        let Some(file) = open_regular(path) else { return Ok(false) };
        let bytes = read_at_most(file, MAX_FILE_SIZE).context(format_args!("read {path}"))?;
        let urls = urls::in_file(&String::from_utf8_lossy(&bytes), keys);
        for url in &urls {
            match default_cargo_registry(url) {
                Some(registry) => {
                    self.add_url(&format!("https://index.{registry}"), source);
                    self.add_url(&format!("https://static.{registry}"), source);
                }
                None => self.add_url(url, source),
            }
        }
        Ok(!urls.is_empty())
    }

    fn add_variable(&mut self, name: &'static str, value: &str) {
        for url in urls::in_text(value) {
            self.add_url(url, &format!("${name}"));
        }
        if value.contains('@') {
            self.notes.insert(format!("${name} holds a password, so it is not passed on."));
        } else {
            self.variables.insert(name);
        }
    }

    fn scan_git_remotes(&mut self, context: &LaunchContext) {
        let repository = Repository::find(&context.cwd, &context.home);
        let Some(git_dir) = repository.and_then(|repository| repository.common_dir) else { return };
        let config = GitConfig::read(&git_dir.join("config"));
        for remote in config.values("remote.url").chain(config.values("remote.pushurl")) {
            match remote.split_once(':') {
                Some((_, rest)) if rest.starts_with("//") => self.add_url(remote, "git remote"),
                // The scp-like syntax, USER@HOST:PATH.
                Some((authority, _)) if !authority.contains('/') => {
                    self.add_url(&format!("ssh://{authority}"), "git remote");
                }
                _ => {}
            }
        }
    }

    /// Keeps only the URL's host or port, and only if the host is valid. The rest of the URL may contain a password, or
    /// text that would inject YAML into the policy.
    fn add_url(&mut self, url: &str, source: &str) {
        let Ok(url) = Url::parse(url) else { return };
        let Some(Ok(host)) = url.host_str().map(str::parse::<Host>) else { return };
        if host.is_localhost()
            && let Some(port @ 1..) = url.port_or_known_default()
        {
            self.local_ports.entry(port).or_insert_with(|| source.to_owned());
        } else if matches!(host, Host::Address(_)) {
            // The address may belong to this machine or its local network, and listing it would open all of its ports.
            self.notes.insert(format!("{source} names the address {host}. Add it yourself if you need it."));
        } else if !host.is_localhost() && !self.hosts.iter().any(|(existing, _)| *existing == host) {
            self.hosts.push((host, source.to_owned()));
        }
    }
}

/// `root` and its direct subdirectories, except hidden and skipped ones.
fn project_dirs(root: &AbsPath) -> Result<BTreeSet<AbsPath>, IoError> {
    let mut dirs = BTreeSet::from([root.clone()]);
    for entry in std::fs::read_dir(root).context(format_args!("list {root}"))?.flatten() {
        let name = entry.file_name();
        let is_skipped =
            name.as_encoded_bytes().starts_with(b".") || SKIPPED_DIRS.iter().any(|skipped| name == *skipped);
        if !is_skipped && entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            dirs.insert(root.join(name));
        }
    }
    Ok(dirs)
}

/// The domain of Cargo's default registry, if `url` refers to it. Cargo.lock identifies that registry by the URL of its
/// git index, although Cargo downloads from other hosts.
fn default_cargo_registry(url: &str) -> Option<&str> {
    url.strip_prefix("https://github.com/rust-lang/")?.strip_suffix("-index")
}
