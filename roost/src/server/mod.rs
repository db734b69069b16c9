//! The roost's server: sign-in, the directory of wings, signalling for direct connections, and a relay for ciphertext.
//!
//! A request passes through `middleware` to a handler in `auth`, `api` or `relay`. The handlers share the in-memory
//! `state` and the database in `db`. `commands` assembles all of these.

mod api;
mod auth;
mod built_in_wing;
mod commands;
mod config;
mod db;
mod error;
mod http_error;
mod middleware;
mod relay;
mod state;

pub use self::commands::{StartOptions, forget_user, start};
pub use self::error::Error;
