//! Hosts, targets and host patterns, parsed into one canonical form.

mod address;
mod host;
mod pattern;
mod target;

pub use self::address::{DNS_RANGE, LOOPBACK, is_public};
pub use self::host::{Host, HostError};
pub use self::pattern::HostPattern;
pub use self::target::{HTTP_PORT, HTTPS_PORT, Target};
