//! The running proxy of one sandbox.
//!
//! A connection passes through these modules, each of which depends only on those listed after it:
//!
//! - `frontend` accepts a client and finds out its target. There is one front end for each protocol.
//! - `proxy` holds the state that the front ends share, and connects an allowed client to its destination.
//! - `route` inspects and forwards the requests of a route. `http` forwards plain HTTP. `relay` moves a tunnel's bytes.
//! - `dialer` applies the rules and the private-address guard, records the decision, and dials.

mod auth;
mod budget;
mod dialer;
mod error;
mod frontend;
mod http;
mod live_rules;
mod login;
mod owner;
mod proxy;
mod relay;
mod route;
#[cfg(test)]
mod tests;
mod timeouts;

pub use self::auth::ProxyAuth;
pub use self::budget::{FdBudget, FdShare};
#[cfg(target_os = "linux")]
pub use self::frontend::{ContainerSockets, SynListener};
pub use self::frontend::{LoginCallback, negotiate_socks};
pub use self::live_rules::{Attendance, LiveRules};
pub use self::login::{LOGIN_SECRET_NAME, LoginHandler, SendTokenRequest, TokenRequest, TokenResponse};
pub use self::owner::{Owner, Redactor};
pub use self::proxy::Proxy;
