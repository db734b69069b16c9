//! The source of a rule, as `explain` shows it.

use std::fmt;

use airlock_sandbox::{Layer, Origin, Source};
use serde::{Serialize, Serializer};

/// Where a rule came from.
#[derive(Serialize)]
pub struct RuleSource {
    /// A file and line, a flag, a variable, or `built-in`.
    #[serde(serialize_with = "serialize_origin")]
    pub source: Origin,
    #[serde(serialize_with = "serialize_layer")]
    layer: Layer,
}

fn serialize_origin<S: Serializer>(origin: &Origin, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(origin)
}

fn serialize_layer<S: Serializer>(layer: &Layer, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(match layer {
        Layer::BuiltIn => "base",
        Layer::Profile => "profile",
        Layer::User => "user",
        Layer::Project => "project",
        Layer::Flag => "flag",
        Layer::Tool => "tool",
        Layer::Fixed => "fixed",
    })
}

impl From<&Source> for RuleSource {
    fn from(source: &Source) -> Self {
        Self { source: source.origin.clone(), layer: source.layer }
    }
}

impl fmt::Display for RuleSource {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.source, self.layer) {
            (Origin::BuiltIn, Layer::Profile) => out.write_str("built-in, the agent's profile"),
            (Origin::BuiltIn, Layer::Fixed) => out.write_str("built-in, whatever the policy says"),
            (source, _) => write!(out, "{source}"),
        }
    }
}
