//! Writes the text of a Seatbelt profile.

use std::collections::BTreeSet;
use std::io;

use airlock_base::AbsPath;

use super::policy::{LoopbackPort, SeatbeltRules};
use crate::plan::Visibility;
use crate::plan::builtin_paths::is_in_dev_or_proc;

/// Matches the `.env` files that are not templates.
const DOTENV_FILTER: &str = concat!(
    r#"(regex #"/\.env(\.[^/]*)?$") (vnode-type REGULAR-FILE) "#,
    r#"(require-not (regex #"\.(example|sample|template|dist)$"))"#,
);
/// Matches git hooks. The hooks folder and the sample hooks do not match, so that `git init` can create them.
const HOOKS_FILTER: &str = concat!(
    r#"(regex #"/\.git/hooks(/|$)") (require-not (vnode-type DIRECTORY)) "#,
    r#"(require-not (regex #"\.sample$"))"#,
);

/// What the keeper has created for the sandbox. The profile allows all of it, in addition to what the [`SeatbeltRules`]
/// allow.
pub struct KeeperResources {
    /// The files and folders that the sandbox may read.
    pub readable: Vec<AbsPath>,
    /// The sandbox's private folders.
    pub writable: Vec<AbsPath>,
    /// The socket for `airlock exec`.
    pub tool_socket: AbsPath,
    /// The proxy's port on the host's loopback interface.
    pub proxy_port: u16,
    /// The sandbox's pty.
    pub terminal: Option<AbsPath>,
}

impl SeatbeltRules {
    /// The profile text for `sandbox-exec`.
    pub fn profile(&self, resources: &KeeperResources) -> io::Result<String> {
        let allowed = AllowedPaths::new(self, resources);
        let mut profile = SeatbeltProfile { text: include_str!("base.sb").to_owned() };

        profile.append("\n; What the policy allows.\n");
        profile.rule("allow file-read* file-write-data file-ioctl", &literals(&resources.terminal)?);
        profile.allow_files(&allowed)?;
        profile.allow_ports(resources.proxy_port, &self.ports);
        profile.allow_unix_sockets(&allowed, &resources.writable)?;

        profile.append("\n; What it denies. Other processes' arguments hold their variables too.\n");
        profile.append("(deny sysctl-read (sysctl-name-prefix \"kern.procargs\"))\n");
        for (path, visibility) in &self.paths {
            if path.parent().is_some() && !is_in_dev_or_proc(path) {
                profile.restrict_path(path, *visibility, &allowed)?;
            }
        }
        profile.rule("deny file-write-unlink", &literals(&self.pinned)?);
        if let Some(exemptions) = &self.pattern_exemptions {
            let exceptions = subpaths(exemptions.iter().chain(&resources.writable))?;
            profile.rule("deny file-read-data file-write*", &[except(DOTENV_FILTER, &exceptions)]);
            profile.rule("deny file-write*", &[except(HOOKS_FILTER, &exceptions)]);
        }
        Ok(profile.text)
    }
}

/// The paths that the `allow` rules name.
struct AllowedPaths<'a> {
    readable: BTreeSet<&'a AbsPath>,
    writable: BTreeSet<&'a AbsPath>,
    /// The folders and symlinks that a lookup of a readable path passes through, and that are not in `readable`. The
    /// lookup needs their metadata, but not their content.
    traversable: BTreeSet<AbsPath>,
    sockets: BTreeSet<&'a AbsPath>,
}

impl<'a> AllowedPaths<'a> {
    fn new(policy: &'a SeatbeltRules, resources: &'a KeeperResources) -> Self {
        let mut readable: BTreeSet<_> = resources.readable.iter().chain(&resources.writable).collect();
        let mut writable: BTreeSet<_> = resources.writable.iter().collect();
        for (path, visibility) in &policy.paths {
            if visibility.shows_host() {
                readable.insert(path);
            }
            if *visibility == Visibility::Writable {
                writable.insert(path);
            }
        }
        let traversable = readable
            .iter()
            .copied()
            .chain(&policy.links)
            .flat_map(AbsPath::self_and_ancestors)
            .filter(|path| !readable.contains(path))
            .collect();
        let sockets =
            policy.sockets.iter().chain([&resources.tool_socket]).chain(&resources.writable).collect();
        Self { readable, writable, traversable, sockets }
    }
}

struct SeatbeltProfile {
    text: String,
}

impl SeatbeltProfile {
    fn append(&mut self, text: &str) {
        self.text.push_str(text);
    }

    /// Adds a rule that applies if any of `filters` matches. With no filters nothing is added, because a rule without
    /// filters would match everything.
    fn rule(&mut self, action: &str, filters: &[String]) {
        match filters {
            [] => {}
            [filter] => self.append(&format!("({action} {filter})\n")),
            _ => self.append(&format!("({action}\n  {})\n", filters.join("\n  "))),
        }
    }

    fn allow_files(&mut self, allowed: &AllowedPaths<'_>) -> io::Result<()> {
        let mut read_filters = Vec::new();
        for path in &allowed.readable {
            read_filters.push(match path.parent() {
                // A grant of `/` does not include the host's devices.
                None => except("(subpath \"/\")", &["(subpath \"/dev\")".to_owned()]),
                Some(_) => path_filter("subpath", path)?,
            });
        }
        self.rule("allow file-read*", &read_filters);
        self.rule("allow file-read-metadata", &literals(&allowed.traversable)?);
        self.rule("allow file-write*", &subpaths(allowed.writable.iter().copied())?);
        Ok(())
    }

    fn allow_ports(&mut self, proxy_port: u16, ports: &[LoopbackPort]) {
        let mut outbound = vec![tcp_filter("remote", proxy_port)];
        let mut inbound = Vec::new();
        for port in ports {
            let (LoopbackPort::Local(number) | LoopbackPort::Published(number)) = *port;
            outbound.push(tcp_filter("remote", number));
            if matches!(port, LoopbackPort::Published(_)) {
                inbound.push(tcp_filter("local", number));
            }
        }
        self.rule("allow network-outbound", &outbound);
        self.rule("allow network-bind network-inbound", &inbound);
    }

    fn allow_unix_sockets(
        &mut self,
        allowed: &AllowedPaths<'_>,
        private_folders: &[AbsPath],
    ) -> io::Result<()> {
        self.append("(allow system-socket (socket-domain AF_UNIX))\n");
        self.rule("allow network-outbound", &socket_filters("remote", allowed.sockets.iter().copied())?);
        self.rule("allow network-bind network-inbound", &socket_filters("local", private_folders)?);
        Ok(())
    }

    /// Denies whatever `visibility` does not allow at `path`, except for the allowed paths beneath `path`.
    fn restrict_path(
        &mut self,
        path: &AbsPath,
        visibility: Visibility,
        allowed: &AllowedPaths<'_>,
    ) -> io::Result<()> {
        let subtree = path_filter("subpath", path)?;
        if !visibility.shows_host() {
            let readable = subpaths(beneath(path, &allowed.readable))?;
            let traversable = literals(allowed.traversable.iter().filter(|folder| folder.is_within(path)))?;
            if traversable.is_empty() {
                self.rule("deny file-read*", &[except(&subtree, &readable)]);
            } else {
                self.rule("deny file-read-data file-read-xattr", &[except(&subtree, &readable)]);
                self.rule("deny file-read-metadata", &[except(&subtree, &[readable, traversable].concat())]);
            }
            let sockets = socket_filters("remote", beneath(path, &allowed.sockets))?;
            self.rule(
                "deny network-outbound",
                &[except(&format!("(remote unix-socket {subtree})"), &sockets)],
            );
        }
        if visibility != Visibility::Writable && allowed.writable.iter().any(|folder| path.is_beneath(folder))
        {
            self.rule("deny file-write*", &[except(&subtree, &subpaths(beneath(path, &allowed.writable))?)]);
        }
        Ok(())
    }
}

fn beneath<'a>(folder: &AbsPath, paths: &BTreeSet<&'a AbsPath>) -> Vec<&'a AbsPath> {
    paths.iter().copied().filter(|path| path.is_beneath(folder)).collect()
}

fn path_filter(kind: &str, path: &AbsPath) -> io::Result<String> {
    Ok(format!("({kind} {})", quote(path)?))
}

/// Filters that each match exactly one path.
fn literals<'a>(paths: impl IntoIterator<Item = &'a AbsPath>) -> io::Result<Vec<String>> {
    paths.into_iter().map(|path| path_filter("literal", path)).collect()
}

/// Filters that each match a path and everything beneath it.
fn subpaths<'a>(paths: impl IntoIterator<Item = &'a AbsPath>) -> io::Result<Vec<String>> {
    paths.into_iter().map(|path| path_filter("subpath", path)).collect()
}

/// Filters for the Unix sockets at or beneath `paths`. `side` is `local` or `remote`.
fn socket_filters<'a>(side: &str, paths: impl IntoIterator<Item = &'a AbsPath>) -> io::Result<Vec<String>> {
    Ok(subpaths(paths)?.iter().map(|filter| format!("({side} unix-socket {filter})")).collect())
}

/// A filter for a loopback port. `side` is `local` or `remote`.
fn tcp_filter(side: &str, port: u16) -> String {
    format!("({side} tcp \"localhost:{port}\")")
}

/// A filter that matches if all of `filters` match and none of `exceptions` does.
fn except(filters: &str, exceptions: &[String]) -> String {
    let exceptions: String = exceptions.iter().map(|filter| format!("\n  (require-not {filter})")).collect();
    format!("(require-all {filters}{exceptions})")
}

/// Writes `path` as a string literal. A path is never put in a regular expression, so only the backslash and the
/// double quote need escaping.
pub(super) fn quote(path: &AbsPath) -> io::Result<String> {
    let Some(text) = path.to_str().filter(|text| !text.contains('\0')) else {
        return Err(io::Error::other(format!("{path} is not valid UTF-8; rename it")));
    };
    Ok(format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"")))
}
