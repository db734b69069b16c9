//! The allow-list of changes to git's configuration that reach the host without a review.
//!
//! A change is harmless if it makes git run no program, and does not change where a plain `git push` or `git pull` goes
//! for a remote or a branch that existed before the session.

use std::collections::BTreeSet;
use std::path::Path;

use airlock_base::AbsPath;
use airlock_sandbox::is_git_folder_name;
use bstr::{BString, ByteSlice};

use super::config::{GitConfig, Key};
use super::harmless_files::resolve_lexically;

/// The keys without a subsection that are harmless with any value.
#[rustfmt::skip]
const HARMLESS_KEYS: &[&str] = &[
    "user.name", "user.email", "author.name", "author.email", "committer.name", "committer.email",
    "core.abbrev", "core.autocrlf", "core.eol", "core.safecrlf", "core.filemode", "core.ignorecase", "core.symlinks",
    "core.precomposeunicode", "core.quotepath", "core.logallrefupdates", "core.longpaths", "core.untrackedcache",
    "core.sparsecheckout", "core.sparsecheckoutcone", "index.sparse", "extensions.worktreeconfig",
    "pull.rebase", "pull.ff", "merge.ff", "merge.conflictstyle", "rebase.autosquash", "rebase.autostash",
    "rerere.enabled", "fetch.prune", "diff.renames", "diff.algorithm", "gc.auto", "maintenance.auto",
    "init.defaultbranch", "submodule.active", "lfs.repositoryformatversion",
];
/// The sections in which every key is harmless.
const HARMLESS_SECTIONS: [&str; 2] = ["advice", "color"];
/// The keys that are harmless only in a repository that the session has created.
const KEYS_OF_A_NEW_REPOSITORY: [&str; 3] = ["core.bare", "extensions.objectformat", "extensions.refstorage"];
/// The keys of a branch that have no effect on pushing and pulling, or only on how changes are combined.
const BRANCH_NOTES: [&str; 5] =
    ["description", "rebase", "vscode-merge-base", "gh-merge-base", "github-pr-owner-number"];
const URL_SCHEMES: [&str; 5] = ["https", "http", "ssh", "git", "file"];

/// What is known about the repository whose configuration changes.
pub struct Repository<'a> {
    /// The configuration file.
    pub path: &'a AbsPath,
    /// The configuration before the session. `None` if the session has created the repository.
    pub original: Option<&'a GitConfig>,
    /// Tells whether a branch may have existed before the session.
    pub had_branch: &'a dyn Fn(&[u8]) -> bool,
    /// Tells whether a branch may exist now.
    pub has_branch: &'a dyn Fn(&[u8]) -> bool,
    /// Tells whether a path is in one of the session's writable folders.
    pub is_writable: &'a dyn Fn(&AbsPath) -> bool,
}

impl Repository<'_> {
    /// Whether it is harmless to give `key` these `values`. With no values, the key is removed.
    pub fn is_harmless(&self, key: &Key, values: &[BString]) -> bool {
        let Some(values) = values.iter().map(|value| plain_text(value)).collect::<Option<Vec<&str>>>() else {
            return false;
        };
        let (section, name) = (key.section.as_str(), key.name.as_str());
        let full_name = format!("{section}.{name}");
        if HARMLESS_SECTIONS.contains(&section)
            && key.subsection.as_ref().is_none_or(|name| plain_text(name).is_some())
        {
            return true;
        }
        // `config.worktree` adds to a configuration that is not examined here.
        let is_main_file = self.path.is_named("config");
        match key.subsection.as_ref().map(|name| plain_text(name)) {
            None if HARMLESS_KEYS.contains(&&*full_name) => true,
            _ if !is_main_file => false,
            None if KEYS_OF_A_NEW_REPOSITORY.contains(&&*full_name) => self.original.is_none(),
            None if full_name == "core.repositoryformatversion" => matches!(values[..], ["0" | "1"]),
            None if full_name == "core.worktree" => {
                values.iter().all(|value| self.is_submodule_work_tree(value))
            }
            Some(Some(remote)) if section == "remote" => self.is_harmless_for_remote(remote, name, &values),
            Some(Some(branch)) if section == "branch" => self.is_harmless_for_branch(branch, name, &values),
            Some(Some(_)) if section == "submodule" => match name {
                "active" | "branch" | "ignore" => true,
                "update" => {
                    values.iter().all(|value| matches!(*value, "checkout" | "rebase" | "merge" | "none"))
                }
                "url" => {
                    values.is_empty() || (!self.had_key(key) && values.iter().all(|url| is_ordinary_url(url)))
                }
                _ => false,
            },
            _ => false,
        }
    }

    fn is_harmless_for_remote(&self, remote: &str, name: &str, values: &[&str]) -> bool {
        let is_own_refspec = |refspec: &&str| {
            refspec
                .split_once(':')
                .is_some_and(|(_, local)| local.starts_with(&format!("refs/remotes/{remote}/")))
        };
        // Git looks a URL up among the remotes' names first, and takes a remote called `origin` as the default.
        let is_new = is_remote_name(remote)
            && !self.original_remotes().contains(remote)
            && (remote != "origin" || self.original_remotes().is_empty())
            && self.original.is_none_or(|original| {
                ["branch.remote", "branch.pushremote", "remote.pushdefault"]
                    .iter()
                    .all(|key| original.values(key).all(|value| value != remote))
            });
        match name {
            "url" | "pushurl" => is_new && values.iter().all(|url| is_ordinary_url(url)),
            "fetch" if self.original.is_none() => true,
            "fetch" => (is_new || !values.is_empty()) && values.iter().all(is_own_refspec),
            "mirror" => self.original.is_none(),
            "tagopt" | "prune" | "gh-resolved" => is_new || self.original_remotes().contains(remote),
            _ => false,
        }
    }

    fn is_harmless_for_branch(&self, branch: &str, name: &str, values: &[&str]) -> bool {
        if BRANCH_NOTES.contains(&name) {
            return true;
        }
        if !matches!(name, "remote" | "pushremote" | "merge") {
            return false;
        }
        let key =
            |name: &str| Key { section: "branch".into(), subsection: Some(branch.into()), name: name.into() };
        let had_upstream = ["remote", "pushremote", "merge"].iter().any(|name| self.had_key(&key(name)));
        let is_new = self.original.is_none() || !(had_upstream || (self.had_branch)(branch.as_bytes()));
        match (name, values) {
            (_, []) => !had_upstream || !(self.has_branch)(branch.as_bytes()),
            ("merge", _) if is_new => true,
            (_, [remote]) if is_new => *remote == "." || is_remote_name(remote),
            _ if had_upstream => false,
            // An upstream on the default remote under the branch's own name is where a push would have gone anyway.
            ("merge", [merge]) => {
                merge.strip_prefix("refs/heads/") == Some(branch) && self.default_remote().is_some()
            }
            (_, [remote]) => self.default_remote() == Some(remote),
            _ => false,
        }
    }

    /// Git records where a submodule's files are. If the configuration names a script by a relative path, another
    /// working tree would supply another script.
    fn is_submodule_work_tree(&self, value: &str) -> bool {
        let Some(git_dir) = self.path.parent() else { return false };
        let as_new = Repository { original: None, ..*self };
        let names_no_script = self.original.is_none_or(|original| {
            original
                .settings
                .iter()
                .all(|(key, values)| key.name == "worktree" || as_new.is_harmless(key, values))
        });
        names_no_script
            && git_dir.iter().skip_while(|name| !is_git_folder_name(name)).any(|name| name == "modules")
            && resolve_lexically(&git_dir, Path::new(value)).is_some_and(|work_tree| {
                (self.is_writable)(&work_tree) && !work_tree.iter().any(|name| name == ".git")
            })
    }

    fn had_key(&self, key: &Key) -> bool {
        self.original.is_some_and(|original| original.settings.contains_key(key))
    }

    fn original_remotes(&self) -> BTreeSet<&str> {
        let keys = self.original.into_iter().flat_map(|original| original.settings.keys());
        keys.filter(|key| key.section == "remote")
            .filter_map(|key| key.subsection.as_ref()?.to_str().ok())
            .collect()
    }

    fn default_remote(&self) -> Option<&str> {
        let remotes = self.original_remotes();
        if remotes.len() == 1 { remotes.first().copied() } else { remotes.get("origin").copied() }
    }
}

fn plain_text(bytes: &BString) -> Option<&str> {
    bytes.to_str().ok().filter(|text| !text.chars().any(char::is_control))
}

/// Whether git takes `name` for the name of a remote, and not for a URL or a path.
fn is_remote_name(name: &str) -> bool {
    name.starts_with(char::is_alphanumeric)
        && name.chars().all(|letter| letter.is_alphanumeric() || "-_.".contains(letter))
}

/// Whether git reaches `url` by itself or with `ssh`. Any other URL selects a helper program.
fn is_ordinary_url(url: &str) -> bool {
    let (scheme, rest) = url.split_once("://").unwrap_or(("ssh", url));
    let has_helper = url.split_once("::").is_some_and(|(helper, _)| !helper.contains(['/', '[']));
    URL_SCHEMES.contains(&scheme) && !has_helper && !rest.is_empty() && !rest.starts_with('-')
}

#[cfg(test)]
mod tests {
    use super::*;

    const ORIGINAL: &str = "[remote \"origin\"]\nurl = https://a.test/r\n[branch \"main\"]\nremote = origin\n\
        merge = refs/heads/main\n[branch \"gone\"]\nremote = origin\n[submodule \"old\"]\nurl = ../old\n";

    /// `setting` is `section.subsection.name=value`, or lacks `=value` to remove the key.
    fn is_harmless(original: Option<&str>, path: &str, setting: &str) -> bool {
        let (name, value) =
            setting.split_once('=').map_or((setting, None), |(name, value)| (name, Some(value)));
        let (section, rest) = name.split_once('.').unwrap();
        let (subsection, name) =
            rest.rsplit_once('.').map_or((None, rest), |(middle, name)| (Some(middle), name));
        let key = Key { section: section.into(), subsection: subsection.map(Into::into), name: name.into() };
        let original = original.map(|text| GitConfig::parse(text.as_bytes()).unwrap());
        let repository = Repository {
            path: &AbsPath::from_root(path),
            original: original.as_ref(),
            had_branch: &|branch| [&b"main"[..], b"local", b"gone"].contains(&branch),
            has_branch: &|branch| branch != b"gone",
            is_writable: &|path| path.starts_with("/w"),
        };
        repository.is_harmless(&key, &Vec::from_iter(value.map(BString::from)))
    }

    #[test]
    fn ordinary_changes_of_an_existing_repository_are_harmless() {
        for setting in [
            "user.name=A B",
            "remote.fork.url=git@b.test:r.git",
            "remote.fork.url=https://[::1]/r",
            "remote.fork.fetch=+refs/heads/*:refs/remotes/fork/*",
            "branch.new.remote=fork",
            "branch.new.merge=refs/heads/main",
            "branch.local.remote=origin",
            "branch.local.merge=refs/heads/local",
            "branch.gone.remote",
            "submodule.new.url=/srv/lib",
        ] {
            assert!(is_harmless(Some(ORIGINAL), "/w/.git/config", setting), "{setting}");
        }
    }

    #[test]
    fn a_change_that_runs_a_program_or_redirects_a_push_is_not() {
        for setting in [
            "core.fsmonitor=x",
            "core.bare=true",
            "core.worktree=../sub",
            "user.name=A\nB",
            "push.default=matching",
            "url.b.insteadof=a",
            "remote.origin.url=https://b.test/r",
            "remote.origin.url",
            "remote.origin.pushurl=https://b.test/r",
            "remote.origin.fetch=+refs/heads/x:refs/heads/main",
            "remote.fork.url=ext::sh",
            "remote.fork.url=helper://x",
            "remote.fork.url=-oProxyCommand=x",
            "remote.fork.uploadpack=x",
            "remote.https://a.test/r.url=https://b.test/r",
            "branch.main.remote=fork",
            "branch.main.pushremote=fork",
            "branch.main.merge",
            "branch.local.remote=fork",
            "branch.local.merge=refs/heads/main",
            "branch.new.remote=ext::sh",
            "submodule.old.url=https://b.test/r",
            "submodule.new.update=!x",
        ] {
            assert!(!is_harmless(Some(ORIGINAL), "/w/.git/config", setting), "{setting}");
        }
        assert!(!is_harmless(Some("[remote \"up\"]\nurl = a"), "/w/.git/config", "remote.origin.url=b"));
        assert!(!is_harmless(None, "/w/.git/config.worktree", "remote.origin.url=b"));
    }

    #[test]
    fn a_submodule_may_name_a_working_tree_in_a_writable_folder() {
        let is_harmless = |original, value| {
            is_harmless(original, "/w/.git/modules/a/config", &format!("core.worktree={value}"))
        };
        assert!(is_harmless(None, "../../../a"));
        assert!(!is_harmless(None, "../../../../a"));
        assert!(!is_harmless(None, "../../hooks"));
        assert!(!is_harmless(Some("[core]\nhooksPath = hooks"), "../../../a"));
    }
}
