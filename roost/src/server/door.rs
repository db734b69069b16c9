//! What every request passes before anything looks at its path: bounds on rate and size, and the checks on where it is from.

use std::net::{IpAddr, Ipv6Addr};
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use airlock_remote::call::LARGEST_CALL;
use airlock_remote::portal::guard::{Origin, is_foreign, is_loopback, only};
use airlock_remote::portal::listen::Peer;
use airlock_remote::portal::page;
use axum::Extension;
use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::header::{HOST, ORIGIN, RETRY_AFTER};
use axum::http::request::Parts;
use axum::http::{HeaderValue, Method, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use futures_util::TryStreamExt;
use governor::{DefaultKeyedRateLimiter, Quota, RateLimiter};

use super::db::tokens::{Kind, Token};
use super::refusal::{Answer, Refusal, forbidden, too_many};
use super::{Roost, Shared, holder, mcp};
use crate::quota::rate;

const STRANGER: Quota = rate(20, 200);
const HOLDER: Quota = rate(100, 1000);
/// In KiB, and a frame counts for at least one.
const RELAYED: Quota = rate(16 << 10, 32 << 10);
const LARGEST_BODY: usize = 16 << 10;
const BODY_TIME: Duration = Duration::from_secs(10);
const SWEEP: Duration = Duration::from_secs(60);

/// The address that a request is counted under: for IPv6 its network, of which one machine can have all.
#[derive(Clone, Copy)]
pub struct Client(pub IpAddr);

pub struct Rates {
    strangers: DefaultKeyedRateLimiter<IpAddr>,
    /// By person, or by wing.
    holders: DefaultKeyedRateLimiter<String>,
    relayed: DefaultKeyedRateLimiter<String>,
}

impl Rates {
    pub fn new() -> Self {
        Self {
            strangers: RateLimiter::keyed(STRANGER),
            holders: RateLimiter::keyed(HOLDER),
            relayed: RateLimiter::keyed(RELAYED),
        }
    }

    /// Waits until `person` may have a frame of that size relayed.
    pub async fn pace(&self, person: &str, bytes: usize) -> Result<(), String> {
        let cost = NonZeroU32::MIN.saturating_add(u32::try_from(bytes >> 10).unwrap_or(u32::MAX));
        self.relayed.until_key_n_ready(&person.to_owned(), cost).await.map_err(|error| error.to_string())
    }

    fn count(&self, token: Option<&Token>, Client(address): Client) -> Answer<()> {
        let counted = match token {
            Some(Token { email: Some(email), kind, .. }) if *kind != Kind::Wing => {
                self.holders.check_key(email)
            }
            Some(wing) => self.holders.check_key(&wing.id),
            None => self.strangers.check_key(&address),
        };
        counted.map_err(|_| too_many("there are too many requests; wait a moment, and try again"))
    }
}

pub async fn forget_old_rates(roost: Arc<Roost>) {
    loop {
        tokio::time::sleep(SWEEP).await;
        roost.rates.strangers.retain_recent();
        roost.rates.holders.retain_recent();
        roost.rates.relayed.retain_recent();
    }
}

pub async fn bound(
    State(roost): Shared,
    Extension(Peer(peer)): Extension<Peer>,
    request: Request,
    next: Next,
) -> Response {
    let serving = async {
        let (mut head, body) = request.into_parts();
        let (token, client) =
            (holder::identify(&roost, &head.headers).await?, client(&head, peer, roost.config.behind_proxy));
        roost.rates.count(token.as_ref(), client)?;
        let is_mcp = token.as_ref().is_some_and(|token| token.kind == Kind::Mcp);
        let largest = if is_mcp { LARGEST_CALL } else { LARGEST_BODY };
        let body = match tokio::time::timeout(BODY_TIME, read_until_over(body, largest)).await {
            Ok(Ok(body)) if body.len() <= largest => body,
            Ok(Ok(start)) if is_mcp => return Ok(mcp::too_long(&start)),
            _ => {
                return Err(Refusal(
                    StatusCode::PAYLOAD_TOO_LARGE,
                    format!("a request is at most {largest} bytes, sent without delay"),
                ));
            }
        };
        head.extensions.insert(token);
        head.extensions.insert(client);
        Ok(next.run(Request::from_parts(head, body.into())).await)
    };
    let mut response = page::harden(serving.await.into_response());
    if response.status() == StatusCode::TOO_MANY_REQUESTS {
        response.headers_mut().insert(RETRY_AFTER, HeaderValue::from(1));
    }
    roost.metrics.count_response(response.status());
    response
}

/// Reads `body` to its end, or until more than `limit` bytes have come.
async fn read_until_over(body: Body, limit: usize) -> Result<Vec<u8>, axum::Error> {
    let (mut chunks, mut bytes) = (body.into_data_stream(), Vec::new());
    while bytes.len() <= limit
        && let Some(chunk) = chunks.try_next().await?
    {
        bytes.extend_from_slice(&chunk);
    }
    Ok(bytes)
}

fn client(head: &Parts, peer: IpAddr, is_behind_proxy: bool) -> Client {
    // The proxy writes the last entry, and a client can write the others.
    let forwarded = || {
        head.headers
            .get_all("x-forwarded-for")
            .iter()
            .next_back()?
            .to_str()
            .ok()?
            .rsplit(',')
            .next()?
            .trim()
            .parse()
            .ok()
    };
    Client(match is_behind_proxy.then(forwarded).flatten().unwrap_or(peer).to_canonical() {
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
        address => address,
    })
}

pub async fn admit(State(roost): Shared, request: Request, next: Next) -> Answer<Response> {
    let (mut head, body) = request.into_parts();
    let (headers, host) = (&head.headers, only(&head.headers, HOST).unwrap_or_default());
    let origin = match &roost.config.url {
        Some(url) if url.split_once("://").is_some_and(|(_, own)| own.eq_ignore_ascii_case(host)) => {
            url.clone()
        }
        Some(url) => {
            return Err(forbidden(format!(
                "this roost answers only as {url}; a proxy in front of it must keep the Host header"
            )));
        }
        None if is_loopback(host) => format!("{}://{host}", roost.scheme),
        None => return Err(forbidden("this roost answers only as localhost, 127.0.0.1 or [::1]")),
    };
    // A provider sends the browser back here, and an MCP client sends it to be asked. Neither page acts before a click.
    let is_navigation =
        head.method == Method::GET && headers.get("sec-fetch-dest").is_some_and(|use_| use_ == "document");
    if is_foreign(headers) && !is_navigation
        || headers.contains_key(ORIGIN) && only(headers, ORIGIN) != Some(&origin)
    {
        return Err(forbidden("only the roost's own page may do that"));
    }
    head.extensions.insert(Origin(origin));
    Ok(next.run(Request::from_parts(head, body)).await)
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn one_who_has_used_up_their_relayed_bytes_waits_and_others_do_not() {
        let (rates, whole_burst) = (Rates::new(), (32 << 20) - 1);
        let passes = |email: &str| rates.pace(email, whole_burst).now_or_never();
        assert_eq!(["a@a", "a@a", "b@b"].map(passes), [Some(Ok(())), None, Some(Ok(()))]);
    }
}
