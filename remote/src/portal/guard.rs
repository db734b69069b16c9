//! Keeps other sites out: the checks that every request passes before anything looks at its path or its credentials.

use std::net::IpAddr;

use axum::http::header::{HOST, ORIGIN, UPGRADE};
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderName};

/// The page's origin, as a request has named it.
#[derive(Clone)]
pub struct Origin(pub String);

/// The error is for whoever made the request.
pub fn check(request: &Parts, scheme: &str) -> Result<Origin, &'static str> {
    let headers = &request.headers;
    // A name that an attacker has pointed at this machine shows here.
    let host = only(headers, HOST).filter(|host| is_loopback(host) && request.uri.authority().is_none());
    let origin =
        format!("{scheme}://{}", host.ok_or("the portal answers only as localhost, 127.0.0.1 or [::1]")?);
    if is_foreign(headers) {
        return Err("another site may not use the portal; paste its link into the address bar");
    }
    let needs_origin =
        !request.method.is_safe() || headers.contains_key(UPGRADE) || headers.contains_key(ORIGIN);
    if needs_origin && only(headers, ORIGIN) != Some(&origin) {
        return Err("only the portal's own page may do that");
    }
    Ok(Origin(origin))
}

/// Whether the browser says that another origin has asked. Another port of localhost is the same site, and an agent may serve it.
pub fn is_foreign(headers: &HeaderMap) -> bool {
    headers.get_all("sec-fetch-site").iter().any(|site| site != "same-origin" && site != "none")
}

pub fn only(headers: &HeaderMap, name: HeaderName) -> Option<&str> {
    let mut values = headers.get_all(name).iter();
    values.next().filter(|_| values.next().is_none())?.to_str().ok()
}

/// With any port, since a tunnel may lead here from another.
pub fn is_loopback(host: &str) -> bool {
    let is_port = |port: &str| port.bytes().all(|byte| byte.is_ascii_digit()) && port.parse::<u16>().is_ok();
    let name = host.rsplit_once(':').filter(|(_, port)| is_port(port)).map_or(host, |(name, _)| name);
    let address = match name.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
        Some(inner) => inner.parse().map(IpAddr::V6),
        None => name.parse().map(IpAddr::V4),
    };
    name.eq_ignore_ascii_case("localhost") || address.is_ok_and(|address| address.is_loopback())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(9), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_host_passes_only_if_a_browser_takes_it_for_loopback(
            parts in prop::collection::vec(prop::sample::select(vec![
                "localhost", "127.0.0.1", "127.", "[::1]", "[", "]", "::1", ":", "80", "+1", ".", "@", "evil.test", "/", "#", " ", "0",
            ]), 1..4),
        ) {
            let host = parts.concat();
            if is_loopback(&host) {
                let url = url::Url::parse(&format!("http://{host}")).unwrap();
                let name = url.host_str().unwrap();
                prop_assert!(url.username().is_empty() && url.path() == "/" && url.fragment().is_none(), "{host}");
                prop_assert!(["localhost", "[::1]"].contains(&name) || name.parse::<IpAddr>().unwrap().is_loopback(), "{host}");
            }
            prop_assert!(is_loopback(&host) || !["localhost", "127.0.0.1:80", "[::1]:80"].contains(&host.as_str()));
        }
    }
}
