//! The filtering proxy: host rules, the private-address guard, and tunnels.
//!
//! It knows nothing of sessions. A [`Proxy`] is given listeners, [`LiveRules`], a way to the
//! [`Network`], and a [`DecisionLog`] that must take each decision before it has any effect.

#![forbid(unsafe_code)]

mod address_class;
mod decision;
mod host;
mod host_rule;
mod live_rules;
mod network;
mod rules;
mod server;
mod splice;

pub use decision::{Decision, DecisionLog, Refusal, Verdict, Via};
pub use host::{Host, HostError, Target};
pub use host_rule::HostPattern;
pub use live_rules::LiveRules;
pub use network::{Network, SystemNetwork};
pub use rules::{Mode, Rules};
pub use server::{MAX_TUNNELS, Proxy};
