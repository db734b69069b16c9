//! The integration tests, which run the real program on the real kernel, as root and as an unprivileged user. Run them
//! with `scripts/test`.
//!
//! Each folder holds the tests of one subject, and `harness` holds what they share. Most tests start with
//! [`harness::World`], and run shell scripts inside and outside a sandbox.

#![allow(clippy::unwrap_used, clippy::expect_used)]

mod activity;
mod agents;
mod compatibility;
mod containers;
mod daemon;
mod faults;
mod grants;
mod harness;
mod home;
mod mcp;
mod network;
mod policy;
mod portal;
mod release;
mod roost;
mod sandbox;
mod secrets;
mod sessions;
mod undo;
mod writes;
