//! YAML and single values, with errors that name the file and line. Nothing here knows a policy's keys.

pub mod error;
pub mod file;
pub mod map_key;
pub mod values;
pub mod yaml;
