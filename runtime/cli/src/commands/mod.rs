//! The arguments and the handler of each command, with one module for each group in `airlock --help`.
//!
//! A struct named `...Args` holds the arguments of one command, and an enum named `...Command` holds a choice of
//! subcommands. The method `run` is the handler. clap uses the doc comments on fields and variants as the help text.

pub mod changes;
pub mod daemon;
mod help;
pub mod policy;
pub mod roost;
pub mod sessions;
pub mod setup;
pub mod tools;
pub mod wing;

pub use self::help::examples;
