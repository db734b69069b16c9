//! The filtering proxy: host rules, the private-address guard, tunnels, DNS and routes.
//!
//! This crate has no notion of a session. A [`Proxy`] is given listening sockets, [`LiveRules`], a [`NetworkIo`] to
//! connect through, and an [`Owner`], which records each decision before the decision takes effect.
//!
//! Each module depends only on the modules listed before it:
//!
//! | Module | Contents |
//! |---|---|
//! | `hosts` | Hosts, targets and host patterns. Plain values. |
//! | `push` | Parses a `git push`, and decides whether it forces or deletes. |
//! | `rules` | A sandbox's network rules and routes, and the decisions that they produce. Plain values. |
//! | `name_server` | Builds the responses to a sandbox's DNS queries. No I/O. |
//! | `tls` | Trusted roots, the certificates of routes, and certificate file formats. |
//! | `egress` | Outbound connections, direct or through an upstream proxy. |
//! | `server` | The running proxy: accepts clients, applies the rules and relays bytes. |

#![forbid(unsafe_code)]

mod egress;
mod hosts;
mod name_server;
mod push;
mod rules;
mod server;
mod tls;

pub use egress::{Egress, InvalidProxyUrl, NetworkIo, SystemNetwork, UpstreamProxy};
pub use hosts::{Host, HostError, HostPattern, LOOPBACK, Target};
pub use name_server::{DnsReply, NameServer};
pub use push::{FLUSH_PACKET, GitAccess, InvalidPush, Push, PushRefusal};
pub use rules::{
    Credential, Decision, ListenerKey, Mode, PublishedPort, Refusal, Registry, RequestLine, RequestRule,
    RequestRuleError, RequestRules, Route, Rules, Service, ServiceKind, Services, Verdict, Via,
    matches_words,
};
pub use server::{
    Attendance, FdBudget, FdShare, LOGIN_SECRET_NAME, LiveRules, LoginCallback, LoginHandler, Owner, Proxy,
    ProxyAuth, Redactor, SendTokenRequest, TokenRequest, TokenResponse, negotiate_socks,
};
#[cfg(target_os = "linux")]
pub use server::{ContainerSockets, SynListener};
pub use tls::{
    Certificate, LoadedRoots, Roots, RootsError, RouteCertificates, java_store, provider as tls_provider,
    write_pem,
};
