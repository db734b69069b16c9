//! The filtering proxy: host rules, the private-address guard, tunnels, names and routes.
//!
//! It knows nothing of sessions. A [`Proxy`] is given sockets, [`LiveRules`], a way to the [`Network`], and an
//! [`Owner`], which must record each decision before it has any effect.

#![forbid(unsafe_code)]

mod address_class;
mod budget;
mod decision;
mod egress;
mod host;
mod host_rule;
mod keep_alive;
mod live_rules;
mod names;
mod owner;
mod route;
mod rules;
mod server;
#[cfg_attr(not(target_os = "linux"), path = "copy.rs")]
mod splice;
mod tls;
mod words;

pub use budget::{Budget, Share};
pub use decision::{Decision, Refusal, Verdict, Via};
pub use egress::{Egress, Network, SystemNetwork, UpstreamProxy};
pub use host::{Host, HostError, Target};
pub use host_rule::HostPattern;
pub use live_rules::LiveRules;
pub use names::{Names, Reply};
pub use owner::{Owner, Redactor};
pub use route::{Credential, RequestRule, RequestRules, Route};
pub use rules::{LOOPBACK, Mode, Rules};
pub use server::{Key, MAX_TUNNELS, Proxy, negotiate_socks};
pub use tls::{Certificate, Identities, Roots, java_store, provider as tls_provider, write_pem};
pub use words::matches_words;
