//! Finds the changes of a policy's path rules that a running session can take.

use std::collections::BTreeSet;

use airlock_base::AbsPath;
use airlock_sandbox::{Access, Layer, Origin, PathRule};
use serde::{Deserialize, Serialize};

use crate::language::Policy;
use crate::spec::PathGrant;

/// Identifies a rule without its line number, so that moving a rule does not count as a change.
type RuleKey = (String, Access, Layer, u8);

/// The path rules that a session was given.
#[derive(Serialize, Deserialize)]
pub struct KnownPaths {
    at_launch: BTreeSet<RuleKey>,
    /// The rules that reloads have added, and that the daemon may have applied.
    added: BTreeSet<RuleKey>,
}

impl KnownPaths {
    pub fn new(policy: &Policy) -> Self {
        Self { at_launch: declared_rules(policy).map(key).collect(), added: BTreeSet::new() }
    }

    /// The paths that `policy` has granted since the launch. Returns `None` if it has other changes too: a new grant
    /// must not apply without a restriction that came with it.
    pub fn new_grants(&mut self, policy: &Policy, workspace: &AbsPath) -> Option<Vec<PathGrant>> {
        let current: BTreeSet<RuleKey> = declared_rules(policy).map(key).collect();
        let new_rules = declared_rules(policy).filter(|rule| !self.at_launch.contains(&key(rule)));
        let (mut granting, restrictions): (Vec<_>, Vec<_>) =
            new_rules.cloned().partition(|rule| rule.access.grants());
        granting.sort_by(|left, right| left.path.cmp(&right.path));
        let mut grants: Vec<PathGrant> = Vec::new();
        for rule in granting.into_iter().chain(restrictions) {
            // Beneath a writable folder, `ro:` restricts.
            let is_beneath = |grant: &&mut PathGrant| {
                rule.path.is_within(&grant.rule.path)
                    && (!rule.access.grants()
                        || (rule.access, grant.rule.access) == (Access::ReadOnly, Access::ReadWrite))
            };
            let outer = Vec::from_iter(grants.iter_mut().filter(is_beneath));
            let is_new_grant = outer.is_empty();
            outer.into_iter().for_each(|grant| grant.restrictions.push(rule.clone()));
            if is_new_grant {
                let is_applicable =
                    rule.access.grants() && rule.pattern.is_none() && !narrows(policy, &rule, workspace);
                grants.push(is_applicable.then_some(PathGrant { rule, restrictions: Vec::new() })?);
            }
        }
        if !self.at_launch.is_subset(&current) || !self.added.is_subset(&current) {
            return None;
        }
        // A path that does not exist is not granted, so its rule can be corrected later.
        let is_absent = |rule: &&PathRule| rule.access.grants() && !rule.path.exists();
        let absent: BTreeSet<RuleKey> = declared_rules(policy).filter(is_absent).map(key).collect();
        self.added.extend(&(&current - &self.at_launch) - &absent);
        Some(grants)
    }
}

/// Whether `rule` makes a part of a writable folder read-only.
fn narrows(policy: &Policy, rule: &PathRule, workspace: &AbsPath) -> bool {
    let mut writable = policy.paths_with(Access::ReadWrite).chain([workspace]);
    rule.access == Access::ReadOnly && writable.any(|folder| rule.path.is_within(folder))
}

fn declared_rules(policy: &Policy) -> impl Iterator<Item = &PathRule> {
    policy.fs.iter().filter(|rule| rule.source.origin != Origin::BuiltIn)
}

fn key(rule: &PathRule) -> RuleKey {
    (rule.with_wildcards(&rule.path), rule.access, rule.source.layer, rule.source.depth)
}
