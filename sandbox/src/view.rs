//! What a sandbox sees at each path: the rules, resolved and weighed against each other.
//!
//! The most specific rule wins. For one path the stronger layer wins, then the stricter rule.

use std::collections::{BTreeMap, BTreeSet};

use airlock_base::AbsPath;
use airlock_base::resolve::{Link, LookupCache, PathKind, Resolved, resolve, resolve_with};

use crate::{Access, Host, Layer, PathRule, PlanError, Source};

/// Folders that every sandbox has its own copy of.
pub const OWN_FOLDERS: [&str; 2] = ["/dev", "/proc"];

/// What a sandbox can do with the host's files at a path.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Visibility {
    /// Nothing.
    Hidden,
    /// Nothing, and it has a folder of its own in their place.
    Private,
    /// Read them.
    ReadOnly,
    /// Read and change them.
    Writable,
}

impl Visibility {
    /// Whether the host's files show.
    pub fn shows_host(self) -> bool {
        matches!(self, Self::ReadOnly | Self::Writable)
    }

    fn after(self, access: Access) -> Self {
        match (self, access) {
            (_, Access::Private) => Self::Private,
            (_, Access::ReadWrite) | (Self::Writable, Access::Reveal) => Self::Writable,
            (_, Access::ReadOnly | Access::Reveal) | (Self::Writable, Access::DenyWrite) => Self::ReadOnly,
            (_, Access::Deny) => Self::Hidden,
            (unchanged, Access::DenyWrite | Access::DenyRename) => unchanged,
        }
    }
}

/// A path that at least one rule names.
#[derive(Debug, Clone)]
pub(crate) struct Entry {
    pub visibility: Visibility,
    pub found: PathKind,
    /// The rule that decided.
    pub access: Access,
    pub source: Source,
}

/// The resolved rules.
#[derive(Debug, Clone, Default)]
pub struct View {
    pub(crate) entries: BTreeMap<AbsPath, Entry>,
    /// Paths that must keep their names: `deny-rename` targets, and links on the way to a restriction.
    pub(crate) anchored: BTreeSet<AbsPath>,
    /// Links on the way to a grant. They are recreated where the host's are out of sight.
    pub(crate) links: Vec<Link>,
    /// See [`FsPolicy::doubted`](crate::FsPolicy::doubted).
    pub(crate) doubted: Vec<AbsPath>,
}

struct Claim<'a> {
    access: Access,
    found: PathKind,
    source: &'a Source,
}

impl View {
    /// Resolves `rules` against the file system as it is now.
    pub fn new(rules: &[PathRule], untrusted: &[AbsPath], host: &Host) -> Result<Self, PlanError> {
        let (mut resolved, mut seen) = (Vec::with_capacity(rules.len()), LookupCache::new());
        seen.extend(host.to_come.iter().map(|folder| (folder.clone(), PathKind::Dir)));
        for rule in rules {
            if !restates_own_folder(rule)? {
                let lookup = |cause| PlanError::Lookup { path: rule.path.clone(), cause };
                resolved.push((rule, resolve_with(&rule.path, &mut seen).map_err(lookup)?));
            }
        }
        let targets_of = |wanted: fn(&PathRule) -> bool| -> Vec<AbsPath> {
            resolved.iter().filter(|(rule, _)| wanted(rule)).map(|(_, to)| to.target.clone()).collect()
        };
        let mut plantable = targets_of(|rule| rule.access == Access::ReadWrite);
        plantable.extend_from_slice(untrusted);
        let sealed = targets_of(|rule| rule.access == Access::Deny && rule.source.layer == Layer::Fixed);

        let mut view = Self::default();
        let mut claims: BTreeMap<AbsPath, Vec<Claim<'_>>> = BTreeMap::new();
        for (rule, to) in resolved {
            let paths = if !rule.access.grants() {
                view.restrict(rule, to, host)?
            } else if sealed.iter().any(|folder| to.target.is_within(folder)) {
                Vec::new()
            } else {
                view.grant(rule, to, &plantable)?
            };
            for (path, found) in paths {
                claims.entry(path).or_default().push(Claim {
                    access: rule.access,
                    found,
                    source: &rule.source,
                });
            }
        }
        for folder in OWN_FOLDERS {
            let source = Source::built_in(Layer::Fixed);
            let own = Entry {
                visibility: Visibility::Private,
                found: PathKind::Dir,
                access: Access::Private,
                source,
            };
            view.entries.insert(AbsPath::from_root(folder), own);
        }
        claims.into_iter().for_each(|(path, claims)| view.settle(path, claims));
        Ok(view)
    }

    /// What a sandbox can do at `path`, which must hold no symlinks.
    pub fn at(&self, path: &AbsPath) -> Visibility {
        self.entry_for(path).map_or(Visibility::Hidden, |(_, entry)| entry.visibility)
    }

    /// The rule that decides for `path`, if any covers it.
    pub fn source_at(&self, path: &AbsPath) -> Option<&Source> {
        self.entry_for(path).map(|(_, entry)| &entry.source)
    }

    /// Whether this sandbox, or the one before it, can have written `path`.
    pub fn may_have_written(&self, path: &AbsPath) -> bool {
        let is_vouched_for = self
            .source_at(path)
            .is_some_and(|source| [Layer::User, Layer::Flag, Layer::Fixed].contains(&source.layer));
        self.at(path) == Visibility::Writable
            || (!is_vouched_for && self.doubted.iter().any(|folder| path.is_within(folder)))
    }

    /// Each path that a rule names, with what holds there, whether it existed, and the rule that decided.
    pub fn decisions(&self) -> impl Iterator<Item = (&AbsPath, Visibility, bool, &Source)> {
        self.entries.iter().map(|(path, entry)| (path, entry.visibility, entry.found.exists(), &entry.source))
    }

    /// The paths that rules make writable.
    pub fn writable(&self) -> impl Iterator<Item = &AbsPath> {
        let entries = self.entries.iter();
        entries.filter(|(_, entry)| entry.visibility == Visibility::Writable).map(|(path, _)| path)
    }

    /// The files and folders that exist beneath `folder` and are hidden, though what is around them is not.
    pub fn hidden_beneath<'a>(&'a self, folder: &'a AbsPath) -> impl Iterator<Item = &'a AbsPath> {
        let hidden = self
            .entries
            .iter()
            .filter(|(_, entry)| entry.visibility == Visibility::Hidden && entry.found.exists());
        hidden.map(|(path, _)| path).filter(|path| path.is_beneath(folder) && self.around(path).shows_host())
    }

    /// What the mounts make of the folder that `path` is in. Nothing is mounted for a path that is absent.
    pub(crate) fn around(&self, path: &AbsPath) -> Visibility {
        let mut above = path.ancestor_keys().skip(1).filter_map(|folder| self.entries.get(folder));
        let entry = above.find(|entry| entry.found.exists() || entry.visibility == Visibility::Private);
        entry.map_or(Visibility::Hidden, |entry| entry.visibility)
    }

    pub(crate) fn entry_for(&self, path: &AbsPath) -> Option<(&AbsPath, &Entry)> {
        path.ancestor_keys().find_map(|folder| self.entries.get_key_value(folder))
    }

    fn grant(
        &mut self,
        rule: &PathRule,
        to: Resolved,
        plantable: &[AbsPath],
    ) -> Result<Vec<(AbsPath, PathKind)>, PlanError> {
        // One session could aim such a link anywhere, and the next would be granted its target.
        let planted =
            to.links.iter().find(|link| plantable.iter().any(|folder| link.path.is_beneath(folder)));
        if let Some(link) = planted {
            if rule.source.layer <= Layer::Profile {
                return Ok(Vec::new());
            }
            return Err(PlanError::PlantableLink {
                place: rule.source.place.clone(),
                link: link.path.clone(),
                target: to.target,
            });
        }
        self.links.extend(to.links);
        Ok(vec![(to.target, to.kind)])
    }

    /// Every path that a restricting rule has to cover.
    fn restrict(
        &mut self,
        rule: &PathRule,
        to: Resolved,
        host: &Host,
    ) -> Result<Vec<(AbsPath, PathKind)>, PlanError> {
        let (target, found) = match to.kind {
            PathKind::Locked { folder } => (folder, PathKind::Dir),
            found => (to.target, found),
        };
        if rule.access == Access::Private {
            self.links.extend(to.links);
            return Ok(vec![(target, found)]);
        }
        let mut paths = Vec::new();
        for link in to.links {
            // The host may put a file where the link is now.
            if link.is_last {
                paths.push((link.path.clone(), PathKind::Link));
            }
            self.anchored.insert(link.path);
        }
        if rule.access == Access::DenyRename {
            self.anchored.insert(target.clone());
        }
        if rule.access == Access::Deny {
            for alias in host.mounts.aliases(&target) {
                let to = resolve(&alias).map_err(|cause| PlanError::Lookup { path: alias, cause })?;
                paths.push((to.target, to.kind));
            }
        }
        paths.push((target, found));
        Ok(paths)
    }

    /// Decides one path. The folders above it are settled already.
    fn settle(&mut self, path: AbsPath, mut claims: Vec<Claim<'_>>) {
        if self.entries.contains_key(&path) {
            return;
        }
        claims.sort_by_key(|claim| (claim.source.strength(), claim.access));
        let (around, mut visibility) = (self.around(&path), self.at(&path));
        let mut decider = None;
        for claim in claims {
            let after = visibility.after(claim.access);
            if after != visibility
                || !matches!(claim.access, Access::Reveal | Access::DenyWrite | Access::DenyRename)
            {
                decider = Some(claim);
            }
            visibility = after;
        }
        let Some(Claim { access, found, source }) = decider else { return };
        // A grant of what is absent grants nothing.
        if !found.exists() && visibility.shows_host() && ![visibility, Visibility::Writable].contains(&around)
        {
            return;
        }
        // Beneath a private folder nothing of the host shows, so there is nothing to hide.
        if (around, visibility) == (Visibility::Private, Visibility::Hidden) {
            visibility = Visibility::Private;
        }
        self.entries.insert(path, Entry { visibility, found, access, source: source.clone() });
    }
}

/// Whether `rule` only grants what every sandbox has in its own `/dev` and `/proc`.
fn restates_own_folder(rule: &PathRule) -> Result<bool, PlanError> {
    let in_dev = rule.path.strip_prefix("/dev").ok().map(|rest| rest.iter().next());
    let own = match in_dev {
        Some(name) => name.is_none_or(crate::own_devices::is_own_device),
        None => rule.path.starts_with("/proc"),
    };
    if own && !rule.access.grants() && rule.source.layer > Layer::Profile {
        return Err(PlanError::OwnFolder { place: rule.source.place.clone(), path: rule.path.clone() });
    }
    Ok(own)
}
