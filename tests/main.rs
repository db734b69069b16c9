//! The real program against the real kernel, as root and as an unprivileged user. Run by `scripts/test`.

#![allow(clippy::unwrap_used, clippy::expect_used)]

mod agent_keys;
mod agents;
mod audit;
mod boundary;
mod clients;
mod company;
mod daemon;
mod direct;
mod everyday;
mod exec;
mod explain;
mod files;
mod github;
mod harness;
mod init;
mod layers;
mod lifetime;
mod manual;
mod modes;
mod network;
mod next_session;
mod packages;
mod profiles;
mod publish;
mod reload;
mod report;
mod route_lifetime;
mod routes;
mod run;
mod secrets;
mod sessions;
mod terminal;
mod tool_rules;
mod trust;
