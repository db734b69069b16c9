//! The `base` key: one base, or a map that takes single sections from other bases.

use serde_json::{Value, json};

use super::reader::Reader;
use super::schema;
use super::table::{Key, read_section, section_schema};
use crate::language::syntax::error::PolicyError;
use crate::language::syntax::yaml::Node;

/// The part of a policy that is taken from a base.
#[derive(Clone, Copy, PartialEq)]
pub enum BasePart {
    Whole,
    Fs,
    Network,
    Env,
}

/// Each part, with the name or path of the base that provides it.
type BaseParts = Vec<(BasePart, Node)>;

const KEYS: &[Key<BaseParts>] = &[
    Key::new("name", "The base.", name_schema, |parts, name, _| add(parts, BasePart::Whole, name)),
    Key::new("fs", "Replaces the base's fs.", name_schema, |parts, name, _| add(parts, BasePart::Fs, name)),
    Key::new("network", "Replaces the base's network.", name_schema, |parts, name, _| {
        add(parts, BasePart::Network, name)
    }),
    Key::new("env", "Replaces the base's env.", name_schema, |parts, name, _| {
        add(parts, BasePart::Env, name)
    }),
];

pub fn schema() -> Value {
    schema::either(name_schema(), section_schema(KEYS))
}

fn name_schema() -> Value {
    json!({"type": "string", "examples": ["default", "strict", "none", "./base.yaml"]})
}

/// Returns the whole base first, and then the other parts in the order of the file. The bases are loaded in this
/// order, so the digest in an approval depends on it.
pub fn read(base: &Node, reader: Reader<'_>) -> Result<BaseParts, PolicyError> {
    if !base.is_map() {
        return Ok(vec![(BasePart::Whole, base.clone())]);
    }
    let mut parts = BaseParts::new();
    read_section(KEYS, &mut parts, base, reader)?;
    parts.sort_by_key(|(part, _)| *part != BasePart::Whole);
    Ok(parts)
}

fn add(parts: &mut BaseParts, part: BasePart, name: &Node) -> Result<(), PolicyError> {
    parts.push((part, name.clone()));
    Ok(())
}
