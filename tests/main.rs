//! The real program against the real kernel, as root and as an unprivileged user. Run by `scripts/test`.

#![allow(clippy::unwrap_used, clippy::expect_used)]

mod agents;
mod compatibility;
mod daemon;
mod faults;
mod harness;
mod mcp;
mod network;
mod policy;
mod portal;
mod release;
mod roost;
mod sandbox;
mod secrets;
mod sessions;
