//! Rate limits on requests and on relayed bytes.

use std::net::{IpAddr, Ipv6Addr};
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use governor::{DefaultKeyedRateLimiter, InsufficientCapacity, Quota, RateLimiter};

use crate::limits::rate_limit;
use crate::server::db::tokens::{Token, TokenKind};
use crate::server::http_error::{HttpError, HttpResult};

const ANONYMOUS_REQUESTS: Quota = rate_limit(20, 200);
const AUTHENTICATED_REQUESTS: Quota = rate_limit(100, 1000);
const RELAYED_KIB: Quota = rate_limit(16 << 10, 32 << 10);
const PRUNE_INTERVAL: Duration = Duration::from_secs(60);
const IPV6_NETWORK_MASK: u128 = u128::MAX << 64;

/// The address that identifies a client. For IPv6 it is the /64 network, because one machine can use every address in
/// it.
#[derive(Clone, Copy)]
pub struct ClientAddress(pub IpAddr);

impl ClientAddress {
    pub fn new(address: IpAddr) -> Self {
        match address.to_canonical() {
            IpAddr::V4(v4) => Self(v4.into()),
            IpAddr::V6(v6) => Self(Ipv6Addr::from_bits(v6.to_bits() & IPV6_NETWORK_MASK).into()),
        }
    }
}

pub struct RateLimits {
    anonymous_requests: DefaultKeyedRateLimiter<IpAddr>,
    /// Keyed by a user's email address, or by the id of a wing's token.
    authenticated_requests: DefaultKeyedRateLimiter<String>,
    /// Keyed by a user's email address.
    relayed_kib: DefaultKeyedRateLimiter<String>,
}

impl RateLimits {
    pub fn new() -> Self {
        Self {
            anonymous_requests: RateLimiter::keyed(ANONYMOUS_REQUESTS),
            authenticated_requests: RateLimiter::keyed(AUTHENTICATED_REQUESTS),
            relayed_kib: RateLimiter::keyed(RELAYED_KIB),
        }
    }

    /// Counts one request, and fails if the request exceeds the limit.
    pub fn check_request(&self, token: Option<&Token>, client: ClientAddress) -> HttpResult<()> {
        let result = match token {
            Some(Token { email: Some(email), kind, .. }) if *kind != TokenKind::Wing => {
                self.authenticated_requests.check_key(email)
            }
            Some(wing_token) => self.authenticated_requests.check_key(&wing_token.id),
            None => self.anonymous_requests.check_key(&client.0),
        };
        result.map_err(|_| HttpError::RateLimited)
    }

    /// Waits until the user's limit allows a frame of `frame_len` bytes. Each frame counts as at least 1 KiB.
    pub async fn throttle_relay(&self, email: &str, frame_len: usize) -> Result<(), InsufficientCapacity> {
        let whole_kib = u32::try_from(frame_len / 1024).unwrap_or(u32::MAX);
        let cost = NonZeroU32::MIN.saturating_add(whole_kib);
        self.relayed_kib.until_key_n_ready(&email.to_owned(), cost).await
    }

    /// Frees the memory for clients that have been idle. It never returns.
    pub async fn prune_periodically(self: Arc<Self>) {
        loop {
            tokio::time::sleep(PRUNE_INTERVAL).await;
            self.anonymous_requests.retain_recent();
            self.authenticated_requests.retain_recent();
            self.relayed_kib.retain_recent();
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn only_the_user_who_exceeds_the_relay_limit_waits() {
        let limits = RateLimits::new();
        let whole_burst = (32 << 20) - 1;
        let poll_once = |email: &str| limits.throttle_relay(email, whole_burst).now_or_never();
        assert_eq!(["a@a", "a@a", "b@b"].map(poll_once), [Some(Ok(())), None, Some(Ok(()))]);
    }
}
