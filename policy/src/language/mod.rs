//! The policy language: from files and flags to one merged [`Policy`], each rule with its source.

pub mod base;
pub mod detach_key;
pub mod edit;
pub mod env_rule;
mod error;
pub mod file;
pub mod flags;
pub mod layers;
pub mod map_key;
pub mod model;
pub mod network;
pub mod reader;
pub mod resources;
pub mod routes;
pub mod secrets;
#[cfg(test)]
mod tests;
pub mod tools;
pub mod values;
pub mod yaml;

pub use self::base::{Chain, read};
pub use self::detach_key::{DetachKey, Key};
pub use self::edit::{save, with_domain};
pub use self::env_rule::EnvRule;
pub use self::error::{PolicyError, unknown};
pub use self::flags::PolicyFlags;
pub use self::layers::{Layers, Project, file_in, folders_searched};
pub use self::map_key::MapKey;
pub use self::model::{Foundation, Policy, Sourced, Tool, value_of};
pub use self::network::{Network, can_list, parse_domain, pinned_name};
pub use self::reader::Reader;
pub use self::routes::RouteRule;
pub use self::secrets::{SecretRule, SecretSource};
pub use self::values::{parse_bool, parse_duration, parse_name, parse_port};

/// The names of a policy file, in a project and in the state directory.
pub const FILE_NAMES: [&str; 2] = ["airlock.yaml", "egg.yaml"];

/// The language as a JSON Schema, for editors.
pub const SCHEMA: &str = include_str!("schema.json");

/// The names under which the program is itself rather than a tool.
pub const PROGRAM_NAMES: [&str; 2] = ["airlock", "wt"];
