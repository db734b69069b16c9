//! The rules by which each change in a writable folder is judged.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;

use airlock_base::{AbsPath, is_dotenv_name};
use serde::{Deserialize, Serialize};

use super::built_in::{Lookup, has_dependency_folder};
use super::git_folders::Exists;
use super::verdict::{EntryKind, Hold, Verdict};
use crate::held_names::{HeldSettings, TEMPORARY_PREFIX, fold_case};
use crate::hold_reason::HoldReason;
use crate::plan::builtin_paths::is_host_device;
use crate::plan::layer::LayerRules;
use crate::plan::pattern::Progress;
use crate::plan::rule::{Access, Layer, Origin, PathRule};
use crate::plan::view::{View, Visibility};

/// The rules for the writable folders of one sandbox. Every path is as it was at launch, without symlinks.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct WriteRules {
    /// The writable mounts in which some change can be held or refused. The broker makes every change in them.
    pub roots: Vec<AbsPath>,
    /// The roots in which a change can be held.
    pub holding_roots: Vec<AbsPath>,
    /// The settings of the built-in list of held names.
    pub held: HeldSettings,
    /// The rules for the overlays that write into the private layer. The broker makes every change in them too.
    pub layer: Option<LayerRules>,
    /// The rules without wildcards, by path.
    by_path: BTreeMap<AbsPath, Vec<PathRule>>,
    with_wildcards: Vec<PathRule>,
}

/// The result of applying the policy's rules to one path.
struct Decision<'a> {
    /// The last `rw:` rule, and the depth of the path that it matched.
    grant: Option<(&'a PathRule, usize)>,
    /// The rule after that which holds or refuses a change, and the depth of the path that it matched.
    restriction: Option<(&'a PathRule, usize)>,
    /// The progress at the path of each rule with wildcards.
    progress: Vec<Progress>,
}

impl WriteRules {
    pub(in crate::plan) fn new(view: &View, held: HeldSettings, layer: Option<LayerRules>) -> Self {
        let is_mounted_folder = |path: &&AbsPath| {
            view.enclosing(path) != Visibility::Writable && !is_host_device(path) && view.is_folder(path)
        };
        let mounts: Vec<&AbsPath> = view.writable().filter(is_mounted_folder).collect();
        let mut rules = Self { held, layer, ..Self::default() };
        let mut roots = BTreeSet::new();
        let mut holding_roots = BTreeSet::new();
        for rule in &view.resolved_rules {
            let is_void_grant = rule.access == Access::ReadWrite
                && rule.pattern.is_none()
                && view.at(&rule.path) != Visibility::Writable;
            let is_affected = |root: &&&AbsPath| {
                rule.path.is_within(root) || (rule.pattern.is_some() && root.is_within(&rule.path))
            };
            let affected: Vec<AbsPath> =
                mounts.iter().filter(is_affected).map(|root| (*root).clone()).collect();
            if affected.is_empty() || is_void_grant || rule.access == Access::Reveal {
                continue;
            }
            let can_hold = rule.access == Access::Hold || rules.holds_built_in_names(rule);
            if can_hold {
                holding_roots.extend(affected.iter().cloned());
            }
            if can_hold || rule.access != Access::ReadWrite {
                roots.extend(affected);
            }
            match rule.pattern {
                Some(_) => rules.with_wildcards.push(rule.clone()),
                None => rules.by_path.entry(rule.path.clone()).or_default().push(rule.clone()),
            }
        }
        rules.by_path.retain(|path, _| roots.iter().any(|root| path.is_within(root)));
        Self { roots: Vec::from_iter(roots), holding_roots: Vec::from_iter(holding_roots), ..rules }
    }

    /// Adds what the rules of a `later` plan say about `folder`, which is outside every root so far.
    pub(in crate::plan) fn add_folder(&mut self, folder: &AbsPath, later: &Self) {
        for (roots, later_roots) in
            [(&mut self.roots, &later.roots), (&mut self.holding_roots, &later.holding_roots)]
        {
            roots.extend(later_roots.iter().filter(|root| *root == folder).cloned());
        }
        let within = later.by_path.iter().filter(|(path, _)| path.is_within(folder));
        self.by_path.extend(within.map(|(path, rules)| (path.clone(), rules.clone())));
        for rule in later.with_wildcards.iter().filter(|rule| rule.wildcards_reach(folder)) {
            if !self.with_wildcards.contains(rule) {
                self.with_wildcards.push(rule.clone());
            }
        }
    }

    /// Whether `path` is in one of the [`roots`](Self::roots).
    pub fn covers(&self, path: &AbsPath) -> bool {
        self.roots.iter().any(|root| path.is_within(root))
    }

    /// Whether the sandbox must not write to `folder` directly. A Landlock rule for a folder also covers the mounts
    /// beneath it, so this includes the folders above the roots.
    pub fn is_brokered(&self, folder: &AbsPath) -> bool {
        let layer_mounts = self.layer.iter().flat_map(|layer| &layer.mount_points);
        self.roots.iter().chain(layer_mounts).any(|root| root.is_within(folder))
    }

    /// Judges a change of the entry at `path`, which must be in one of the roots.
    pub fn judge(&self, path: &AbsPath, kind: EntryKind, exists: Exists<'_>) -> Verdict {
        let names: Vec<&OsStr> = path.iter().skip(1).collect();
        if names.last().is_some_and(|name| fold_case(name).starts_with(TEMPORARY_PREFIX.as_bytes())) {
            return Verdict::Refused(PathRule::fixed(Access::DenyWrite, path.clone()));
        }
        let decision = self.decide(path, &names);
        let mut restriction = decision.restriction;
        if kind == EntryKind::Symlink {
            let beneath = self.restrictions_beneath(path, &decision).map(|rule| (rule, names.len()));
            restriction =
                restriction.into_iter().chain(beneath).max_by_key(|(rule, _)| rule.access != Access::Hold);
        }
        let hold = |reason, depth: usize| Verdict::Held(Hold { reason, depth: names.len() + 1 - depth });
        let built_in = || {
            let first = self.first_judged_name(&decision)?;
            Lookup { settings: &self.held, path, names: &names, first, kind, exists }.judge()
        };
        match restriction {
            Some((rule, _)) if rule.access != Access::Hold => Verdict::Refused(rule.clone()),
            _ if kind == EntryKind::Folder => Verdict::Allowed,
            Some((rule, depth)) if rule.source.layer > Layer::BuiltIn => {
                hold(HoldReason::Rule(rule.source.to_string()), depth)
            }
            Some((rule, depth)) => built_in().unwrap_or_else(|| match &rule.source.origin {
                Origin::Declared(settings) => hold(HoldReason::NamedBy(settings.clone()), depth),
                Origin::BuiltIn | Origin::Grant => hold(HoldReason::Policy, depth),
            }),
            None => built_in().unwrap_or(Verdict::Allowed),
        }
    }

    /// If changes of `path` belong in a session's journal, the number of components in the path that made it writable.
    /// An agent's own state is left out.
    pub fn journaled_from(&self, path: &AbsPath) -> Option<usize> {
        let names: Vec<&OsStr> = path.iter().skip(1).collect();
        self.first_judged_name(&self.decide(path, &names))
    }

    /// Whether a file at `path` would be hidden from the sandbox. Every `.env` name counts, even a visible one.
    pub fn hides(&self, path: &AbsPath) -> bool {
        path.file_name().is_some_and(is_dotenv_name)
            || matches!(self.judge(path, EntryKind::File, &|_| false), Verdict::Refused(rule) if rule.access == Access::Deny)
    }

    /// Whether the sandbox may change `path` in its private layer.
    pub fn is_writable_in_layer(&self, path: &AbsPath) -> bool {
        self.layer.as_ref().is_some_and(|layer| layer.is_writable(path))
    }

    /// The `deny-rename:` rule that keeps `path` from being moved, removed or replaced, if there is one.
    pub fn pinning_rule(&self, path: &AbsPath) -> Option<&PathRule> {
        let is_pin = |rule: &&PathRule| rule.access == Access::DenyRename;
        let literal = self.by_path.get(path).into_iter().flatten().find(is_pin);
        literal.or_else(|| self.with_wildcards.iter().filter(is_pin).find(|rule| rule.matches(path)))
    }

    /// Whether `from` can be renamed to `to` without a look at the entry: whatever it is or contains is judged the
    /// same under both names.
    pub fn moves_freely(&self, from: &AbsPath, to: &AbsPath, exists: Exists<'_>) -> bool {
        let inheritance = |path: &AbsPath| {
            let names: Vec<&OsStr> = path.iter().skip(1).collect();
            let decision = self.decide(path, &names);
            let first = self.first_judged_name(&decision);
            let is_special = self.judge(path, EntryKind::Symlink, exists) != Verdict::Allowed
                || self.rules_within(path).next().is_some()
                || self.pinning_rule(path).is_some()
                || decision.progress.iter().any(|progress| progress.can_match())
                || self.held.git_dirs.iter().any(|git_dir| git_dir.is_within(path));
            (!is_special).then(|| first.map(|first| has_dependency_folder(&names[first..])))
        };
        inheritance(from).is_some_and(|inherited| Some(inherited) == inheritance(to))
    }

    /// The git directories from the launch whose refs a change of `path` could affect.
    pub fn git_dirs_affected_by<'a>(&'a self, path: &'a AbsPath) -> impl Iterator<Item = &'a AbsPath> {
        self.held.git_dirs.iter().filter(|git_dir| {
            let is_unrelated = |name: &OsStr| name == "objects" || name == "index" || name == "index.lock";
            git_dir.is_within(path)
                || (path.is_beneath(git_dir)
                    && !path.relative_to(git_dir).iter().next().is_some_and(is_unrelated))
        })
    }

    /// Applies the rules from the root down to `path`, whose components are `names`.
    fn decide<'a>(&'a self, path: &AbsPath, names: &[&OsStr]) -> Decision<'a> {
        let progress = vec![Progress::default(); self.with_wildcards.len()];
        let mut decision = Decision { grant: None, restriction: None, progress };
        let ancestors: Vec<&OsStr> = path.ancestor_keys().collect();
        for (depth, ancestor) in ancestors.into_iter().rev().enumerate() {
            let mut rules: Vec<&PathRule> = self.by_path.get(ancestor).into_iter().flatten().collect();
            for (rule, progress) in self.with_wildcards.iter().zip(&mut decision.progress) {
                let Some(pattern) = &rule.pattern else { continue };
                if rule.path.as_os_str() == ancestor {
                    *progress = pattern.start();
                } else if progress.can_match() {
                    *progress = pattern.advance(*progress, names[depth - 1]);
                }
                if pattern.is_match(*progress) {
                    rules.push(rule);
                }
            }
            rules.sort_by_key(|rule| rule.rank());
            rules.into_iter().for_each(|rule| decision.apply(rule, depth));
        }
        decision
    }

    /// The rules whose paths are `folder` or start beneath it.
    fn rules_within<'a>(&'a self, folder: &'a AbsPath) -> impl Iterator<Item = &'a PathRule> {
        let prefix = folder.as_os_str().as_encoded_bytes();
        let literal = self
            .by_path
            .range::<AbsPath, _>(folder..)
            .take_while(|(path, _)| path.as_os_str().as_encoded_bytes().starts_with(prefix))
            .flat_map(|(_, rules)| rules);
        literal.chain(&self.with_wildcards).filter(|rule| rule.path.is_within(folder))
    }

    /// The rules that hold or refuse changes to some path that leads through `path`.
    fn restrictions_beneath<'a>(
        &'a self,
        path: &'a AbsPath,
        decision: &'a Decision<'_>,
    ) -> impl Iterator<Item = &'a PathRule> {
        let starts_beneath = self.rules_within(path).filter(move |rule| rule.path != *path);
        let passes_through = self.with_wildcards.iter().zip(&decision.progress).filter(|(rule, progress)| {
            progress.is_named && rule.pattern.as_ref().is_some_and(|pattern| !pattern.is_match(**progress))
        });
        starts_beneath
            .chain(passes_through.map(|(rule, _)| rule))
            .filter(|rule| !matches!(rule.access, Access::ReadWrite | Access::DenyRename))
    }

    /// Whether the built-in list applies beneath the path of `rule`. An agent's own state has a list of its own.
    fn holds_built_in_names(&self, rule: &PathRule) -> bool {
        rule.access == Access::ReadWrite
            && rule.source.layer != Layer::Profile
            && (rule.pattern.is_some() || !self.held.exempt_folders.contains(&rule.path))
    }

    /// The position of the first name that the built-in list applies to. An `rw:` rule releases the names in its own
    /// path. `None` if the list does not apply at all.
    fn first_judged_name(&self, decision: &Decision<'_>) -> Option<usize> {
        let (rule, depth) = decision.grant?;
        let depth = if rule.grants_any_name() { rule.path.iter().count() - 1 } else { depth };
        self.holds_built_in_names(rule).then_some(depth)
    }
}

impl<'a> Decision<'a> {
    fn apply(&mut self, rule: &'a PathRule, depth: usize) {
        let current = self.restriction.map(|(current, _)| current);
        let is_refused = current.is_some_and(|current| current.access != Access::Hold);
        let is_final = current
            .is_some_and(|current| current.access == Access::Deny && current.source.layer == Layer::Fixed);
        match rule.access {
            _ if is_final => {}
            Access::ReadWrite => (self.grant, self.restriction) = (Some((rule, depth)), None),
            Access::Reveal | Access::DenyRename => {}
            Access::Hold | Access::DenyWrite if is_refused => {}
            _ => self.restriction = Some((rule, depth)),
        }
    }
}
