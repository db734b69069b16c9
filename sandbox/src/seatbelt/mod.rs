//! A plan as a profile for macOS's sandbox. It is plain text, so it is made and tested on every system.
//!
//! The last rule that matches decides. Every denial comes after every allowance, and leaves out what more specific
//! rules grant beneath it.

#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::io;

use airlock_base::AbsPath;
use serde::{Deserialize, Serialize};

use crate::view::OWN_FOLDERS;
use crate::{Plan, Visibility, is_dotenv_name};

const DOTENV: &str = r#"(regex #"/\.env(\.[^/]*)?$") (vnode-type REGULAR-FILE) (require-not (regex #"\.(example|sample|template|dist)$"))"#;
/// `git init` may make the folder, and its samples.
const HOOKS: &str =
    r#"(regex #"/\.git/hooks(/|$)") (require-not (vnode-type DIRECTORY)) (require-not (regex #"\.sample$"))"#;

/// What a profile takes from a plan. Unlike a mount, a rule holds for a path that is absent.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Policy {
    paths: Vec<(AbsPath, Visibility)>,
    /// What must keep its name.
    pinned: BTreeSet<AbsPath>,
    /// Symlinks on the way to a grant.
    links: BTreeSet<AbsPath>,
    sockets: Vec<AbsPath>,
    /// With the built-in base: what its patterns leave alone.
    exempt: Option<BTreeSet<AbsPath>>,
    /// Ports of the host's loopback, each with whether the sandbox serves it.
    ports: Vec<(u16, bool)>,
}

/// What the keeper has made for the sandbox.
pub struct Own {
    /// Its files and folders to read.
    pub readable: Vec<AbsPath>,
    /// Its private folders.
    pub writable: Vec<AbsPath>,
    /// For `airlock exec`.
    pub tool_socket: AbsPath,
    /// On the host's loopback.
    pub proxy_port: u16,
    /// Its pty.
    pub terminal: Option<AbsPath>,
}

impl Policy {
    /// `ports` are the local ones, and with `true` those that are published.
    pub fn new(plan: &Plan, ports: Vec<(u16, bool)>) -> Self {
        let view = &plan.view;
        // A grant of what is absent grants nothing.
        let entries = view.entries.iter().filter(|(path, entry)| {
            entry.found.exists()
                || !entry.visibility.shows_host()
                || view.around(path) == Visibility::Writable
        });
        let paths: Vec<_> = entries.map(|(path, entry)| (path.clone(), entry.visibility)).collect();
        let protected =
            paths.iter().filter(|(_, visibility)| *visibility != Visibility::Writable).map(|(path, _)| path);
        let above = protected.chain(&view.anchored).flat_map(AbsPath::self_and_ancestors);
        let is_movable = |path: &AbsPath| {
            view.at(path) == Visibility::Writable
                && path.parent().is_some_and(|folder| view.at(&folder) == Visibility::Writable)
        };
        let granted = view.entries.iter().filter(|(path, entry)| {
            entry.access.grants()
                && (path.file_name().is_some_and(is_dotenv_name) || path.ends_with(".git/hooks"))
        });
        Self {
            pinned: above.filter(is_movable).collect(),
            paths,
            links: view.links.iter().map(|link| link.path.clone()).collect(),
            sockets: plan.sockets.clone(),
            exempt: plan
                .guard
                .held_by_git()
                .map(|held| held.chain(granted.map(|(path, _)| path)).cloned().collect()),
            ports,
        }
    }

    /// The text for `sandbox-exec`.
    pub fn profile(&self, own: &Own) -> io::Result<String> {
        let having = |wanted: fn(Visibility) -> bool| {
            self.paths.iter().filter(move |(_, visibility)| wanted(*visibility)).map(|(path, _)| path)
        };
        let readable: BTreeSet<_> =
            having(Visibility::shows_host).chain(&own.readable).chain(&own.writable).collect();
        let writable: BTreeSet<_> =
            having(|visibility| visibility == Visibility::Writable).chain(&own.writable).collect();
        // A lookup takes the folders on the way, though not their content.
        let on_the_way: BTreeSet<AbsPath> =
            readable.iter().copied().chain(&self.links).flat_map(AbsPath::self_and_ancestors).collect();
        let mut text = Profile(include_str!("base.sb").to_owned() + "\n; What the policy allows.\n");

        text.rule("allow file-read* file-write-data file-ioctl", each("literal", &own.terminal)?);
        let is_top = |path: &&&AbsPath| path.parent().is_none();
        let everything = readable
            .iter()
            .find(is_top)
            .map(|_| all_of("(subpath \"/\")", vec!["(subpath \"/dev\")".to_owned()]));
        text.rule(
            "allow file-read*",
            everything
                .into_iter()
                .chain(each("subpath", readable.iter().filter(|path| !is_top(path)).copied())?)
                .collect(),
        );
        text.rule(
            "allow file-read-metadata",
            each("literal", on_the_way.iter().filter(|path| !readable.contains(path)))?,
        );
        text.rule("allow file-write*", each("subpath", writable.iter().copied())?);
        let port = |side: &str, port: u16| format!("({side} tcp \"localhost:{port}\")");
        text.rule(
            "allow network-outbound",
            [own.proxy_port]
                .into_iter()
                .chain(self.ports.iter().map(|(number, _)| *number))
                .map(|number| port("remote", number))
                .collect(),
        );
        text.rule(
            "allow network-bind network-inbound",
            self.ports
                .iter()
                .filter(|(_, is_served)| *is_served)
                .map(|(number, _)| port("local", *number))
                .collect(),
        );
        text.0 += "(allow system-socket (socket-domain AF_UNIX))\n";
        let unix = |side: &str, filters: Vec<String>| {
            filters.iter().map(|filter| format!("({side} unix-socket {filter})")).collect::<Vec<_>>()
        };
        let sockets: BTreeSet<_> =
            self.sockets.iter().chain([&own.tool_socket]).chain(&own.writable).collect();
        text.rule("allow network-outbound", unix("remote", each("subpath", sockets.iter().copied())?));
        text.rule("allow network-bind network-inbound", unix("local", each("subpath", &own.writable)?));

        text.0 += "\n; What it denies. Other processes' arguments hold their variables too.\n(deny sysctl-read (sysctl-name-prefix \"kern.procargs\"))\n";
        for (path, visibility) in self.paths.iter().filter(|(path, _)| {
            path.parent().is_some() && !OWN_FOLDERS.iter().any(|own| path.starts_with(own))
        }) {
            let within = format!("(subpath {})", quote(path)?);
            let beneath = |granted: &BTreeSet<&AbsPath>| {
                each("subpath", granted.iter().copied().filter(|other| other.is_beneath(path)))
            };
            if !visibility.shows_host() {
                let ways = each(
                    "literal",
                    on_the_way.iter().filter(|way| way.is_within(path) && !readable.contains(way)),
                )?;
                let hidden = all_of(&within, beneath(&readable)?);
                if ways.is_empty() {
                    text.rule("deny file-read*", vec![hidden]);
                } else {
                    text.rule("deny file-read-data file-read-xattr", vec![hidden]);
                    text.rule(
                        "deny file-read-metadata",
                        vec![all_of(&within, [beneath(&readable)?, ways].concat())],
                    );
                }
                text.rule(
                    "deny network-outbound",
                    vec![all_of(
                        &format!("(remote unix-socket {within})"),
                        unix("remote", beneath(&sockets)?),
                    )],
                );
            }
            if *visibility != Visibility::Writable && writable.iter().any(|folder| path.is_beneath(folder)) {
                text.rule("deny file-write*", vec![all_of(&within, beneath(&writable)?)]);
            }
        }
        text.rule("deny file-write-unlink", each("literal", &self.pinned)?);
        if let Some(exempt) = &self.exempt {
            let exempt = each("subpath", exempt.iter().chain(&own.writable))?;
            text.rule("deny file-read-data file-write*", vec![all_of(DOTENV, exempt.clone())]);
            text.rule("deny file-write*", vec![all_of(HOOKS, exempt)]);
        }
        Ok(text.0)
    }
}

struct Profile(String);

impl Profile {
    /// A rule without a filter would match everything.
    fn rule(&mut self, action: &str, filters: Vec<String>) {
        match &filters[..] {
            [] => {}
            [only] => self.0 += &format!("({action} {only})\n"),
            _ => self.0 += &format!("({action}\n  {})\n", filters.join("\n  ")),
        }
    }
}

fn each<'a>(filter: &str, paths: impl IntoIterator<Item = &'a AbsPath>) -> io::Result<Vec<String>> {
    paths.into_iter().map(|path| Ok(format!("({filter} {})", quote(path)?))).collect()
}

fn all_of(filters: &str, exceptions: Vec<String>) -> String {
    let exceptions: String = exceptions.iter().map(|filter| format!("\n  (require-not {filter})")).collect();
    format!("(require-all {filters}{exceptions})")
}

/// A path is never part of a pattern, so only a string's own two characters need care.
fn quote(path: &AbsPath) -> io::Result<String> {
    let text = path.to_str().filter(|text| !text.contains('\0'));
    let text = text.ok_or_else(|| io::Error::other(format!("{path} is not valid UTF-8; rename it")))?;
    Ok(format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"")))
}
