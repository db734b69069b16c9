//! The real program against the real kernel, as root and as an unprivileged user. Run by `scripts/test`.

#![allow(clippy::unwrap_used, clippy::expect_used)]

mod agents;
mod boundary;
mod daemon;
mod everyday;
mod exec;
mod files;
mod harness;
mod lifetime;
mod network;
mod next_session;
mod run;
mod sessions;
mod terminal;
