//! Checks a request on a route, and rewrites it so that the server can only take it for what was checked.

use hyper::header::{
    ACCEPT_ENCODING, CONNECTION, COOKIE, HOST, HeaderValue, SEC_WEBSOCKET_EXTENSIONS, TE, UPGRADE,
};
use hyper::{Method, Request, Version};

use crate::server::forward::{remove_hop_by_hop, with_query};
use crate::{Refusal, Route, Target};

/// Some servers let these replace the method, the path or the host.
const OVERRIDES: [&str; 10] = [
    "x-original-method",
    "x-forwarded-method",
    "x-http-method-override",
    "x-http-method",
    "x-method-override",
    "x-original-url",
    "x-rewrite-url",
    "x-forwarded-host",
    "x-host",
    "forwarded",
];

pub fn is_websocket<B>(request: &Request<B>) -> bool {
    request.version() == Version::HTTP_11
        && request.method() == Method::GET
        && request
            .headers()
            .get(UPGRADE)
            .is_some_and(|protocol| protocol.as_bytes().eq_ignore_ascii_case(b"websocket"))
}

pub fn rewrite<B>(request: &mut Request<B>, target: &Target, route: &Route) -> Result<(), Refusal> {
    check_host(request, target)?;
    check_plainness(request)?;
    let path = route.requests.judge(request.method().as_str(), request.uri().path())?;
    let (scheme, usual_port) = if route.is_plain { ("http", 80) } else { ("https", 443) };
    let server = Target { host: route.host.clone(), port: target.port }.authority(usual_port);
    let uri =
        with_query(&format!("{scheme}://{server}{path}"), request.uri()).map_err(|_| Refusal::Malformed)?;

    let (is_websocket, headers) = (is_websocket(request), request.headers_mut());
    let takes_trailers = headers.get(TE).is_some_and(|value| value == "trailers");
    remove_hop_by_hop(headers);
    headers.extend(takes_trailers.then_some((TE, HeaderValue::from_static("trailers"))));
    headers.remove(HOST);
    // What is compressed cannot be searched for secrets as it passes.
    headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
    headers.remove(SEC_WEBSOCKET_EXTENSIONS);
    if is_websocket {
        headers.extend([
            (CONNECTION, HeaderValue::from_static("Upgrade")),
            (UPGRADE, HeaderValue::from_static("websocket")),
        ]);
    }
    // HTTP/2 splits cookies, and HTTP/1.1 takes one line of them.
    let cookies: Vec<&[u8]> = headers.get_all(COOKIE).iter().map(HeaderValue::as_bytes).collect();
    if cookies.len() > 1 {
        let joined = HeaderValue::from_bytes(&cookies.join(&b"; "[..])).map_err(|_| Refusal::Malformed)?;
        headers.insert(COOKIE, joined);
    }
    // The pool sends it in the version that the server speaks.
    (*request.uri_mut(), *request.version_mut()) = (uri, Version::HTTP_11);
    Ok(())
}

/// One server answers for many hosts, and would hand the credential to whichever the request names.
fn check_host<B>(request: &Request<B>, target: &Target) -> Result<(), Refusal> {
    let in_uri = request.uri().authority().map(|authority| authority.as_str().as_bytes());
    let mut named = request.headers().get_all(HOST).iter().map(HeaderValue::as_bytes).chain(in_uri);
    let agrees = |text: &[u8]| {
        Target::of_authority(&String::from_utf8_lossy(text), target.port)
            .is_ok_and(|named| named.host.is_same(&target.host) && named.port == target.port)
    };
    if named.all(agrees) { Ok(()) } else { Err(Refusal::OtherHost) }
}

fn check_plainness<B>(request: &Request<B>) -> Result<(), Refusal> {
    // The first two echo the request, and the last would be a tunnel.
    let is_odd = ["TRACE", "TRACK", "CONNECT"]
        .iter()
        .any(|method| request.method().as_str().eq_ignore_ascii_case(method));
    let has_override = request
        .headers()
        .keys()
        .any(|name| OVERRIDES.contains(&name.as_str().replace(['_', '.'], "-").as_str()));
    let query = request.uri().query().unwrap_or_default().replace(';', "&");
    // As PHP reads a name.
    let has_parameter = url::form_urlencoded::parse(query.as_bytes()).any(|(name, _)| {
        ["_method", "$httpmethod"].contains(
            &name
                .trim_start()
                .split('\0')
                .next()
                .unwrap_or_default()
                .replace(['.', '['], "_")
                .to_lowercase()
                .as_str(),
        )
    });
    if is_odd || has_override || has_parameter || !request.uri().path().starts_with('/') {
        Err(Refusal::Ambiguous)
    } else {
        Ok(())
    }
}
