//! The path rules of the agent's sandbox.

use std::cmp::Reverse;

use airlock_base::Context;
use airlock_base::resolve::resolve;
use airlock_sandbox::{Access, PathRule, Plan, Visibility};
use serde::Serialize;

use super::source::RuleSource;
use crate::Error;
use crate::resolve::ResolvedPolicy;

/// One path rule.
#[derive(Serialize)]
pub struct FsRule {
    /// The absolute path.
    pub path: String,
    /// The access, as a policy writes it.
    pub access: &'static str,
    /// The rule's source.
    #[serde(flatten)]
    pub from: RuleSource,
}

impl From<&PathRule> for FsRule {
    fn from(rule: &PathRule) -> Self {
        Self {
            path: rule.with_wildcards(&rule.path),
            access: rule.access.keyword(),
            from: (&rule.source).into(),
        }
    }
}

/// One path rule, and its effect on this machine.
#[derive(Serialize)]
pub struct PathSummary {
    /// The rule, with the symlinks in its path resolved.
    #[serde(flatten)]
    pub rule: FsRule,
    /// Whether the path exists, or a launch would create it.
    pub exists: bool,
    /// Whether a stronger rule for the same path overrides this one.
    pub overridden: bool,
    /// The path as a policy would write it.
    #[serde(skip)]
    pub abbreviated: String,
}

/// The rules of `plan`, sorted by path. For the same path, the strongest comes first.
pub fn paths(resolved: &ResolvedPolicy<'_>, plan: &Plan) -> Result<Vec<PathSummary>, Error> {
    let created_at_launch = resolved.missing_folders()?;
    let mut rules: Vec<(PathRule, bool)> = Vec::new();
    for rule in &plan.rules {
        let lookup = resolve(&rule.path).context(format_args!("look up {}", rule.path))?;
        let exists = lookup.kind.exists() || created_at_launch.contains(&lookup.target);
        rules.push((PathRule { path: lookup.target, ..rule.clone() }, exists));
    }
    rules.sort_by_key(|(rule, _)| (rule.path.clone(), Reverse(rule.source.layer), rule.source.depth));
    rules
        .dedup_by_key(|(rule, _)| (rule.with_wildcards(&rule.path), rule.access, rule.source.origin.clone()));

    let mut summaries = Vec::new();
    for (rule, exists) in &rules {
        let has_private_rule =
            rules.iter().any(|(other, _)| other.access == Access::Private && other.path == rule.path);
        let visibility = plan.view.at(&rule.path);
        let is_effective = match rule.access {
            _ if rule.pattern.is_some() => true,
            Access::Private => !visibility.shows_host(),
            Access::Deny => {
                visibility == Visibility::Hidden || (visibility == Visibility::Private && !has_private_rule)
            }
            Access::Reveal => visibility.shows_host(),
            Access::ReadWrite => visibility == Visibility::Writable,
            Access::ReadOnly => visibility == Visibility::ReadOnly,
            Access::DenyWrite => visibility != Visibility::Writable,
            Access::DenyRename | Access::Hold => true,
        };
        summaries.push(PathSummary {
            rule: rule.into(),
            exists: *exists,
            overridden: *exists && !is_effective,
            abbreviated: rule.with_wildcards(resolved.context.abbreviate(&rule.path)),
        });
    }
    Ok(summaries)
}
