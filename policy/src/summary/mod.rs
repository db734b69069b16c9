//! What a session would be allowed, and why: from the same blueprint and plan that `run` enforces.

pub mod boundary;
pub mod routes;
pub mod summary;

use airlock_sandbox::{Layer, PathRule, Source};
use serde::Serialize;

pub use self::boundary::Boundary;
pub use self::summary::Summary;

/// Where a rule came from.
#[derive(Serialize)]
pub struct Cited {
    pub source: String,
    pub layer: &'static str,
}

impl From<&Source> for Cited {
    fn from(source: &Source) -> Self {
        let layer = match source.layer {
            Layer::BuiltIn => "base",
            Layer::Profile => "profile",
            Layer::User => "user",
            Layer::Project => "project",
            Layer::Flag => "flag",
            Layer::Tool => "tool",
            Layer::Fixed => "fixed",
        };
        Self { source: source.place.clone(), layer }
    }
}

impl std::fmt::Display for Cited {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match (self.source.as_str(), self.layer) {
            (Source::BUILT_IN, "profile") => out.write_str("built-in, the agent's profile"),
            (Source::BUILT_IN, "fixed") => out.write_str("built-in, whatever the policy says"),
            (source, _) => out.write_str(source),
        }
    }
}

#[derive(Serialize)]
pub struct FsRule {
    pub path: String,
    pub access: &'static str,
    #[serde(flatten)]
    pub from: Cited,
}

impl From<&PathRule> for FsRule {
    fn from(rule: &PathRule) -> Self {
        Self { path: rule.path.to_string(), access: rule.access.word(), from: (&rule.source).into() }
    }
}
